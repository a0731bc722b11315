//go:build kafka

package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

var oneFetcher = []string{"-X", "num.replica.fetchers=1"}

func TestRecordLargerThanEveryFetchLimit(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), configs{"max.message.bytes": "8000000"}, onBroker1(3)...)
	source.reconnect(kgo.ProducerBatchMaxBytes(8_000_000))
	source.writeBulk(3)
	source.send(
		&kgo.Record{Partition: 1, Value: []byte("small")},
		&kgo.Record{Partition: 2, Value: kafkatest.Noise(7_000_000)},
	)
	r := newReplica(source)
	limits := append([]string{
		"-X", "replica.fetch.max.bytes=1048576",
		"-X", "replica.fetch.response.max.bytes=1048576",
	}, oneFetcher...)
	r.once(exitOK, limits...)
	r.requireExact(1, 3)

	// The next start must compare that record with the leader's, under the same limits.
	source.send(&kgo.Record{Partition: 2, Value: []byte("after")})
	source.writeBulk(1)
	r.once(exitOK, limits...)
	r.requireExact(1, 3)
	r.requireVerified()
}

func TestCutOffBatchIsFetchedAgain(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	source.write(numbered("v", 10)...)
	size := len(source.batches()[0])
	for _, extra := range []int{5, 13, size - 1} {
		r := newReplica(source)
		p := r.throughProxy()
		r.once(exitOK, "-X", fmt.Sprint("replica.fetch.max.bytes=", 3*size+extra))
		p.await("the broker cuts a batch off", func(e exchange) bool {
			return e.hasRecords() && len(e.fetched()[0].RecordBatches) == 3*size+extra
		})
		r.requireExact(1, 1)
	}
}

func TestLogStartInsideABatch(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	values := numbered("v", 10)
	source.write(values[0])
	source.send(keyedByValue(values[1:]...)...)
	source.deleteBefore(5)
	r := newReplica(source)
	r.once(exitOK)
	r.requireRaw(0, source.batches()[1])
	r.requireValues(values[5:])
	r.requireSameAsConsumer(0)
	r.requireVerified()
	r.requireEvents()
}

func TestBadChecksumStopsOnlyItsPartition(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil, onBroker1(2)...)
	source.send(&kgo.Record{Value: []byte("spoilt")}, &kgo.Record{Partition: 1, Value: []byte("sound")})
	r := newReplica(source)
	p := r.throughProxy()
	p.set(interceptor{response: func(e *exchange) bool {
		for _, fetched := range e.fetched() {
			if i := bytes.Index(fetched.RecordBatches, []byte("spoilt")); i >= 0 {
				fetched.RecordBatches[i] ^= 1
			}
		}
		return true
	}})
	r.follow(oneFetcher...)
	r.await("the state blames the checksum", 0, func(p position) bool { return strings.Contains(p.Error, "CRC") })
	source.send(&kgo.Record{Partition: 1, Value: []byte("later")})
	r.awaitCaughtUp(1)
	r.requireValues([]string{"sound", "later"})

	p.set(interceptor{})
	r.awaitCaughtUp(0)
	r.requireExact(1, 2)
}

func TestConnectionThatBreaksAndThenStalls(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	r := newReplica(source)
	p := r.throughProxy()
	var responses atomic.Int32
	p.set(interceptor{response: func(e *exchange) bool {
		if !e.hasRecords() {
			return true
		}

		// The first response with records closes the connection, and the second never arrives.
		n := responses.Add(1)
		if n == 2 {
			<-t.Context().Done()
		}
		return n > 2
	}})
	source.write("a", "b")
	r.once(exitOK, "-X", "replica.socket.timeout.ms=3000")
	if responses.Load() < 3 {
		t.Fatal("the mirror did not meet both faults")
	}
	r.requireExact(1, 1)
}

func TestRequestsAreBatchedByBroker(t *testing.T) {
	t.Parallel()
	const partitions = 100
	source := newTopic(t, oneBroker.get(t), nil, onBroker1(partitions)...)
	var records []*kgo.Record
	for partition := range int32(partitions) {
		records = append(records, &kgo.Record{Partition: partition, Value: fmt.Append(nil, "p", partition)})
	}
	source.send(records...)
	r := newReplica(source)
	p := r.throughProxy()
	r.once(exitOK, oneFetcher...)
	r.requireValues(numbered("p", partitions))
	if requests := len(p.seen(func(exchange) bool { return true })); requests > partitions/2 {
		t.Fatalf("%d partitions took %d requests", partitions, requests)
	}
	source.delete() // So many logs would slow every restart of the broker.
}

// A broker evicts only sessions that are minutes old. One that another client closes is gone in the same way.
func TestLostFetchSession(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil, onBroker1(2)...)
	source.send(&kgo.Record{Value: []byte("a")}, &kgo.Record{Partition: 1, Value: []byte("b")})
	r := newReplica(source)
	p := r.throughProxy()
	r.follow(oneFetcher...)
	incremental := func(e exchange) bool { return e.isFetch() && e.request.(*kmsg.FetchRequest).SessionEpoch > 0 }
	p.await("the mirror fetches incrementally", incremental)

	closing := kmsg.NewPtrFetchRequest()
	clitest.Await(t, "the broker disowns the session", func() bool {
		fetches := p.seen(incremental)
		closing.SessionID = fetches[len(fetches)-1].request.(*kmsg.FetchRequest).SessionID
		closing.SessionEpoch = -1 // This epoch closes the session.
		_, err := closing.RequestWith(t.Context(), source.client.SeedBrokers()[0])
		must(t, err)
		return slices.ContainsFunc(fetches, func(e exchange) bool {
			return e.response.(*kmsg.FetchResponse).ErrorCode == kerr.FetchSessionIDNotFound.Code
		})
	})
	lostAt := time.Now()
	source.send(&kgo.Record{Value: []byte("c")}, &kgo.Record{Partition: 1, Value: []byte("d")})
	r.awaitCaughtUp(0)
	r.awaitCaughtUp(1)
	p.await("the mirror has a new session", func(e exchange) bool { return incremental(e) && e.asked.After(lostAt) })
	r.requireExact(1, 2)
	r.requireEvents()
}

func TestFetchQuotaIsHonoured(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	altered, err := source.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &source.name}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: mebibyte / 2}},
	}})
	must(t, err)
	must(t, altered[0].Err)
	r := newReplica(source)
	p := r.throughProxy()
	r.source = append(r.source, "-X", "client.id="+source.name)
	r.follow()
	throttle := func(e exchange) time.Duration {
		return time.Duration(e.response.(*kmsg.FetchResponse).ThrottleMillis) * time.Millisecond
	}
	var fetches []exchange
	clitest.Await(t, "the mirror has fetched after being throttled", func() bool {
		source.writeBulk(2)
		r.awaitCaughtUp(0)
		fetches = p.seen(exchange.isFetch)
		return slices.ContainsFunc(fetches[:len(fetches)-1], func(e exchange) bool { return throttle(e) > 0 })
	})
	for i, e := range fetches[:len(fetches)-1] {
		if waited := fetches[i+1].asked.Sub(e.answered); waited < throttle(e) {
			t.Errorf("told to wait %v, the mirror fetched again after %v", throttle(e), waited)
		}
	}
	r.requireExact(1, 1)
	r.requireVerified()
}
