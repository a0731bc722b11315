//go:build unix

package kafkatest

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// AwaitLeader waits until the brokers agree that broker id leads the partition, and that broker serves it.
func (c *Cluster) AwaitLeader(ctx context.Context, topic string, partition, id int32) error {
	return c.awaitLeaders(ctx, topic, map[int32]int32{partition: id})
}

func (c *Cluster) awaitLeaders(ctx context.Context, topic string, leaderByPartition map[int32]int32) error {
	err := c.awaitMetadata(ctx, func(metadata *kmsg.MetadataResponse) error {
		for partition, wantLeader := range leaderByPartition {
			listed, err := findPartition(metadata, topic, partition)
			if err != nil {
				return err
			}
			if listed.Leader != wantLeader {
				return fmt.Errorf("%s-%d has leader %d, want %d", topic, partition, listed.Leader, wantLeader)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	// Metadata names a leader before that broker has opened the log, so each leader is asked too.
	partitionsByLeader := map[int32][]int32{}
	for partition, leader := range leaderByPartition {
		partitionsByLeader[leader] = append(partitionsByLeader[leader], partition)
	}
	for leader, partitions := range partitionsByLeader {
		err := poll(ctx, func(ctx context.Context) error { return c.broker(leader).checkLeads(ctx, topic, partitions) })
		if err != nil {
			return err
		}
	}
	return nil
}

// checkLeads sends ListOffsets, which only a partition's leader answers without an error.
func (n *node) checkLeads(ctx context.Context, topic string, partitions []int32) error {
	const earliestOffset = -2 // Kafka's special timestamp.
	wanted := kmsg.NewListOffsetsRequestTopic()
	wanted.Topic = topic
	for _, partition := range partitions {
		wantedPartition := kmsg.NewListOffsetsRequestTopicPartition()
		wantedPartition.Partition = partition
		wantedPartition.Timestamp = earliestOffset
		wanted.Partitions = append(wanted.Partitions, wantedPartition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, wanted)

	return n.withConnection(ctx, func(ctx context.Context, broker kmsg.Requestor) error {
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		for _, result := range response.Topics[0].Partitions {
			if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
				return fmt.Errorf("%s-%d: %w", topic, result.Partition, err)
			}
		}
		return nil
	})
}

// AwaitISR waits until the brokers agree that exactly the given brokers, in any order, are in sync.
func (c *Cluster) AwaitISR(ctx context.Context, topic string, partition int32, ids ...int32) error {
	want := slices.Sorted(slices.Values(ids))
	return c.awaitMetadata(ctx, func(metadata *kmsg.MetadataResponse) error {
		listed, err := findPartition(metadata, topic, partition)
		if err != nil {
			return err
		}
		if !slices.Equal(slices.Sorted(slices.Values(listed.ISR)), want) {
			return fmt.Errorf("%s-%d has ISR %v, want %v", topic, partition, listed.ISR, ids)
		}
		return nil
	})
}

// MoveLeader makes broker id the partition's preferred replica, adding it to the replicas if need be, and then
// makes it the leader. It needs Kafka 2.4. On an older release, stop the leader instead.
func (c *Cluster) MoveLeader(ctx context.Context, topic string, partition, id int32) error {
	var replicas []int32
	err := c.awaitMetadata(ctx, func(metadata *kmsg.MetadataResponse) error {
		listed, err := findPartition(metadata, topic, partition)
		replicas = listed.Replicas
		return err
	})
	if err != nil {
		return err
	}

	// The preferred replica is the first in the list.
	otherReplicas := slices.DeleteFunc(replicas, func(replica int32) bool { return replica == id })
	if err := c.Reassign(ctx, topic, partition, append([]int32{id}, otherReplicas...)...); err != nil {
		return err
	}
	if err := c.electPreferredLeader(ctx, topic, partition, id); err != nil {
		return fmt.Errorf("elect broker %d: %w", id, err)
	}
	return c.AwaitLeader(ctx, topic, partition, id)
}

// electPreferredLeader repeats the election until broker id leads. An election fails until the new replica has
// caught up, and picks the old leader until the controller has applied the new order of the replicas.
func (c *Cluster) electPreferredLeader(ctx context.Context, topic string, partition, id int32) error {
	request := kmsg.NewPtrElectLeadersRequest()
	request.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}
	electAndCheck := func(ctx context.Context, controller kmsg.Requestor) error {
		if _, err := request.RequestWith(ctx, controller); err != nil {
			return err
		}
		return c.broker(id).checkLeads(ctx, topic, []int32{partition})
	}
	return poll(ctx, func(ctx context.Context) error { return c.withController(ctx, electAndCheck) })
}

// Reassign starts to move a partition to the given replicas, and does not wait for the move. It needs Kafka 2.4.
func (c *Cluster) Reassign(ctx context.Context, topic string, partition int32, replicas ...int32) error {
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	err := c.withController(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
		response, err := request.RequestWith(ctx, controller)
		if err != nil {
			return err
		}
		if err := responseError(response.ErrorCode, response.ErrorMessage); err != nil {
			return err
		}
		result := response.Topics[0].Partitions[0]
		return responseError(result.ErrorCode, result.ErrorMessage)
	})
	if err != nil {
		return fmt.Errorf("reassign %s-%d to %v: %w", topic, partition, replicas, err)
	}
	return nil
}
