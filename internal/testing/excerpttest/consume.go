package excerpttest

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/batchtest"
)

// Partition is what a read_committed consumer finds in a cluster.
type Partition struct {
	Start, End int64
	Records    []*kgo.Record
}

// Plain returns the records in the form of the model.
func (p Partition) Plain() (records []batchtest.Record) {
	for _, r := range p.Records {
		records = append(records, batchtest.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value})
	}
	return records
}

// Consume reads every partition of a topic to its end. It fails if a transaction is left open.
func Consume(tb testing.TB, brokers []string, topic string) map[int32]Partition {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(50*time.Millisecond), kgo.MetadataMinAge(50*time.Millisecond))
	Must(tb, err)
	defer client.Close()
	admin := kadm.NewClient(client)
	list := func(of func(context.Context, ...string) (kadm.ListedOffsets, error)) map[int32]kadm.ListedOffset {
		for ; ; time.Sleep(50 * time.Millisecond) {
			offsets, err := of(ctx, topic)
			if err == nil {
				if err = offsets.Error(); err == nil {
					return offsets[topic]
				}
			}
			if ctx.Err() != nil {
				tb.Fatalf("listing the offsets of %s: %v", topic, err)
			}
		}
	}
	starts, partitions, unread := list(admin.ListStartOffsets), map[int32]Partition{}, map[int32]bool{}
	for i, end := range list(admin.ListEndOffsets) {
		if partitions[i] = (Partition{Start: starts[i].Offset, End: end.Offset}); end.Offset > starts[i].Offset {
			unread[i] = true
		}
	}
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			tb.Fatalf("reading partitions %v of %s: %v", unread, topic, err)
		}
		for r := range fetches.RecordsAll() {
			p := partitions[r.Partition]
			if !r.Attrs.IsControl() && r.Offset < p.End {
				p.Records = append(p.Records, r)
			}
			if partitions[r.Partition] = p; r.Offset >= p.End-1 {
				delete(unread, r.Partition)
			}
		}
	}
	return partitions
}
