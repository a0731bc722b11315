//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/internal/ui/units"
)

// A loadedTopic is a workload as the leader holds it.
type loadedTopic struct {
	workload
	topicName string // The workload's name, followed by the scale unless that is 1.
	topicID   [16]byte
	logEnds   []int64 // By partition. Every partition starts at offset 0.
	bytes     int64   // The size of all the leader's segments.
}

func (t loadedTopic) recordCount() int64 {
	var count int64
	for _, logEnd := range t.logEnds {
		count += logEnd
	}
	return count
}

// partitionDirPattern matches the directories of the topic's partitions in a broker's log directory.
func (t loadedTopic) partitionDirPattern() string { return t.topicName + "-[0-9]*" }

func (t loadedTopic) allPartitions() kadm.TopicsSet {
	var set kadm.TopicsSet
	for partition := range int32(t.partitions) {
		set.Add(t.topicName, partition)
	}
	return set
}

// load produces whatever the workload's topic still lacks, so a cluster that stays up loads each workload once.
func (c *cluster) load(ctx context.Context, w workload, scale float64) (loadedTopic, error) {
	started := time.Now()
	topic := loadedTopic{workload: w, topicName: w.name}
	if scale != 1 {
		topic.topicName = fmt.Sprintf("%s-x%g", w.name, scale)
	}
	if err := c.createTopic(ctx, topic.topicName, w.partitions); err != nil {
		return loadedTopic{}, fmt.Errorf("create %s: %w", topic.topicName, err)
	}
	if err := poll(ctx, 200*time.Millisecond, func() error { return c.describe(ctx, &topic) }); err != nil {
		return loadedTopic{}, err
	}

	batchesPerPartition := int(float64(w.records)*scale) / w.partitions / w.recordsPerBatch
	if w.records > 0 {
		batchesPerPartition = max(batchesPerPartition, 1)
	}
	wantLogEnd := int64(batchesPerPartition * w.recordsPerBatch)
	if slices.Min(topic.logEnds) >= wantLogEnd {
		return topic, nil
	}

	if err := c.fill(ctx, topic, wantLogEnd); err != nil {
		return loadedTopic{}, fmt.Errorf("load %s: %w", topic.topicName, err)
	}
	if err := c.describe(ctx, &topic); err != nil {
		return loadedTopic{}, err
	}
	log.Printf("loaded %s: %d records, %s, in %s",
		topic.topicName, topic.recordCount(), units.Size(topic.bytes), time.Since(started).Round(time.Second))
	return topic, nil
}

// fill brings every partition up to a log end. Each producer takes a range of the partitions.
func (c *cluster) fill(ctx context.Context, topic loadedTopic, wantLogEnd int64) error {
	const producers = 2
	pool := topic.batchPool()
	group, ctx := errgroup.WithContext(ctx)
	for i := range producers {
		group.Go(func() error {
			producer, err := c.newProducer(topic, pool)
			if err != nil {
				return err
			}
			defer producer.client.Close()
			firstPartition := i * topic.partitions / producers
			endPartition := (i + 1) * topic.partitions / producers
			return producer.fill(ctx, firstPartition, endPartition, wantLogEnd)
		})
	}
	return group.Wait()
}

// createTopic makes a topic whose partitions are all on the leader, unless the topic exists. It grows the topic in
// steps, because the controller refuses to make 10,000 partitions at once.
func (c *cluster) createTopic(ctx context.Context, name string, partitions int) error {
	const partitionsPerStep = 2000
	client, err := c.newClient()
	if err != nil {
		return err
	}
	defer client.Close()

	if err := requestTopic(ctx, client, name, min(partitions, partitionsPerStep)); err != nil {
		return err
	}
	for have := partitionsPerStep; have < partitions; have += partitionsPerStep {
		if err := requestPartitions(ctx, client, name, have, min(have+partitionsPerStep, partitions)); err != nil {
			return err
		}
	}
	return nil
}

func requestTopic(ctx context.Context, client *kgo.Client, name string, partitions int) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic = name
	topic.NumPartitions = -1 // With an explicit assignment, both counts must be -1.
	topic.ReplicationFactor = -1
	for partition := range int32(partitions) {
		assignment := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: []int32{leaderID}}
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, assignment)
	}

	request := &kmsg.CreateTopicsRequest{
		Topics:        []kmsg.CreateTopicsRequestTopic{topic},
		TimeoutMillis: int32(waitLimit.Milliseconds()),
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

// requestPartitions grows a topic from one number of partitions to another.
func requestPartitions(ctx context.Context, client *kgo.Client, name string, have, want int) error {
	onLeader := []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{leaderID}}}
	request := &kmsg.CreatePartitionsRequest{
		Topics: []kmsg.CreatePartitionsRequestTopic{
			{Topic: name, Count: int32(want), Assignment: slices.Repeat(onLeader, want-have)},
		},
		TimeoutMillis: int32(waitLimit.Milliseconds()),
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	if errors.Is(err, kerr.InvalidPartitions) {
		return nil // The topic already has that many.
	}
	return err
}

// describe fills in the topic's id, log ends and size. It fails until the leader serves every partition.
func (c *cluster) describe(ctx context.Context, topic *loadedTopic) error {
	name := topic.topicName
	details, err := c.admin.ListTopics(ctx, name)
	if err != nil {
		return err
	}
	logEnds, err := c.admin.ListEndOffsets(ctx, name)
	if err := errors.Join(err, logEnds.Error()); err != nil {
		return fmt.Errorf("list the offsets of %s: %w", name, err)
	}
	if len(logEnds[name]) != topic.partitions {
		return fmt.Errorf("%s has %d partitions, want %d", name, len(logEnds[name]), topic.partitions)
	}
	logDirs, err := c.admin.DescribeBrokerLogDirs(ctx, leaderID, details.TopicsSet())
	if err != nil {
		return err
	}

	topic.topicID = details[name].ID
	topic.bytes = logDirs.Size()
	topic.logEnds = make([]int64, topic.partitions)
	logEnds.Each(func(listed kadm.ListedOffset) { topic.logEnds[listed.Partition] = listed.Offset })
	return nil
}
