package serve

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/meta"
)

// internalTopicPrefix begins the names of Kafka's own topics, such as __consumer_offsets.
const internalTopicPrefix = "__"

// metadata describes a cluster of one broker, with the source's cluster id. It never creates a topic.
func (c *connection) metadata(snap *snapshot, request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) error {
	response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: brokerID, Host: c.advertised.host, Port: c.advertised.port}}
	response.ControllerID = brokerID
	if snap.catalog.clusterID != "" {
		response.ClusterID = &snap.catalog.clusterID
	}

	// A null list asks for all topics. Version 0 has no null, and uses the empty list for that.
	wantsAllTopics := request.Topics == nil || (request.Version == 0 && len(request.Topics) == 0)
	if wantsAllTopics {
		for _, t := range snap.catalog.topics {
			response.Topics = append(response.Topics, topicMetadata(snap, t))
		}
		return nil
	}

	seenNames := set[string]{}
	seenIDs := set[checkpoint.TopicID]{}
	for _, wanted := range request.Topics {
		name := orEmpty(wanted.Topic)
		id := checkpoint.TopicID(wanted.TopicID)
		askedByID := name == "" && !id.IsZero()

		var found *topic
		var refusalIfMissing *kerr.Error
		switch {
		case askedByID && seenIDs.add(id):
			found = snap.catalog.topicsByID[id]
			refusalIfMissing = kerr.UnknownTopicID
		case !askedByID && seenNames.add(name):
			found = snap.catalog.topicsByName[name]
			refusalIfMissing = kerr.UnknownTopicOrPartition
		default:
			continue
		}

		if found != nil {
			response.Topics = append(response.Topics, topicMetadata(snap, found))
			continue
		}
		missing := kmsg.NewMetadataResponseTopic()
		missing.Topic = &name
		missing.TopicID = wanted.TopicID
		missing.ErrorCode = refusalIfMissing.Code
		response.Topics = append(response.Topics, missing)
	}
	return nil
}

func topicMetadata(snap *snapshot, t *topic) kmsg.MetadataResponseTopic {
	name := t.name()
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic = &name
	answer.TopicID = t.id
	answer.IsInternal = strings.HasPrefix(name, internalTopicPrefix)

	replicas := []int32{brokerID}
	for number := range snap.partitionCount(t) {
		// No partition below the count is refused.
		p, _ := snap.listedPartition(meta.TopicPartition{Topic: name, Partition: number})
		answer.Partitions = append(answer.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition:   number,
			Leader:      brokerID,
			LeaderEpoch: p.leaderEpoch,
			Replicas:    replicas,
			ISR:         replicas,
		})
	}
	return answer
}
