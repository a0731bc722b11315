package excerpttest

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/batchtest"
)

const (
	consumeTimeout = 90 * time.Second
	pollInterval   = 50 * time.Millisecond
)

// Partition is what a read_committed consumer finds in a cluster.
type Partition struct {
	Start, End int64 // The log start and the high watermark.
	Records    []*kgo.Record
}

// Plain returns the records in the form of the model.
func (p Partition) Plain() []batchtest.Record {
	var records []batchtest.Record
	for _, r := range p.Records {
		plain := batchtest.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
		records = append(records, plain)
	}
	return records
}

// Consume reads every partition of a topic to its end. It fails the test if a transaction is left open,
// because a read_committed consumer then never reaches the end.
func Consume(tb testing.TB, brokers []string, topic string) map[int32]Partition {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), consumeTimeout)
	defer cancel()

	client, err := kgo.NewClient(
		kgo.SeedBrokers(brokers...),
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // A log may end in a marker, and only that marker shows that the end is reached.
		kgo.FetchMaxWait(pollInterval),
		kgo.MetadataMinAge(pollInterval),
	)
	Must(tb, err)
	defer client.Close()

	admin := kadm.NewClient(client)
	starts := awaitOffsets(ctx, tb, admin.ListStartOffsets, topic)
	ends := awaitOffsets(ctx, tb, admin.ListEndOffsets, topic)

	partitions := map[int32]Partition{}
	unread := map[int32]bool{}
	for number, end := range ends {
		p := Partition{Start: starts[number].Offset, End: end.Offset}
		partitions[number] = p
		if p.End > p.Start {
			unread[number] = true
		}
	}

	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			tb.Fatalf("reading partitions %v of %s: %v", unread, topic, err)
		}

		for record := range fetches.RecordsAll() {
			p := partitions[record.Partition]
			if !record.Attrs.IsControl() && record.Offset < p.End {
				p.Records = append(p.Records, record)
				partitions[record.Partition] = p
			}
			if record.Offset >= p.End-1 {
				delete(unread, record.Partition)
			}
		}
	}
	return partitions
}

type offsetLister func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error)

// awaitOffsets lists a topic's offsets, and tries again until every partition's leader answers.
func awaitOffsets(ctx context.Context, tb testing.TB, list offsetLister, topic string) map[int32]kadm.ListedOffset {
	tb.Helper()
	for {
		offsets, err := list(ctx, topic)
		if err == nil {
			err = offsets.Error()
		}
		if err == nil {
			return offsets[topic]
		}

		if ctx.Err() != nil {
			tb.Fatalf("listing the offsets of %s: %v", topic, err)
		}
		time.Sleep(pollInterval)
	}
}
