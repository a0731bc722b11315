//go:build kafka

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
)

// newCompactedTopic rolls a segment at nearly every write, so that the cleaner soon gets at it.
func newCompactedTopic(t *testing.T, deleteRetention time.Duration) *topic {
	t.Helper()
	return newTopic(t, oneBroker.get(t), configs{
		"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0",
		"delete.retention.ms": fmt.Sprint(deleteRetention.Milliseconds()),
	})
}

// awaitCleaned keeps the cleaner busy until the broker serves no record or marker at the offsets.
// What it writes has unique keys, so the cleaner leaves that alone.
func (s *topic) awaitCleaned(offsets ...int64) {
	s.t.Helper()
	clitest.Await(s.t, fmt.Sprint("the cleaner has removed offsets ", offsets), func() bool {
		s.write(fmt.Sprint("filler", s.highWatermark(0)))
		time.Sleep(200 * time.Millisecond)
		return !slices.ContainsFunc(s.poll(0, readUncommitted), func(r *kgo.Record) bool {
			return slices.Contains(offsets, r.Offset)
		})
	})
}

// outwaitDeleteRetention waits until a mirror must take a hole for a gap. That takes a second after the mirror
// was last caught up, however short delete.retention.ms is.
func outwaitDeleteRetention() { time.Sleep(1100 * time.Millisecond) }

func TestCompactionHolesAreNotGaps(t *testing.T) {
	t.Parallel()
	source := newCompactedTopic(t, 24*time.Hour)
	source.write("a")
	early := newReplica(source)
	early.once(exitOK)
	source.send(keyedByValue("b", "c", "x", "x")...) // This batch keeps its offsets, and loses its last records.
	source.write("x")                                // This batch goes altogether.
	idempotent := source.newClient(kgo.ManualFlushing())
	// This batch stays without records, because it is its producer's last.
	must(t, send(t.Context(), idempotent, keyedByValue("x")...))
	source.write("x")
	source.awaitCleaned(3, 4, 5, 6)

	for _, r := range []*replica{early, newReplica(source)} {
		r.once(exitOK)
		r.requireEvents()
		r.requireSameAsConsumer(0)
		r.requireVerified()
		type header struct {
			Base  int64 `json:"base_offset"`
			Last  int64 `json:"last_offset"`
			Count int32 `json:"count"`
		}
		requireEqual(t, "batches", clitest.JSON[header](t, r.command("dump", "--batches", "-o", "0:8")...),
			[]header{
				{Base: 0, Last: 0, Count: 1},
				{Base: 1, Last: 4, Count: 2},
				{Base: 6, Last: 6, Count: 0},
				{Base: 7, Last: 7, Count: 1},
			})
		fillers := len(source.consume(0, readCommitted)) - 4
		r.requireValues([]string{"b", "c", "x"}, "-o", fmt.Sprint(-fillers-3), "-n", "3")
		// The cleaner may still be merging segments, which hides some for a moment.
		raw := r.run(exitOK, "dump", "--raw").Stdout
		clitest.Await(t, "the broker's files equal the store", func() bool {
			data, _ := source.cluster.Segments(1, source.name, 0)
			return string(data) == raw
		})
	}
}

func TestCompactingOurLastBatchCutsNothing(t *testing.T) {
	t.Parallel()
	thinned, removed := newCompactedTopic(t, 24*time.Hour), newCompactedTopic(t, 24*time.Hour)
	for source, last := range map[*topic][]string{thinned: {"x", "b"}, removed: {"x", "x"}} {
		source.write("a")
		source.send(keyedByValue(last...)...)
		r := newReplica(source)
		r.once(exitOK)
		source.write("x")
		source.awaitCleaned(1)
		r.once(exitOK)
		r.requireEvents()
		r.requireValues(slices.Concat([]string{"a"}, last, []string{"x"}), "-o", "0:4")
		r.requireVerified()
	}
}

func TestMissedTombstoneIsAGap(t *testing.T) {
	t.Parallel()
	source := newCompactedTopic(t, time.Millisecond)
	source.write("kept", "deleted")
	r := newReplica(source)
	r.once(exitOK)
	source.send(&kgo.Record{Key: []byte("deleted")})
	source.awaitCleaned(1, 2)
	outwaitDeleteRetention()
	r.requireLossReportedOnce()
	r.requireEvents(event{Kind: "gap", Reason: "compaction", Start: 2, End: 3})
	requireMentions(t, r.requireValues([]string{"kept", "deleted", "filler3"}, "-o", "0:4"), "gap", "compaction")
	r.requireVerified()
}

func TestCleanedAwayMarker(t *testing.T) {
	t.Parallel()
	source := newCompactedTopic(t, time.Millisecond)
	aborting, committing := source.newTransactor("aborting"), source.newTransactor("committing")
	committing.begin("survivor")
	aborting.begin("aborted")
	r := newReplica(source)
	r.once(exitOK)

	// Without the abort marker, this producer's next marker seems to commit both of its transactions.
	aborting.end(kgo.TryAbort)
	aborting.begin("committed")
	aborting.end(kgo.TryCommit)
	committing.end(kgo.TryCommit)
	source.awaitCleaned(1, 2)
	outwaitDeleteRetention()

	r.requireLossReportedOnce()
	r.requireEvents(
		event{Kind: "undecided", Reason: "compaction", Start: 1, End: 2},
		event{Kind: "gap", Reason: "compaction", Start: 2, End: 3},
	)
	r.requireValues([]string{"survivor", "committed"}, "-o", "0:6")
	r.requireValues([]string{"survivor", "aborted", "committed"}, "-o", "0:6", "--isolation-level", readUncommitted)
	requireEqual(t, "committed records", r.dumpRecords(0, readCommitted), source.consume(0, readCommitted))
	r.requireVerified()
}
