package serve

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// No client retries a policy violation, and Java shows the message that comes with it.
var (
	readOnlyCode    = kerr.PolicyViolation.Code
	readOnlyMessage = "this broker is a read-only copy (replicate serve): write to the source cluster"
)

func (c *connection) refuse() {
	c.warn("", "a write was refused", "client", c.peer, "client_id", c.clientID)
}

func (c *connection) produce(request *kmsg.ProduceRequest, response *kmsg.ProduceResponse) error {
	if request.Acks == 0 {
		return errors.New("a write with acks=0 was refused") // No reply is due, so only closing tells the client.
	}
	c.refuse()
	for _, topic := range request.Topics {
		out := kmsg.ProduceResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			refused := kmsg.NewProduceResponseTopicPartition()
			refused.Partition, refused.BaseOffset, refused.ErrorCode, refused.ErrorMessage = p.Partition, -1, readOnlyCode, &readOnlyMessage
			out.Partitions = append(out.Partitions, refused)
		}
		response.Topics = append(response.Topics, out)
	}
	return nil
}

// initProducerID lets an idempotent producer get as far as Produce, whose refusal says why.
func (c *connection) initProducerID(request *kmsg.InitProducerIDRequest, response *kmsg.InitProducerIDResponse) error {
	if request.TransactionalID != nil {
		c.refuse()
		response.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		return nil
	}
	response.ProducerID, response.ProducerEpoch = 0, 0
	return nil
}

func (c *connection) createTopics(request *kmsg.CreateTopicsRequest, response *kmsg.CreateTopicsResponse) error {
	c.refuse()
	for _, topic := range request.Topics {
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.ErrorCode, out.ErrorMessage = topic.Topic, readOnlyCode, &readOnlyMessage
		response.Topics = append(response.Topics, out)
	}
	return nil
}

func (c *connection) deleteTopics(request *kmsg.DeleteTopicsRequest, response *kmsg.DeleteTopicsResponse) error {
	c.refuse()
	seen := set[string]{}
	for _, name := range request.TopicNames {
		if seen.add(name) {
			response.Topics = append(response.Topics, kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: readOnlyCode, ErrorMessage: &readOnlyMessage})
		}
	}
	return nil
}

func (c *connection) deleteRecords(request *kmsg.DeleteRecordsRequest, response *kmsg.DeleteRecordsResponse) error {
	c.refuse()
	for _, topic := range request.Topics {
		out := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: readOnlyCode})
		}
		response.Topics = append(response.Topics, out)
	}
	return nil
}
