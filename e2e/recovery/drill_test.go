//go:build kafka

package recovery

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/excerpttest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

// lost is what a destroyed cluster held, by topic, as its own consumers saw it.
type lost struct {
	store    string
	topics   map[string]map[int32]excerpttest.Partition
	resumeAt int64 // The record of orders-0 that the group would have read next.
}

// TestDisasterDrill is the drill of docs/recovery.md.
func TestDisasterDrill(t *testing.T) {
	l := mirrorAndDestroy(t)
	t.Run("restore", func(t *testing.T) {
		c := start(t, kafkatest.Options{Brokers: 2})
		args := c.restore(l.store, "--groups", "--replication-factor", "2")
		says(t, clitest.Run(t, 0, append(args, "--dry-run")...), "orders will be created", "lookup by time", "Estimated time")
		if c.exists(t, "orders") {
			t.Fatal("--dry-run created a topic")
		}
		result := clitest.Run(t, 0, args...)
		t.Log("\n" + result.Stdout)
		if strings.Contains(result.Stdout, "a transaction of its own") {
			t.Error("markers were not written directly")
		}
		says(t, result, "has 1 transaction still open at the end of the selection. Open transactions count as aborted")
		c.awaitSettings(t, "orders", "retention.ms=-1", "max.message.bytes=2000000")
		c.awaitSettings(t, "prices", "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0.0")
		c.awaitSettings(t, "stamped", "message.timestamp.type=LogAppendTime")
		l.check(t, c, func() { says(t, clitest.Run(t, 0, args...), "Nothing is left to do") })
	})
	t.Run("export", func(t *testing.T) {
		c := start(t, kafkatest.Options{Brokers: 2})
		ids := map[string]string{}
		for name, partitions := range l.topics {
			replicas := [][]int32{{1, 2}, {2, 1}, {1, 2}}[:len(partitions)]
			must(t, c.CreateAssignedTopic(t.Context(), name, replicas, map[string]string{"retention.ms": "-1"}))
			ids[name] = c.topicID(t, name).String()
		}
		for _, broker := range []int32{2, 1} {
			must(t, c.Stop(broker))
			for name, partitions := range l.topics {
				args := []string{"export", "-d", l.store, "-t", name, "--log-dir", c.DataDir(broker), "--topic-id", ids[name]}
				says(t, clitest.Run(t, 1, args...), "never overwrites")
				c.removePartitions(t, broker, name, len(partitions))
				clitest.Run(t, 0, args...)
			}
		}
		must(t, c.Restart(1))
		must(t, c.Restart(2))
		l.awaitFullISR(t, c)
		args := c.restore(l.store, "--groups-only")
		clitest.Run(t, 0, args...)
		l.check(t, c, func() { says(t, clitest.Run(t, 0, args...), "Nothing is left to do") })
	})
}

func mirrorAndDestroy(t *testing.T) lost {
	ctx := t.Context()
	c := start(t, kafkatest.Options{Brokers: 2, Properties: map[string]string{"log.cleaner.backoff.ms": "200"}})
	must(t, c.CreateAssignedTopic(ctx, "orders", [][]int32{{1, 2}, {2, 1}, {1, 2}}, map[string]string{"retention.ms": "-1", "max.message.bytes": "2000000"}))
	must(t, c.CreateTopic(ctx, "prices", 1, map[string]string{"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}))
	must(t, c.CreateTopic(ctx, "stamped", 1, map[string]string{"message.timestamp.type": "LogAppendTime"}))
	// The new cluster's first producer will have this one's id and sequence number.
	must(t, c.client(t).ProduceSync(ctx, &kgo.Record{Topic: "stamped", Value: []byte("first"), Timestamp: time.UnixMilli(5)}).FirstErr())
	// These take the leader epoch above any that the new cluster reaches.
	for i := range int32(10) {
		must(t, c.MoveLeader(ctx, "orders", 0, 2-i%2))
	}
	open := writeOrders(t, c)
	writePrices(t, c)
	deletions := kadm.Offsets{}
	deletions.AddOffset("orders", 0, 205, -1)
	deleted, err := c.admin.DeleteRecords(ctx, deletions)
	must(t, err)
	must(t, deleted.Error())
	c.commit(t, "billing", "orders", 310) // The marker of the first transaction, before one that is aborted.

	l := lost{store: filepath.Join(t.TempDir(), "store"), topics: map[string]map[int32]excerpttest.Partition{}}
	clitest.Run(t, 0, "mirror", "-d", l.store, "-b", c.Bootstrap(), "--include", ".*", "--once")
	says(t, clitest.Run(t, 1, c.restore(l.store, "-t", "orders", "--append")...), "the very topic")

	must(t, open.EndTransaction(ctx, kgo.TryAbort))
	for _, name := range []string{"orders", "prices", "stamped"} {
		l.topics[name] = c.consume(t, name)
	}
	orders := l.topics["orders"][0]
	l.resumeAt = orders.Records[slices.IndexFunc(orders.Records, func(r *kgo.Record) bool { return r.Offset >= 310 })].Offset
	if orders.Start != 205 || l.resumeAt != 322 || string(orders.Records[len(orders.Records)-1].Value) != "after the open one" {
		t.Fatalf("the source is not as the drill needs it: start %d, next record %d", orders.Start, l.resumeAt)
	}
	c.Close()
	return l
}

// writeOrders leaves partition 2 empty, and returns a producer whose transaction is open.
func writeOrders(t *testing.T, c cluster) *kgo.Client {
	ctx := t.Context()
	write := func(client *kgo.Client, n int, value string) {
		var records []*kgo.Record
		for i := range n {
			records = append(records, &kgo.Record{Topic: "orders", Key: fmt.Append(nil, i), Value: []byte(value)})
		}
		must(t, client.ProduceSync(ctx, records...).FirstErr())
	}
	plain := c.client(t, kgo.ProducerLinger(50*time.Millisecond))
	write(plain, 300, "plain")
	transactional := c.client(t, kgo.TransactionalID("checkout"), kgo.TransactionTimeout(5*time.Minute))
	for i, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		must(t, transactional.BeginTransaction())
		write(transactional, 10, fmt.Sprint("transaction ", i))
		must(t, transactional.EndTransaction(ctx, commit))
	}
	must(t, transactional.BeginTransaction())
	write(transactional, 5, "open")
	write(plain, 3, "after the open one")

	fields := [][]byte{nil, {}, {0xff, 0, 0x80}}
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		var records []*kgo.Record
		for i := range 27 {
			records = append(records, &kgo.Record{
				Topic: "orders", Partition: 1, Key: fields[i%3], Value: fields[i/3%3],
				Timestamp: []time.Time{time.UnixMilli(0), time.Now(), time.UnixMilli(-1), time.Now().Add(-time.Hour)}[i%4],
				Headers:   []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "b", Value: fields[i/9]}},
			})
		}
		must(t, c.client(t, kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(50*time.Millisecond)).ProduceSync(ctx, records...).FirstErr())
	}
	return transactional
}

// writePrices writes each even key twice, and waits until the log cleaner has removed the first.
func writePrices(t *testing.T, c cluster) {
	client := c.client(t, kgo.ProducerLinger(50*time.Millisecond))
	for step := 1; step <= 2; step++ {
		var records []*kgo.Record
		for i := 0; i < 100; i += step {
			records = append(records, &kgo.Record{Topic: "prices", Key: fmt.Append(nil, i), Value: fmt.Append(nil, "price ", step)})
		}
		must(t, client.ProduceSync(t.Context(), records...).FirstErr())
	}
	ticks := 0
	clitest.Await(t, "prices is compacted", func() bool {
		ticks++
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "prices", Key: fmt.Append(nil, "tick ", ticks), Value: []byte("x")}).FirstErr())
		return len(c.consume(t, "prices")[0].Records) == 100+ticks
	})
}

func (l lost) awaitFullISR(t *testing.T, c cluster) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for name, partitions := range l.topics {
		for i := range partitions {
			must(t, c.AwaitISR(ctx, name, i, 1, 2))
		}
	}
}

// check holds a recovered cluster against the lost one, before and after each broker has failed.
func (l lost) check(t *testing.T, c cluster, runAgain func()) {
	want := map[string]map[int32]excerpttest.Partition{}
	for name, partitions := range l.topics {
		want[name] = maps.Clone(partitions)
	}
	producer, written := c.client(t), 0
	verify := func() {
		written++
		for _, name := range []string{"stamped", "orders", "prices"} {
			for i, p := range want[name] {
				r := &kgo.Record{Topic: name, Partition: i, Key: fmt.Append(nil, "new ", written), Value: []byte("new")}
				must(t, producer.ProduceSync(t.Context(), r).FirstErr())
				p.Records = append(slices.Clip(p.Records), r)
				want[name][i] = p
			}
			for i, got := range c.consume(t, name) {
				sameRecords(t, fmt.Sprintf("%s-%d", name, i), got, want[name][i])
			}
		}
	}
	verify()
	next := l.resumeAt
	resume := func() {
		consumer := c.client(t, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
			kgo.DisableAutoCommit(), kgo.FetchMaxWait(50*time.Millisecond))
		defer consumer.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for ctx.Err() == nil {
			for r := range consumer.PollFetches(ctx).RecordsAll() {
				if r.Partition != 0 {
					continue
				}
				if r.Offset != next {
					t.Fatalf("the group resumed at offset %d, want %d", r.Offset, next)
				}
				must(t, consumer.CommitRecords(ctx, r))
				next++
				return
			}
		}
		t.Fatal("the group read nothing")
	}
	resume()
	runAgain() // It must neither write records nor move the group back.

	for _, failed := range []int32{1, 2} {
		l.awaitFullISR(t, c)
		for i := range int32(3) {
			must(t, c.AwaitISR(t.Context(), "__consumer_offsets", i, 1, 2))
		}
		must(t, c.Kill(failed))
		for name, partitions := range l.topics {
			for i := range partitions {
				must(t, c.AwaitLeader(t.Context(), name, i, 3-failed))
			}
		}
		producer = c.client(t)
		verify()
		if resume(); failed == 1 {
			must(t, c.Restart(failed))
		}
	}
}

func sameRecords(t *testing.T, what string, got, want excerpttest.Partition) {
	t.Helper()
	wanted := want.Plain()
	for i, r := range got.Records[:min(len(wanted), len(got.Records))] {
		if string(r.Value) == "new" {
			wanted[i].Timestamp = r.Timestamp.UnixMilli() // The broker may have set it.
		}
		if len(r.Headers)+len(want.Records[i].Headers) > 0 && !reflect.DeepEqual(r.Headers, want.Records[i].Headers) {
			t.Fatalf("%s: offset %d has the headers %v, want %v", what, r.Offset, r.Headers, want.Records[i].Headers)
		}
	}
	excerpttest.Same(t, what, got.Plain(), wanted)
	if got.Start != want.Start {
		t.Fatalf("%s starts at %d, want %d", what, got.Start, want.Start)
	}
}
