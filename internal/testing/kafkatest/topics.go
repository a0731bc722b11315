//go:build unix

package kafkatest

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopic creates a topic with one replica of each partition, and waits until every leader serves. The
// partitions go to the brokers in turn, starting with broker 1.
func (c *Cluster) CreateTopic(ctx context.Context, name string, partitions int, configs map[string]string) error {
	replicas := make([][]int32, partitions)
	for partition := range replicas {
		replicas[partition] = []int32{int32(partition%c.options.Brokers) + 1}
	}
	return c.CreateAssignedTopic(ctx, name, replicas, configs)
}

// CreateAssignedTopic creates a topic whose partition p lives on the brokers replicas[p], and is led by the first
// of those. It waits until every leader serves.
func (c *Cluster) CreateAssignedTopic(
	ctx context.Context, name string, replicas [][]int32, configs map[string]string,
) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic = name
	topic.NumPartitions = -1 // With an explicit assignment, both counts must be -1.
	topic.ReplicationFactor = -1
	leaderByPartition := map[int32]int32{}
	for partition, ids := range replicas {
		assignment := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(partition), Replicas: ids}
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, assignment)
		leaderByPartition[int32(partition)] = ids[0]
	}
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}

	request := kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}}
	if err := c.sendCreateTopics(ctx, request); err != nil {
		return fmt.Errorf("create topic %s: %w", name, err)
	}
	return c.awaitLeaders(ctx, name, leaderByPartition)
}

// sendCreateTopics takes a request for one topic.
func (c *Cluster) sendCreateTopics(ctx context.Context, request kmsg.CreateTopicsRequest) error {
	request.TimeoutMillis = int32(brokerTimeout.Milliseconds())
	return c.withController(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
		response, err := request.RequestWith(ctx, controller)
		if err != nil {
			return err
		}
		return responseError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage)
	})
}

// DeleteTopic deletes a topic, and waits until its name can be used again.
func (c *Cluster) DeleteTopic(ctx context.Context, name string) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{name}                              // For versions before 6.
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}} // For the later ones.
	request.TimeoutMillis = int32(brokerTimeout.Milliseconds())
	err := c.withController(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
		response, err := request.RequestWith(ctx, controller)
		if err != nil {
			return err
		}
		return responseError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage)
	})
	if err != nil {
		return fmt.Errorf("delete topic %s: %w", name, err)
	}

	// With ZooKeeper, the name stays taken for a while after the metadata has dropped the topic.
	dryRun := kmsg.CreateTopicsRequest{
		Topics:       []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 1}},
		ValidateOnly: true,
	}
	if err := poll(ctx, func(ctx context.Context) error { return c.sendCreateTopics(ctx, dryRun) }); err != nil {
		return fmt.Errorf("delete topic %s: %w", name, err)
	}

	return c.awaitMetadata(ctx, func(metadata *kmsg.MetadataResponse) error {
		if _, err := findPartition(metadata, name, 0); err == nil {
			return fmt.Errorf("topic %s still exists", name)
		}
		return nil
	})
}
