//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopic creates a topic with one replica of each partition, spread over
// the brokers from 1 on, and waits until every leader serves.
func (c *Cluster) CreateTopic(ctx context.Context, name string, partitions int, configs map[string]string) error {
	replicas := make([][]int32, partitions)
	for p := range replicas {
		replicas[p] = []int32{int32(p%c.options.Brokers) + 1}
	}
	return c.CreateAssignedTopic(ctx, name, replicas, configs)
}

// CreateAssignedTopic creates a topic whose partition p lives on the brokers
// replicas[p], led by the first, and waits until every leader serves.
func (c *Cluster) CreateAssignedTopic(ctx context.Context, name string, replicas [][]int32, configs map[string]string) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, -1, -1
	leaders := map[int32]int32{}
	for p, ids := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(p), Replicas: ids})
		leaders[int32(p)] = ids[0]
	}
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	if err := c.create(ctx, kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}}); err != nil {
		return fmt.Errorf("create topic %s: %w", name, err)
	}
	return c.awaitLeaders(ctx, name, leaders)
}

func (c *Cluster) create(ctx context.Context, req kmsg.CreateTopicsRequest) error {
	req.TimeoutMillis = int32(requestTimeout.Milliseconds())
	return c.administer(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
		resp, err := req.RequestWith(ctx, controller)
		if err != nil {
			return err
		}
		return refusal(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage)
	})
}

// DeleteTopic deletes a topic and waits until its name can be used again.
func (c *Cluster) DeleteTopic(ctx context.Context, name string) error {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames, req.Topics = []string{name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	req.TimeoutMillis = int32(requestTimeout.Milliseconds())
	err := c.administer(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
		resp, err := req.RequestWith(ctx, controller)
		if err != nil {
			return err
		}
		return refusal(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage)
	})
	if err != nil {
		return fmt.Errorf("delete topic %s: %w", name, err)
	}
	// With ZooKeeper, the name stays taken for a while after metadata has dropped it.
	dryRun := kmsg.CreateTopicsRequest{
		Topics:       []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 1}},
		ValidateOnly: true,
	}
	if err := poll(ctx, func(ctx context.Context) error { return c.create(ctx, dryRun) }); err != nil {
		return fmt.Errorf("delete topic %s: %w", name, err)
	}
	return c.awaitMetadata(ctx, func(resp *kmsg.MetadataResponse) error {
		if _, err := findPartition(resp, name, 0); err == nil {
			return fmt.Errorf("topic %s still exists", name)
		}
		return nil
	})
}

// AwaitLeader waits until the brokers agree that id leads the partition, and it serves.
func (c *Cluster) AwaitLeader(ctx context.Context, topic string, partition, id int32) error {
	return c.awaitLeaders(ctx, topic, map[int32]int32{partition: id})
}

func (c *Cluster) awaitLeaders(ctx context.Context, topic string, leaders map[int32]int32) error {
	err := c.awaitMetadata(ctx, func(resp *kmsg.MetadataResponse) error {
		for partition, want := range leaders {
			p, err := findPartition(resp, topic, partition)
			if err != nil {
				return err
			}
			if p.Leader != want {
				return fmt.Errorf("%s-%d has leader %d, want %d", topic, partition, p.Leader, want)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	led := map[int32][]int32{}
	for partition, id := range leaders {
		led[id] = append(led[id], partition)
	}
	// Metadata names a leader before that broker has opened the log.
	for id, partitions := range led {
		if err := poll(ctx, func(ctx context.Context) error { return c.broker(id).checkLeads(ctx, topic, partitions) }); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) checkLeads(ctx context.Context, topic string, partitions []int32) error {
	asked := kmsg.NewListOffsetsRequestTopic()
	asked.Topic = topic
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, -2 // The earliest offset.
		asked.Partitions = append(asked.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = append(req.Topics, asked)
	return n.ask(ctx, func(ctx context.Context, broker kmsg.Requestor) error {
		resp, err := req.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		for _, p := range resp.Topics[0].Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("%s-%d: %w", topic, p.Partition, err)
			}
		}
		return nil
	})
}

// AwaitISR waits until the brokers agree that exactly ids, in any order, are in sync.
func (c *Cluster) AwaitISR(ctx context.Context, topic string, partition int32, ids ...int32) error {
	want := slices.Sorted(slices.Values(ids))
	return c.awaitMetadata(ctx, func(resp *kmsg.MetadataResponse) error {
		p, err := findPartition(resp, topic, partition)
		if err == nil && !slices.Equal(slices.Sorted(slices.Values(p.ISR)), want) {
			return fmt.Errorf("%s-%d has ISR %v, want %v", topic, partition, p.ISR, ids)
		}
		return err
	})
}

// MoveLeader makes id the partition's preferred replica, adding it to the
// replicas if need be, and then its leader. It needs Kafka 2.4; on an older
// release, stop the leader instead.
func (c *Cluster) MoveLeader(ctx context.Context, topic string, partition, id int32) error {
	var replicas []int32
	err := c.awaitMetadata(ctx, func(resp *kmsg.MetadataResponse) error {
		p, err := findPartition(resp, topic, partition)
		replicas = append([]int32{id}, slices.DeleteFunc(p.Replicas, func(r int32) bool { return r == id })...)
		return err
	})
	if err != nil {
		return err
	}
	if err := c.Reassign(ctx, topic, partition, replicas...); err != nil {
		return err
	}

	req := kmsg.NewPtrElectLeadersRequest()
	req.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}
	// The election fails until the new replica has caught up, and it picks the
	// old leader until the controller has applied the new order.
	err = poll(ctx, func(ctx context.Context) error {
		return c.administer(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
			if _, err := req.RequestWith(ctx, controller); err != nil {
				return err
			}
			return c.broker(id).checkLeads(ctx, topic, []int32{partition})
		})
	})
	if err != nil {
		return fmt.Errorf("elect broker %d: %w", id, err)
	}
	return c.AwaitLeader(ctx, topic, partition, id)
}

// Reassign starts to move a partition to the given replicas. It needs Kafka 2.4.
func (c *Cluster) Reassign(ctx context.Context, topic string, partition int32, replicas ...int32) error {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	err := c.administer(ctx, func(ctx context.Context, controller kmsg.Requestor) error {
		resp, err := req.RequestWith(ctx, controller)
		if err != nil {
			return err
		}
		if err := refusal(resp.ErrorCode, resp.ErrorMessage); err != nil {
			return err
		}
		p := resp.Topics[0].Partitions[0]
		return refusal(p.ErrorCode, p.ErrorMessage)
	})
	if err != nil {
		return fmt.Errorf("reassign %s-%d to %v: %w", topic, partition, replicas, err)
	}
	return nil
}

func findPartition(resp *kmsg.MetadataResponse, topic string, partition int32) (kmsg.MetadataResponseTopicPartition, error) {
	for _, t := range resp.Topics {
		if t.Topic == nil || *t.Topic != topic {
			continue
		}
		for _, p := range t.Partitions {
			if p.Partition == partition {
				return p, nil
			}
		}
	}
	return kmsg.MetadataResponseTopicPartition{}, fmt.Errorf("there is no partition %s-%d", topic, partition)
}

func refusal(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return errors.Join(err, errors.New(*message))
	}
	return err
}
