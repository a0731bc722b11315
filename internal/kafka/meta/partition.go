// Package meta names topics and partitions, chooses among them, and asks a cluster which ones it has.
//
// Start at [TopicPartition], [TopicFilter] and [Request]. The package builds requests and never sends
// them, so it needs no Kafka client.
package meta

import (
	"cmp"
	"fmt"

	"replicate.example/replicate/checkpoint"
)

// TopicPartition names a partition, whatever its generation.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// PartitionOf returns the partition that a log belongs to.
func PartitionOf(log checkpoint.Identity) TopicPartition {
	return TopicPartition{Topic: log.Topic, Partition: log.Partition}
}

// String writes the name as Kafka does, such as orders-0.
func (tp TopicPartition) String() string {
	return fmt.Sprintf("%s-%d", tp.Topic, tp.Partition)
}

// Compare orders partitions by topic, and then by number.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}
