package serve

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
)

// Every write is refused with POLICY_VIOLATION. No client retries that error, and Java shows its user the message
// that comes with the error.

const readOnlyMessage = "this broker is a read-only copy made by replicate, so nothing was written: " +
	"write to the source cluster"

var errUnacknowledgedWrite = errors.New("a write with acks=0 was refused")

func (c *connection) warnOfRefusedWrite() {
	c.server.warn("", "a write was refused, because this broker is read-only",
		"client", c.clientAddress, "client_id", c.clientID)
}

func (c *connection) produce(request *kmsg.ProduceRequest, response *kmsg.ProduceResponse) error {
	if request.Acks == 0 {
		return errUnacknowledgedWrite // The client expects no response, so only closing the connection can tell it.
	}

	c.warnOfRefusedWrite()
	message := new(readOnlyMessage)
	for _, topic := range request.Topics {
		topicAnswer := kmsg.ProduceResponseTopic{Topic: topic.Topic}
		for _, written := range topic.Partitions {
			answer := kmsg.NewProduceResponseTopicPartition()
			answer.Partition = written.Partition
			answer.BaseOffset = checkpoint.Unknown
			answer.ErrorCode = kerr.PolicyViolation.Code
			answer.ErrorMessage = message
			topicAnswer.Partitions = append(topicAnswer.Partitions, answer)
		}
		response.Topics = append(response.Topics, topicAnswer)
	}
	return nil
}

// initProducerID gives an idempotent producer an id, although the id is of no use. This response has no room for a
// message, so the producer is let through to Produce, whose refusal says why.
func (c *connection) initProducerID(request *kmsg.InitProducerIDRequest, response *kmsg.InitProducerIDResponse) error {
	if request.TransactionalID != nil {
		c.warnOfRefusedWrite()
		response.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		return nil
	}
	response.ProducerID = 0
	response.ProducerEpoch = 0
	return nil
}

func (c *connection) createTopics(request *kmsg.CreateTopicsRequest, response *kmsg.CreateTopicsResponse) error {
	c.warnOfRefusedWrite()
	message := new(readOnlyMessage)
	for _, topic := range request.Topics {
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic = topic.Topic
		answer.ErrorCode = kerr.PolicyViolation.Code
		answer.ErrorMessage = message
		response.Topics = append(response.Topics, answer)
	}
	return nil
}

func (c *connection) deleteTopics(request *kmsg.DeleteTopicsRequest, response *kmsg.DeleteTopicsResponse) error {
	c.warnOfRefusedWrite()
	message := new(readOnlyMessage)
	for _, name := range distinct(request.TopicNames) {
		response.Topics = append(response.Topics, kmsg.DeleteTopicsResponseTopic{
			Topic:        &name,
			ErrorCode:    kerr.PolicyViolation.Code,
			ErrorMessage: message,
		})
	}
	return nil
}

func (c *connection) deleteRecords(request *kmsg.DeleteRecordsRequest, response *kmsg.DeleteRecordsResponse) error {
	c.warnOfRefusedWrite()
	for _, topic := range request.Topics {
		topicAnswer := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			topicAnswer.Partitions = append(topicAnswer.Partitions, kmsg.DeleteRecordsResponseTopicPartition{
				Partition:    wanted.Partition,
				LowWatermark: checkpoint.Unknown,
				ErrorCode:    kerr.PolicyViolation.Code,
			})
		}
		response.Topics = append(response.Topics, topicAnswer)
	}
	return nil
}
