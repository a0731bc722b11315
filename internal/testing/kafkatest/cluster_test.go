//go:build kafka

package kafkatest

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// produce writes value to orders-0 and requires it in the leader's files.
func produce(t *testing.T, c *Cluster, leader int32, value string) {
	const topic = "orders"
	t.Helper()
	client, err := c.Client(kgo.SeedBrokers(c.Addr(leader)),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	require(t, err)
	defer client.Close()
	require(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	segments, err := c.Segments(leader, topic, 0)
	require(t, err)
	if !bytes.Contains(segments, []byte(value)) {
		t.Fatalf("broker %d does not hold %q", leader, value)
	}
}

// recreateTopic shows that a topic can be made, written, deleted and made again empty.
func recreateTopic(t *testing.T, c *Cluster) {
	t.Helper()
	require(t, c.CreateTopic(t.Context(), "orders", 3, map[string]string{"retention.ms": "-1"}))
	produce(t, c, 1, "before the deletion")
	require(t, c.DeleteTopic(t.Context(), "orders"))
	require(t, c.CreateTopic(t.Context(), "orders", 1, nil))
	segments, err := c.Segments(1, "orders", 0)
	require(t, err)
	if len(segments) != 0 {
		t.Fatalf("the new topic holds %d bytes", len(segments))
	}
}

func TestOneBroker(t *testing.T) {
	c := Start(t, Options{})
	recreateTopic(t, c)
	out, err := c.Tool("topics", "--bootstrap-server", c.Bootstrap(), "--list").Output()
	require(t, err)
	if string(out) != "orders\n" {
		t.Fatalf("kafka-topics lists %q", out)
	}
}
