//go:build kafka

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// whileStopped stops the only broker, lets the test change its files, and starts it again.
func (s *topic) whileStopped(changeFiles func()) {
	s.t.Helper()
	must(s.t, s.cluster.Stop(1))
	func() {
		// Other tests need the broker even if this one fails.
		defer func() { must(s.t, s.cluster.Restart(1)) }()
		changeFiles()
	}()
	must(s.t, s.cluster.AwaitLeader(s.t.Context(), s.name, 0, 1))
	s.reconnect()
}

// keepBatches cuts a stopped broker's only segment, as a power failure may.
func (s *topic) keepBatches(count int) {
	s.t.Helper()
	segment := filepath.Join(s.cluster.DataDir(1), s.name+"-0", "00000000000000000000.log")
	must(s.t, os.Truncate(segment, int64(len(slices.Concat(s.batches()[:count]...)))))
}

func TestBrokerRestartCutsNothing(t *testing.T) {
	source := newTopic(t, oneBroker.get(t), nil)
	source.write("before")
	r := newReplica(source)
	mirror := r.follow()
	r.awaitCaughtUp(0)
	r.run(exitOK, "offsets", "--max-lag", "0")
	source.whileStopped(func() {
		r.await("the lag is unknown", 0, func(p position) bool { return p.Lag == nil })
		r.run(exitFinding, "offsets", "--max-lag", "0")
		requireMentions(t, newReplica(source).once(exitError, "--timeout", "3s").Stderr, source.cluster.Addr(1))
	})
	source.write("after")
	r.awaitCaughtUp(0)
	r.stop(mirror)
	r.requireExact(1, 1)
	r.requireEvents()
}

func TestBrokerLosesItsLastRecords(t *testing.T) {
	source := newTopic(t, oneBroker.get(t), nil)
	kept, lost := numbered("kept", 3), numbered("lost", 4)
	source.write(kept...)
	source.write(lost...)
	following, returning := newReplica(source), newReplica(source)
	returning.once(exitOK)
	mirror := following.follow()
	following.awaitCaughtUp(0)

	source.whileStopped(func() { source.keepBatches(len(kept)) })
	requireEqual(t, "verify --source", returning.verify(exitFinding, "--source"),
		[]finding{{Result: "differs", Start: 3, End: 7}})
	following.awaitCaughtUp(0)
	source.write(numbered("new", 6)...)
	following.awaitCaughtUp(0)
	following.stop(mirror)

	for _, r := range []*replica{following, returning} {
		r.requireLossReportedOnce()
		r.requireExact(1, 1)
		r.requireSetAside(event{Kind: "truncation", Reason: "epoch_diverged", Start: 3, End: 7}, lost)
		r.requireVerified()
	}
}

func TestLostMarkerAndLostLog(t *testing.T) {
	marked, emptied := newTopic(t, oneBroker.get(t), nil), newTopic(t, oneBroker.get(t), nil)
	marked.write("plain")
	producer := marked.newTransactor("a")
	producer.begin("reopened")
	producer.end(kgo.TryCommit)
	emptied.write("lost0", "lost1")
	r := newReplica(marked)
	r.once(exitOK, "-t", emptied.name)
	r.requireValues([]string{"plain", "reopened"})

	marked.whileStopped(func() {
		marked.keepBatches(2)
		emptied.keepBatches(0)
	})
	emptied.reconnect()
	emptied.write("new")
	r.requireLossReportedOnce("-t", emptied.name)
	r.requireEvents(event{Kind: "truncation", Reason: "epoch_diverged", Start: 2, End: 3})
	r.requireExact(1, 1)
	r.requireValues([]string{"plain"})
	r.requireSameAsConsumer(0)
	r.requireVerified()

	r = r.of(emptied)
	r.requireSetAside(event{Kind: "truncation", Reason: "epoch_diverged", Start: 0, End: 2}, []string{"lost0", "lost1"})
	r.requireExact(1, 1)
	r.requireVerified()
}

func TestReusedEpoch(t *testing.T) {
	source := newTopic(t, oneBroker.get(t), nil)
	data, backup := source.cluster.DataDir(1), source.cluster.DataDir(1)+".backup"
	source.write(numbered("shared", 5)...)
	source.whileStopped(func() { must(t, os.CopyFS(backup, os.DirFS(data))) })
	lost := numbered("lost", 4)
	source.write(lost...)
	r := newReplica(source)
	r.once(exitOK)

	source.whileStopped(func() { must(t, errors.Join(os.RemoveAll(data), os.Rename(backup, data))) })
	source.write(numbered("new", 6)...)
	if ours, theirs := *r.position(0).Epoch, source.batches()[5].Epoch(); ours != theirs {
		t.Fatalf("the broker went on in epoch %d, so it did not reuse %d", theirs, ours)
	}
	requireEqual(t, "verify --source", r.verify(exitFinding, "--source"), []finding{{Result: "differs", Start: 5, End: 9}})
	r.requireLossReportedOnce()
	r.requireExact(1, 1)
	r.requireSetAside(event{Kind: "truncation", Reason: "records_differ", Start: 5, End: 9}, lost)
	r.requireVerified()
}
