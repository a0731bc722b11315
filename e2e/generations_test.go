//go:build kafka

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/kafkatest"
)

func TestRecreatedTopic(t *testing.T) {
	t.Parallel()
	recreateAndOutgrow(t, oneBroker.get(t), "topic_recreated")
}

// recreateAndOutgrow has one mirror see the topic deleted, and another meet only its longer successor.
func recreateAndOutgrow(t *testing.T, cluster *kafkatest.Cluster, reason string) {
	source := newTopic(t, cluster, nil)
	first, second := numbered("first", 4), numbered("second", 9)
	source.write(first...)
	following, returning := newReplica(source), newReplica(source)
	returning.once(exitOK)
	mirror := following.follow("-X", "metadata.max.age.ms=500")
	following.awaitCaughtUp(0)

	source.delete()
	following.await("the log is marked deleted", 0, func(p position) bool { return p.State == "deleted" })
	following.requireValues(first)
	source.create(nil)
	source.write(second...)
	following.awaitCaughtUp(0)
	following.stop(mirror)

	for _, r := range []*replica{following, returning} {
		r.requireLossReportedOnce()
		r.requireEvents(event{Kind: "generation", Reason: reason, Start: 0, End: 0})
		r.requireExact(1, 1)
		r.requireValues(first, "--generation", "1")
		r.requireValues(second, "--generation", "2")
		r.requireVerified()
	}
}

func TestRecreatedTopicWithAnotherPartitionCount(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil, onBroker1(2)...)
	r := newReplica(source)
	for incarnation, partitions := range []int{2, 1, 3} {
		code := exitOK
		if incarnation > 0 {
			code = exitLoss
			source.delete()
			source.create(nil, onBroker1(partitions)...)
		}
		values := numbered(fmt.Sprintf("incarnation%d-", incarnation), partitions)
		for partition, value := range values {
			source.send(&kgo.Record{Partition: int32(partition), Value: []byte(value)})
		}
		r.once(code)
		r.requireValues(values, "--generation", fmt.Sprint(incarnation+1))
		r.requireValues(values) // No partition of an earlier incarnation is mixed in.
		r.requireVerified()
	}
}

func TestDeletedTopicStaysAndOthersGoOn(t *testing.T) {
	t.Parallel()
	deleted, other := newTopic(t, oneBroker.get(t), nil), newTopic(t, oneBroker.get(t), nil)
	deleted.write("kept")
	r := newReplica(deleted)
	r.once(exitOK, "-t", other.name, "--retain", "source")
	deleted.delete()
	other.write("later")
	requireMentions(t, r.once(exitOK, "-t", other.name).Stderr, "no longer has", deleted.name)
	if state := r.position(0).State; state != "deleted" {
		t.Fatalf("the state is %s", state)
	}
	r.requireValues([]string{"kept"})
	r.of(other).requireExact(1, 1)
}

func TestAnotherCluster(t *testing.T) {
	t.Parallel()
	old := newTopic(t, oneBroker.get(t), nil)
	rebuilt := &topic{t: t, cluster: twoBrokers.get(t), name: old.name}
	rebuilt.create(nil)
	old.write("old")
	rebuilt.write("new0", "new1")
	r := newReplica(old)
	r.once(exitOK)
	before := r.positions()

	r.topic = rebuilt
	r.source = []string{"-b", rebuilt.cluster.Bootstrap()}
	requireMentions(t, r.once(exitError).Stderr, "--accept-new-cluster")
	requireMentions(t, r.run(exitError, "mirror", r.source...).Stderr, "--accept-new-cluster")
	r.verify(exitError, "--source")
	r.requireEvents()
	if after := r.positions(); len(after) != 1 || after[0].End != before[0].End {
		t.Fatalf("the refused runs changed the store to %+v", after)
	}

	r.requireLossReportedOnce("--accept-new-cluster")
	r.requireEvents(event{Kind: "generation", Reason: "cluster_replaced", Start: 0, End: 0})
	r.requireExact(1, 1)
	r.requireValues([]string{"old"}, "--generation", "1")
	r.requireVerified()
}
