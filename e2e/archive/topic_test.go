//go:build kafka

package archive

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

// topic is a source topic on the shared brokers.
type topic struct {
	t          *testing.T
	name       string
	partitions int32
	client     *kgo.Client
	admin      *kadm.Client
}

var nameCount atomic.Int32

func newName(kind string) string { return fmt.Sprintf("%s%03d", kind, nameCount.Add(1)) }

// newTopic spreads the partitions over the brokers, with one replica each.
func newTopic(t *testing.T, partitions int32) *topic {
	t.Helper()
	var replicas [][]int32
	for partition := range partitions {
		replicas = append(replicas, []int32{homeOf(partition)})
	}
	return newAssignedTopic(t, replicas, nil)
}

// homeOf returns the broker that has a partition of a topic that newTopic made.
func homeOf(partition int32) (broker int32) { return partition%2 + 1 }

func newAssignedTopic(t *testing.T, replicas [][]int32, config map[string]string) *topic {
	t.Helper()
	must(t, launch())
	s := &topic{t: t, name: newName("topic"), partitions: int32(len(replicas))}
	must(t, brokers.CreateAssignedTopic(t.Context(), s.name, replicas, config))
	s.reconnect()
	return s
}

func (s *topic) newClient(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := brokers.Producer(s.name, append(options, kgo.ProducerLinger(0))...)
	must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// reconnect replaces the client with one that remembers nothing of the cluster's past.
func (s *topic) reconnect(options ...kgo.Opt) {
	s.t.Helper()
	s.client = s.newClient(append(options, kgo.DisableIdempotentWrite(), kgo.ProduceRequestTimeout(time.Minute))...)
	s.admin = kadm.NewClient(s.client)
}

func send(client *kgo.Client, records ...*kgo.Record) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	return client.ProduceSync(ctx, records...).FirstErr()
}

// write sends a partition so many batches of one record, whose values are the prefix and a number.
func (s *topic) write(partition int32, prefix string, count int) (values []string) {
	s.t.Helper()
	for i := range count {
		values = append(values, fmt.Sprint(prefix, i))
		must(s.t, send(s.client, &kgo.Record{Partition: partition, Value: []byte(values[i])}))
	}
	return values
}

const mebibyte = 1 << 20

// writeBulk sends the first partition a little over so many mebibytes.
func (s *topic) writeBulk(mebibytes int) {
	s.t.Helper()
	for range 2 * mebibytes {
		must(s.t, send(s.client, &kgo.Record{Value: kafkatest.Noise(mebibyte / 2)}))
	}
}

// toEach returns a record for every partition.
func (s *topic) toEach(value []byte) (records []*kgo.Record) {
	for partition := range s.partitions {
		records = append(records, &kgo.Record{Partition: partition, Value: value})
	}
	return records
}

func (s *topic) newTransactor() *kgo.Client {
	return s.newClient(kgo.TransactionalID(newName("producer")), kgo.TransactionTimeout(10*time.Minute))
}

// begin opens a transaction that reaches every partition.
func (s *topic) begin(value string) *kgo.Client {
	s.t.Helper()
	client := s.newTransactor()
	must(s.t, client.BeginTransaction())
	must(s.t, send(client, s.toEach([]byte(value))...))
	return client
}

// end ends a transaction and waits for the markers, which the coordinator writes after it has answered.
func (s *topic) end(client *kgo.Client, how kgo.TransactionEndTry) {
	s.t.Helper()
	before := s.ends()
	must(s.t, client.EndTransaction(s.t.Context(), how))
	clitest.Await(s.t, "the markers are written", func() bool { return s.ends().beyond(before) })
}

// keepLoading writes plain records, and transactions of which some abort, to every partition until stop is called.
func (s *topic) keepLoading() (stop func()) {
	plain, transactor := s.newClient(), s.newTransactor()
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for round := 0; !stopped.Load(); round++ {
			var err error
			// A transaction lasts several rounds, so that most uploads and takeovers fall inside one.
			const roundsPerTransaction = 8
			if round%roundsPerTransaction == 0 {
				err = transactor.BeginTransaction()
			}
			err = errors.Join(err, send(transactor, s.toEach(kafkatest.Noise(200))...))
			err = errors.Join(err, send(plain, s.toEach(kafkatest.Noise(1000))...))
			if (round+1)%roundsPerTransaction == 0 {
				err = errors.Join(err, transactor.EndTransaction(context.Background(), round%3 != 0))
			}
			if err != nil {
				s.t.Error(err)
				return
			}
			time.Sleep(50 * time.Millisecond)
		}
		if err := transactor.EndTransaction(context.Background(), kgo.TryCommit); err != nil {
			s.t.Error(err)
		}
	})
	stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

// offsets holds an offset for each partition.
type offsets map[int32]int64

// beyond reports whether every partition has moved on.
func (o offsets) beyond(before offsets) bool {
	for partition, offset := range before {
		if o[partition] <= offset {
			return false
		}
	}
	return true
}

func (s *topic) list(lister func(context.Context, ...string) (kadm.ListedOffsets, error)) offsets {
	s.t.Helper()
	found := offsets{}
	clitest.Await(s.t, "the leaders list their offsets", func() bool {
		listed, err := lister(s.t.Context(), s.name)
		listed.Each(func(o kadm.ListedOffset) { found[o.Partition] = o.Offset })
		return err == nil && listed.Error() == nil && len(found) == int(s.partitions)
	})
	return found
}

func (s *topic) ends() offsets       { return s.list(s.admin.ListEndOffsets) }
func (s *topic) stableEnds() offsets { return s.list(s.admin.ListCommittedOffsets) }

func (s *topic) commit(group string, offset int64) {
	s.t.Helper()
	var all kadm.Offsets
	for partition := range s.partitions {
		all.Add(kadm.Offset{Topic: s.name, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: "by " + group})
	}
	clitest.Await(s.t, "the group has committed", func() bool {
		return s.admin.CommitAllOffsets(s.t.Context(), group, all) == nil
	})
}

// segments returns a broker's .log files of a partition, joined.
func (s *topic) segments(broker, partition int32) string {
	s.t.Helper()
	data, err := brokers.Segments(broker, s.name, partition)
	must(s.t, err)
	return string(data)
}
