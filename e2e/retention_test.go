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
	keepsAll, retainsAsSource := newReplica(source), newReplica(source)
	keepsAll.once(exitOK)
	retainsAsSource.once(exitOK, "--retain", "source")
	source.send(keyedByValue(values[3:]...)...) // The source's new start lies inside this batch.
	source.deleteBefore(7)

	keepsAll.requireLossReportedOnce()
	keepsAll.requireEvents(event{Kind: "gap", Reason: "source_retention", Start: 3, End: 7})
	keepsAll.requireExact(1, 1) // The broker's file still has all that it no longer serves.
	requireMentions(t, keepsAll.requireValues(slices.Concat(values[:3], values[7:])), "gap from offset 3 to 6")
	keepsAll.requireVerified()

	retainsAsSource.requireLossReportedOnce()
	retainsAsSource.requireValues(values[7:])
	retainsAsSource.requireVerified()
}

func TestGapToTheEndOfTheSourceLeavesATransactionUndecided(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	source.write("plain")
	producer := source.newTransactor("a")
	producer.begin("aborted")
	r := newReplica(source)
	r.once(exitOK)
	producer.end(kgo.TryAbort)
	source.deleteBefore(3)
	r.requireLossReportedOnce()

	producer.begin("committed")
	producer.end(kgo.TryCommit)
	r.once(exitOK)
	r.requireEvents(
		event{Kind: "gap", Reason: "source_retention", Start: 2, End: 3},
		event{Kind: "undecided", Reason: "source_retention", Start: 1, End: 2},
	)
	r.requireValues([]string{"plain", "committed"})
	r.requireVerified()
}

func TestRetainSourceFollowsTheLeadersLogStart(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	values := numbered("v", 10)
	source.write(values[0])
	source.send(keyedByValue(values[1:]...)...)
	keepsAll, retainsAsSource := newReplica(source), newReplica(source)
	keepsAll.once(exitOK)
	mirror := retainsAsSource.follow("--retain", "source")
	retainsAsSource.awaitCaughtUp(0)

	source.deleteBefore(4)
	retainsAsSource.await("the log start follows", 0, func(p position) bool { return p.Start == 4 })
	retainsAsSource.requireSameAsConsumer(0)
	retainsAsSource.stop(mirror)

	source.deleteBefore(10)
	retainsAsSource.once(exitOK) // The store remembers the policy.
	retainsAsSource.requireValues(nil)
	source.write("next")
	retainsAsSource.once(exitOK)
	retainsAsSource.requireValues([]string{"next"})

	keepsAll.once(exitOK)
	keepsAll.requireValues(append(values, "next"))
	keepsAll.requireEvents()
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

	r.run(exitOK, "prune", "--before", fmt.Sprint(pruned), "--dry-run")
	before := r.position(0)
	if before.Start != 0 {
		t.Fatalf("a dry run moved the log start to %d", before.Start)
	}
	snapshot := r.at(filepath.Join(t.TempDir(), "snapshot"))
	clitest.Run(t, exitOK, "snapshot", "-d", r.dir, snapshot.dir)
	r.run(exitOK, "prune", "--before", fmt.Sprint(pruned), "--yes")
	after := r.position(0)
	r.await("the mirror goes on", 0, func(p position) bool { return p.End > after.End })
	r.requireVerified()
	stopLoad()
	r.awaitCaughtUp(0)
	r.stop(mirror)
	r.requireRaw(0, slices.Concat(source.batches()[pruned:]...))
	r.requireEvents(event{Kind: "prune", Reason: "requested", Start: 0, End: pruned})

	if end := snapshot.position(0).End; end < before.End {
		t.Fatalf("the snapshot ends at %d, though the store had shown %d", end, before.End)
	}
	snapshot.requireVerified()
	snapshot.once(exitOK)
	snapshot.requireExact(1, 1)
}
