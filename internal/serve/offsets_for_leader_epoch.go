package serve

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/meta"
)

// offsetsForLeaderEpoch says where an epoch ends. Consumers and mirrors ask after every change of the leader epoch,
// to learn whether records that they have read were truncated (KIP-320).
func (c *connection) offsetsForLeaderEpoch(
	snap *snapshot, request *kmsg.OffsetForLeaderEpochRequest, response *kmsg.OffsetForLeaderEpochResponse,
) error {
	for _, topic := range request.Topics {
		topicAnswer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			name := meta.TopicPartition{Topic: topic.Topic, Partition: wanted.Partition}
			p, refusal := c.server.readablePartition(snap, name, wanted.CurrentLeaderEpoch)

			answer := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			answer.Partition = wanted.Partition
			answer.ErrorCode = errorCode(refusal)
			if refusal == nil {
				answer.LeaderEpoch, answer.EndOffset = p.endOfEpoch(wanted.LeaderEpoch)
			}
			topicAnswer.Partitions = append(topicAnswer.Partitions, answer)
		}
		response.Topics = append(response.Topics, topicAnswer)
	}
	return nil
}
