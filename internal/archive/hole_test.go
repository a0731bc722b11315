package archive_test

import (
	"slices"
	"testing"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

// The writer is pruned to 2, which lies between the batches at 0 and at 4, and is then cut back to there.
func TestMirrorContinuesFromAPullThatEndsBetweenBatches(t *testing.T) {
	for name, c := range map[string]struct {
		gapFirst bool // The offsets between the batches are a gap, and not a hole.
		gapAfter bool // The source expires more offsets after the cut.
	}{
		"in a hole":              {},
		"in a gap":               {gapFirst: true},
		"in a hole before a gap": {gapAfter: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			writer := r.newWriter(1)
			writer.append(logstore.Append{Batches: batchtest.Data(0, 4, 5, "v").Bytes(), CompactionGap: c.gapFirst})
			writer.flush()
			r.must(writer.pruneBefore(2))
			writer.truncate(3)
			if c.gapAfter {
				_, err := writer.RestartAt(writer.current().ID, 8)
				r.must(err)
			}
			writer.flush()

			successor := r.pullAfresh()
			r.must(successor.pull(""))
			successor.describe(successor.current(), 0)
			r.must(successor.attach())

			// A new leader has records where the old one had none. A cut that takes no batch has no event.
			successor.truncate(1)
			successor.archive(1, 2, "new")
			pulled := r.pullAfresh()
			pulled.requireLogs("v0 new1 new2", "v4 v5")
			pulled.describe(pulled.current(), 0)
		})
	}
}

func TestPullKeepsATrailingGapThatTheArchiveHasExpired(t *testing.T) {
	r := newRig(t)
	r.config.Retain = "source"
	writer := r.newWriter(1)
	writer.append(logstore.Append{Batches: batchtest.Data(0, 4, 5, "v").Bytes(), CompactionGap: true})
	writer.flush()
	r.must(writer.pruneBefore(2))
	writer.truncate(3)
	writer.flush()
	standby := r.pullAfresh()

	writer.expireBefore(2)
	writer.archive(1, 2, "new")
	r.must(standby.pull(""))

	want := []replica.Gap{{StartOffset: 1, EndOffset: 2, Reason: replica.ReasonCompaction}}
	if got := standby.gaps(standby.current()); !slices.Equal(got, want) {
		t.Errorf("the standby has the gaps %v, want %v", got, want)
	}
}
