package kafkatest

import (
	"crypto/rand"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Producer returns a client that writes to a topic, uncompressed, and to the partition that each record names.
func (c *Cluster) Producer(topic string, options ...kgo.Opt) (*kgo.Client, error) {
	defaults := []kgo.Opt{
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.DisableClientMetrics(),
	}
	return c.Client(append(defaults, options...)...)
}

// Noise returns a value that does not compress.
func Noise(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.Read(value)
	return value
}
