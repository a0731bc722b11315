//go:build kafka

package serve

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

// sourceTopic is a topic on a real broker.
type sourceTopic struct {
	tb      testing.TB
	address string
	name    string
	admin   *kadm.Client
}

func newSourceTopic(
	tb testing.TB, cluster *kafkatest.Cluster, name string, partitions int, config map[string]string,
) sourceTopic {
	tb.Helper()
	must(tb, cluster.CreateTopic(tb.Context(), name, partitions, config))
	address := cluster.Addr(1)
	return sourceTopic{tb: tb, address: address, name: name, admin: kadm.NewClient(newClient(tb, address))}
}

// producer returns a client that writes each record to the partition that the record names.
func (s sourceTopic) producer(options ...kgo.Opt) *kgo.Client {
	defaults := []kgo.Opt{kgo.DefaultProduceTopic(s.name), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	return newClient(s.tb, s.address, append(defaults, options...)...)
}

func (s sourceTopic) produce(producer *kgo.Client, records ...*kgo.Record) {
	s.tb.Helper()
	must(s.tb, producer.ProduceSync(s.tb.Context(), records...).FirstErr())
}

// beginTransaction writes a value to partition 0 in a new transaction.
func (s sourceTopic) beginTransaction(producer *kgo.Client, value string) {
	s.tb.Helper()
	must(s.tb, producer.BeginTransaction())
	s.produce(producer, kgo.StringRecord(value))
}

// endTransaction also waits for the marker, which the broker writes after it has answered the producer.
func (s sourceTopic) endTransaction(producer *kgo.Client, outcome kgo.TransactionEndTry) {
	s.tb.Helper()
	highWatermark := func() int64 {
		listed, err := s.admin.ListEndOffsets(s.tb.Context(), s.name)
		must(s.tb, errors.Join(err, listed.Error()))
		return listed[s.name][0].Offset
	}

	before := highWatermark()
	must(s.tb, producer.EndTransaction(s.tb.Context(), outcome))
	clitest.Await(s.tb, "the marker is written", func() bool { return highWatermark() > before })
}

// offsets takes an offset for each partition from 0 on.
func (s sourceTopic) offsets(byPartition ...int64) kadm.Offsets {
	var offsets kadm.Offsets
	for partition, offset := range byPartition {
		offsets.AddOffset(s.name, int32(partition), offset, -1)
	}
	return offsets
}

// commitOffsets takes an offset for each partition from 0 on. It retries, since a new cluster has no coordinator yet.
func (s sourceTopic) commitOffsets(group string, byPartition ...int64) {
	s.tb.Helper()
	clitest.Await(s.tb, "the coordinator takes a commit", func() bool {
		return s.admin.CommitAllOffsets(s.tb.Context(), group, s.offsets(byPartition...)) == nil
	})
}
