//go:build kafka

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/kafkatest"
)

// codecs are in the order of their numbers in a batch's attributes.
var codecs = []kgo.CompressionCodec{
	kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
}

// writeCodecs writes a batch in each of the first count codecs, and returns the values.
func (s *topic) writeCodecs(count int) (values []string) {
	s.t.Helper()
	for number, codec := range codecs[:count] {
		s.reconnect(kgo.ProducerBatchCompression(codec))
		s.write("first")
		compressible := numbered(strings.Repeat("compressible", 20), 10)
		s.send(keyedByValue(compressible...)...)
		values = slices.Concat(values, []string{"first"}, compressible)
		if batches := s.batches(); int(batches[len(batches)-1].Codec()) != number {
			s.t.Fatalf("the broker did not store codec %d", number)
		}
	}
	return values
}

func TestEveryCodec(t *testing.T) {
	t.Parallel()
	for _, clock := range []string{"CreateTime", "LogAppendTime"} {
		t.Run(clock, func(t *testing.T) {
			source := newTopic(t, oneBroker.get(t), configs{"message.timestamp.type": clock})
			values := source.writeCodecs(len(codecs))
			r := newReplica(source)
			r.once(exitOK)
			r.requireExact(1, 1)
			r.requireValues(values)
			r.requireSameAsConsumer(0)
			r.requireVerified()
		})
	}
}

func TestJavaFramedSnappy(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	values := numbered(strings.Repeat("x", 50_000), 5) // Each spans several of the framing's blocks.
	producer := source.cluster.Tool("console-producer", "--bootstrap-server", source.cluster.Bootstrap(),
		"--topic", source.name, "--compression-codec", "snappy")
	producer.Stdin = strings.NewReader(strings.Join(values, "\n") + "\n")
	out, err := producer.CombinedOutput()
	if err != nil || !bytes.Contains(source.segments(1, 0), []byte("\x82SNAPPY\x00")) {
		t.Fatalf("Java wrote no framed snappy: %v\n%s", err, out)
	}
	r := newReplica(source)
	r.once(exitOK)
	r.requireExact(1, 1)
	r.requireValues(values)
}

func TestNullEmptyAndBinaryStayApart(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	kinds := [][]byte{nil, {}, []byte("text\n\x1b"), {0xff, 0x00, 0x80}}
	var records []*kgo.Record
	for _, key := range kinds {
		for _, value := range kinds {
			for _, header := range kinds {
				headers := []kgo.RecordHeader{{Key: "h", Value: header}}
				records = append(records, &kgo.Record{Key: key, Value: value, Headers: headers})
			}
		}
	}
	repeated := []kgo.RecordHeader{
		{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "b", Value: []byte("3")},
	}
	source.send(append(records, &kgo.Record{Headers: repeated})...)
	r := newReplica(source)
	r.once(exitOK)
	r.requireExact(1, 1)
	r.requireSameAsConsumer(0)
}

func TestOddTimestampsAreFoundAsTheBrokerFindsThem(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), configs{"retention.ms": "-1"})
	now := time.Now().UnixMilli()
	var records []*kgo.Record
	for _, stamp := range []int64{0, 0, -1, now - 5000, now - 9000, now} {
		records = append(records, &kgo.Record{Value: []byte("v"), Timestamp: time.UnixMilli(stamp)})
	}
	source.send(records[0])
	source.send(records[1:]...)
	r := newReplica(source)
	r.once(exitOK)
	r.requireExact(1, 1)
	r.requireSameAsConsumer(0)
	for _, stamp := range []int64{0, now - 9000, now - 5000, now - 4999, now} {
		want := source.offset(func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return source.admin.ListOffsetsAfterMilli(ctx, stamp, topics...)
		}, 0)
		r.requireValues([]string{fmt.Sprint(want)}, "-o", fmt.Sprint("@", stamp), "-n", "1", "-f", `%o\n`)
	}
}

func TestInterleavedTransactions(t *testing.T) {
	t.Parallel()
	interleaveTransactions(t, oneBroker.get(t))
}

func interleaveTransactions(t *testing.T, cluster *kafkatest.Cluster) {
	source := newTopic(t, cluster, nil)
	a, b := source.newTransactor("a"), source.newTransactor("b")
	r := newReplica(source)
	a.begin("aborted0")
	b.begin("committed1")
	a.write("aborted2")
	r.once(exitOK) // Both transactions are open across a restart.
	r.requireValues(nil)

	b.write("committed3")
	a.end(kgo.TryAbort)
	b.end(kgo.TryCommit)
	b.begin("open6")
	a.begin("aborted7")
	a.end(kgo.TryAbort)
	source.write("plain9")
	r.once(exitOK)
	r.requireExact(1, 1)
	r.requireSameAsConsumer(0)
	requireMentions(t, r.requireValues([]string{"committed1", "committed3"}), "last stable offset 6")
	r.requireValues([]string{"committed3"}, "-o", "2")

	b.end(kgo.TryCommit) // The log now ends in a marker.
	r.once(exitOK)
	r.requireExact(1, 1)
	r.requireSameAsConsumer(0)
	r.requireValues([]string{"open6", "plain9"}, "-o", "-2")
	r.requireVerified()
	r.requireEvents()
}
