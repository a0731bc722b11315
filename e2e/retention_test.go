//go:build kafka

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
)

func TestSourceRetentionOvertakesTheMirror(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	values := numbered("v", 10)
	source.write(values[:3]...)
	keeping, mimicking := newReplica(source), newReplica(source)
	keeping.once(0)
	mimicking.once(0, "--retain", "source")
	source.send(keyedByValue(values[3:]...)...) // The source's new start lies inside this batch.
	source.deleteBefore(7)

	keeping.requireLossReportedOnce()
	keeping.requireEvents(event{"gap", "source_retention", 3, 7})
	keeping.requireExact(1, 1) // The broker's file still has all that it no longer serves.
	requireMentions(t, keeping.requireValues(slices.Concat(values[:3], values[7:])), "gap from offset 3 to 6")
	keeping.requireVerified()

	mimicking.requireLossReportedOnce()
	mimicking.requireValues(values[7:])
	mimicking.requireVerified()
}

func TestGapToTheEndOfTheSourceLeavesATransactionUndecided(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	source.write("plain")
	producer := source.newTransactor("a")
	producer.begin("aborted")
	r := newReplica(source)
	r.once(0)
	producer.end(kgo.TryAbort)
	source.deleteBefore(3)
	r.requireLossReportedOnce()

	producer.begin("committed")
	producer.end(kgo.TryCommit)
	r.once(0)
	r.requireEvents(event{"gap", "source_retention", 2, 3}, event{"undecided", "source_retention", 1, 2})
	r.requireValues([]string{"plain", "committed"})
	r.requireVerified()
}

func TestRetainSourceFollowsTheLeadersLogStart(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	values := numbered("v", 10)
	source.write(values[0])
	source.send(keyedByValue(values[1:]...)...)
	keeping, mimicking := newReplica(source), newReplica(source)
	keeping.once(0)
	mirror := mimicking.follow("--retain", "source")
	mimicking.awaitCaughtUp(0)

	source.deleteBefore(4)
	mimicking.await("the log start follows", 0, func(p position) bool { return p.Start == 4 })
	mimicking.requireSameAsConsumer(0)
	mimicking.stop(mirror)

	source.deleteBefore(10)
	mimicking.once(0) // The store remembers the policy.
	mimicking.requireValues(nil)
	source.write("next")
	mimicking.once(0)
	mimicking.requireValues([]string{"next"})

	keeping.once(0)
	keeping.requireValues(append(values, "next"))
	keeping.requireEvents()
}

func TestPruneAndSnapshotWhileMirroring(t *testing.T) {
	t.Parallel()
	const pruned = 4 * bulkPerMebibyte
	source := newTopic(t, oneBroker.get(t), nil)
	source.writeBulk(8)
	r := newReplica(source)
	mirror := r.follow()
	r.awaitCaughtUp(0)
	stopLoad := source.keepWriting(1, 2000)

	r.run(0, "prune", "--before", fmt.Sprint(pruned), "--dry-run")
	before := r.position(0)
	if before.Start != 0 {
		t.Fatalf("a dry run moved the log start to %d", before.Start)
	}
	snapshot := r.at(filepath.Join(t.TempDir(), "snapshot"))
	clitest.Run(t, 0, "snapshot", "-d", r.dir, snapshot.dir)
	r.run(0, "prune", "--before", fmt.Sprint(pruned), "--yes")
	after := r.position(0)
	r.await("the mirror goes on", 0, func(p position) bool { return p.End > after.End })
	r.requireVerified()
	stopLoad()
	r.awaitCaughtUp(0)
	r.stop(mirror)
	r.requireRaw(0, slices.Concat(source.batches()[pruned:]...))
	r.requireEvents(event{"prune", "requested", 0, pruned})

	if end := snapshot.position(0).End; end < before.End {
		t.Fatalf("the snapshot ends at %d, though the store had shown %d", end, before.End)
	}
	snapshot.requireVerified()
	snapshot.once(0)
	snapshot.requireExact(1, 1)
}
