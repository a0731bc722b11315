package serve

import (
	"crypto/sha256"
	"fmt"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/meta"
	"replicate.example/replicate/internal/replica"
)

// catalog lists the topics and partitions that are served. It never changes once built, so requests share it
// without a lock.
type catalog struct {
	clusterID  string
	topics     []*topic    // Ordered by name.
	partitions []partition // Ordered by topic and partition. Each has a log.

	topicsByName     map[string]*topic
	topicsByID       map[checkpoint.TopicID]*topic
	partitionsByName map[meta.TopicPartition]*partition
}

// topic is one served topic.
type topic struct {
	id checkpoint.TopicID

	// newestLog is the topic's log that was created last. If the topic was re-created at the source, its partitions
	// change generation one by one, and this log belongs to the new topic.
	newestLog *replica.Log

	// minPartitionCount is one more than the highest partition with a log. The source may have more partitions.
	minPartitionCount int32
}

func (t *topic) name() string { return t.newestLog.Topic }

// newCatalog takes partitions that are ordered by topic and partition.
func newCatalog(clusterID string, partitions []partition) *catalog {
	c := &catalog{
		clusterID:        clusterID,
		partitions:       partitions,
		topicsByName:     map[string]*topic{},
		topicsByID:       map[checkpoint.TopicID]*topic{},
		partitionsByName: make(map[meta.TopicPartition]*partition, len(partitions)),
	}

	for i := range partitions {
		log := &partitions[i].log
		c.partitionsByName[meta.PartitionOf(log.Identity)] = &partitions[i]

		t := c.topicsByName[log.Topic]
		if t == nil {
			t = &topic{newestLog: log}
			c.topicsByName[log.Topic] = t
			c.topics = append(c.topics, t)
		}
		if log.ID > t.newestLog.ID {
			t.newestLog = log
		}
		t.minPartitionCount = max(t.minPartitionCount, log.Partition+1)
	}

	for _, t := range c.topics {
		t.id = servedTopicID(t.newestLog.Identity)
		c.topicsByID[t.id] = t
	}
	return c
}

// servedTopicID returns the id that the topic has at the source.
//
// Old brokers give topics no id, but Fetch names topics only by id from version 13 (KIP-516). Such a topic gets an
// id that is derived from the log, so that the id is the same at every start and differs for each generation.
func servedTopicID(log checkpoint.Identity) checkpoint.TopicID {
	if !log.TopicID.IsZero() {
		return log.TopicID
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", log.ClusterID, log.Topic, log.Generation))
	return checkpoint.TopicID(sum[:])
}
