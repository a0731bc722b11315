//go:build kafka

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/testing/clitest"
)

func TestRepeatedKillsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	const partitions = 3
	source := newTopic(t, oneBroker.get(t), nil, onBroker1(partitions)...)
	source.writeBulk(32) // A backlog takes another path into the store than live writes do.
	stopLoad := source.keepWriting(partitions, 2000)
	r := newReplica(source)
	var shown [partitions]int64 // The log ends that the store showed before the kill.
	for round := range 12 {
		mirror := r.follow("--rate-limit", "16MiB") // So that some kills find the backlog unfinished.
		if round%3 > 0 {                            // The other rounds die while they are starting.
			r.await("the mirror advances", 0, func(p position) bool { return p.End > shown[0] })
		}
		for _, p := range r.positions() {
			shown[p.Partition] = p.End
		}
		r.kill(mirror)
		for partition, end := range shown {
			if kept := r.position(int32(partition)).End; kept < end {
				t.Fatalf("partition %d showed offset %d, and has %d after the kill", partition, end, kept)
			}
		}
	}
	stopLoad()
	checkpoint := r.position(0).End
	summary := clitest.Lines[struct {
		Start int64 `json:"start_offset"`
	}](t, r.once(exitOK, "--json").Stdout)
	if summary[0].Start != checkpoint {
		t.Fatalf("the mirror resumed at %d, not at its checkpoint %d", summary[0].Start, checkpoint)
	}
	r.requireExact(1, partitions)
	r.requireVerified()
	r.requireEvents()
}

func TestOnceEndsAtTheOffsetsSeenAtItsStart(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	source.write(numbered("early", 3)...)
	r := newReplica(source)
	p := r.throughProxy()
	p.set(interceptor{request: func(e *exchange) {
		if fetch, ok := e.request.(*kmsg.FetchRequest); ok && len(fetch.Topics) > 0 {
			if err := send(t.Context(), source.client, kgo.StringRecord("late")); err != nil {
				t.Error(err)
			}
		}
	}})
	r.once(exitOK)
	p.await("the broker offers a late record", func(e exchange) bool {
		return e.hasRecords() && bytes.Contains(e.fetched()[0].RecordBatches, []byte("late"))
	})
	r.requireValues(numbered("early", 3))
}

func TestIdleEmptyAndAddedPartitionsAreKept(t *testing.T) {
	t.Parallel()
	source, idle := newTopic(t, oneBroker.get(t), nil, onBroker1(2)...), newTopic(t, oneBroker.get(t), nil)
	source.write("first")
	r := newReplica(source)
	r.follow("-t", idle.name, "-X", "metadata.max.age.ms=500")
	r.awaitCaughtUp(1)
	r.of(idle).awaitFirstLog()
	r.of(idle).awaitCaughtUp(0)
	r.requireValues(nil, "-p", "1", "-o", "0:2")

	added, err := source.admin.UpdatePartitions(t.Context(), 3, source.name)
	must(t, errors.Join(err, added.Error()))
	must(t, source.cluster.AwaitLeader(t.Context(), source.name, 2, 1))
	source.reconnect()
	source.send(&kgo.Record{Partition: 2, Value: []byte("added")})
	r.awaitCaughtUp(2)
	r.awaitCaughtUp(0)
	r.requireValues([]string{"first", "added"})
	r.requireEvents()
}

func TestNewLogStartsAtTheGivenOffset(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	values := numbered("v", 6)
	began := time.Now().Add(-time.Minute)
	for i, value := range values {
		source.send(&kgo.Record{Value: []byte(value), Timestamp: began.Add(time.Duration(i) * time.Second)})
	}
	for start, first := range map[string]int{"2": 2, "-1": 5, "end": 6, fmt.Sprint("@", began.UnixMilli()+2500): 3} {
		r := newReplica(source)
		r.once(exitOK, "-o", start)
		r.requireValues(values[first:])
		r.requireVerified()
	}
}
