package coordinator

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/meta"
	"replicate.example/replicate/internal/replica"
)

// MaxCommitMetadataBytes is the default of Kafka's offset.metadata.max.bytes.
const MaxCommitMetadataBytes = 4096

// Offsets holds one group's offsets. The key is the log and not the partition, so that a re-created topic does
// not inherit the offsets of the topic before it.
type Offsets map[replica.LogID]replica.GroupOffset

// FindLog returns the log that is served as a partition. It returns 0 and no refusal for a partition that exists
// but has no log. It is called under the coordinator's lock.
type FindLog func(meta.TopicPartition) (replica.LogID, *kerr.Error)

// Offsets returns a group's offsets: those committed here, and the saved ones for all other logs.
func (c *Coordinator) Offsets(groupName string, saved Offsets) Offsets {
	c.mu.Lock()
	defer c.mu.Unlock()

	offsets := Offsets{}
	maps.Copy(offsets, saved)
	if g := c.groups[groupName]; g != nil {
		maps.Copy(offsets, g.committed)
	}
	return offsets
}

// Commit keeps a group's offsets, and returns the outcome for each partition. Without it, every rebalance would
// send the consumers back to the saved offsets.
func (c *Coordinator) Commit(request *kmsg.OffsetCommitRequest, findLog FindLog) []kmsg.OffsetCommitResponseTopic {
	c.mu.Lock()
	defer c.mu.Unlock()

	g, groupRefusal := c.findOrCreate(request.Group)
	if groupRefusal == nil {
		defer c.dropIfUnused(g)
		groupRefusal = g.checkCommitter(request)
	}

	commitPartition := func(topic string, commit kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
		if groupRefusal != nil {
			return groupRefusal
		}
		log, refusal := findLog(meta.TopicPartition{Topic: topic, Partition: commit.Partition})
		if log == 0 {
			return refusal // A partition without a log is always empty, so there is no position to keep.
		}

		offset := replica.GroupOffset{Offset: commit.Offset}
		if commit.Metadata != nil {
			offset.Metadata = *commit.Metadata
		}
		return g.commit(log, offset)
	}

	var topics []kmsg.OffsetCommitResponseTopic
	for _, topic := range request.Topics {
		topicAnswer := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic}
		for _, commit := range topic.Partitions {
			answer := kmsg.OffsetCommitResponseTopicPartition{Partition: commit.Partition}
			if refusal := commitPartition(topic.Topic, commit); refusal != nil {
				answer.ErrorCode = refusal.Code
			}
			topicAnswer.Partitions = append(topicAnswer.Partitions, answer)
		}
		topics = append(topics, topicAnswer)
	}
	return topics
}

// checkCommitter says why the sender of a request may not commit for the group, or returns nil.
func (g *group) checkCommitter(request *kmsg.OffsetCommitRequest) *kerr.Error {
	// A tool, or a consumer that assigns partitions to itself, has no generation. As in Kafka, such a client may
	// commit only while the group has no members.
	if request.Generation < 0 && g.state == stateEmpty {
		return nil
	}

	if _, refusal := g.acceptHeartbeat(request.MemberID, request.InstanceID, request.Generation); refusal != nil {
		return refusal
	}
	// A member commits just before it joins again, so the join phase allows commits. In the phase after that, the
	// member has the new generation but no partitions yet.
	if g.state == stateCompletingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

func (g *group) commit(log replica.LogID, offset replica.GroupOffset) *kerr.Error {
	if len(offset.Metadata) > MaxCommitMetadataBytes {
		return kerr.OffsetMetadataTooLarge
	}

	growth := entryBytes + len(offset.Metadata)
	if previous, ok := g.committed[log]; ok {
		growth = len(offset.Metadata) - len(previous.Metadata)
	}
	if !g.coordinator.memory.tryGrow(growth) {
		return kerr.InvalidCommitOffsetSize
	}

	g.committed[log] = offset
	return nil
}
