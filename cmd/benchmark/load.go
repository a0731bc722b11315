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

// loaded is a workload as the leader holds it.
type loaded struct {
	workload
	topic string
	id    [16]byte
	ends  []int64 // By partition. Every partition starts at 0.
	bytes int64
}

func (t loaded) offsets() (sum int64) {
	for _, end := range t.ends {
		sum += end
	}
	return sum
}

// load produces whatever the workload's topic still lacks, so a cluster that stays up loads it once.
func (c *cluster) load(ctx context.Context, w workload, scale float64) (t loaded, err error) {
	t = loaded{workload: w, topic: w.name}
	if scale != 1 {
		t.topic = fmt.Sprintf("%s-x%g", w.name, scale)
	}
	started := time.Now()
	if err := c.create(ctx, t.topic, w.partitions); err != nil {
		return t, fmt.Errorf("create %s: %w", t.topic, err)
	}
	if err := await(ctx, 200*time.Millisecond, func() error { return c.describe(ctx, &t) }); err != nil {
		return t, err
	}
	batches := max(int(float64(w.records)*scale)/w.partitions/w.perBatch, min(w.records, 1))
	if slices.Min(t.ends) >= int64(batches*w.perBatch) {
		return t, nil
	}
	const producers = 2
	pool := w.pool()
	group, producing := errgroup.WithContext(ctx)
	for i := range producers {
		group.Go(func() error {
			p, err := c.newProducer(t, pool)
			if err != nil {
				return err
			}
			defer p.client.Close()
			return p.fill(producing, i*w.partitions/producers, (i+1)*w.partitions/producers, batches)
		})
	}
	if err := group.Wait(); err != nil {
		return t, fmt.Errorf("load %s: %w", t.topic, err)
	}
	if err := c.describe(ctx, &t); err != nil {
		return t, err
	}
	log.Printf("loaded %s: %d records, %s, in %s", t.topic, t.offsets(), units.Size(t.bytes), time.Since(started).Round(time.Second))
	return t, nil
}

// create grows the topic in steps, because the controller refuses to make 10,000 partitions at once.
func (c *cluster) create(ctx context.Context, topic string, partitions int) error {
	const step = 2000
	first := kmsg.NewCreateTopicsRequestTopic()
	first.Topic, first.NumPartitions, first.ReplicationFactor = topic, -1, -1
	for p := range int32(min(partitions, step)) {
		first.ReplicaAssignment = append(first.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: []int32{leaderID}})
	}
	client, err := c.client()
	if err != nil {
		return err
	}
	defer client.Close()
	timeout := int32(patience.Milliseconds())
	created, err := (&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{first}, TimeoutMillis: timeout}).RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(created.Topics[0].ErrorCode); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	for have := step; have < partitions; have += step {
		added := slices.Repeat([]kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{leaderID}}}, min(step, partitions-have))
		more := kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: int32(have + len(added)), Assignment: added}
		grown, err := (&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{more}, TimeoutMillis: timeout}).RequestWith(ctx, client)
		if err != nil {
			return err
		}
		// A topic that already has that many answers INVALID_PARTITIONS.
		if err := kerr.ErrorForCode(grown.Topics[0].ErrorCode); err != nil && !errors.Is(err, kerr.InvalidPartitions) {
			return err
		}
	}
	return nil
}

// describe asks the leader for the topic's id, ends and size. It fails until every partition is served.
func (c *cluster) describe(ctx context.Context, t *loaded) error {
	topics, err := c.admin.ListTopics(ctx, t.topic)
	if err != nil {
		return err
	}
	ends, err := c.admin.ListEndOffsets(ctx, t.topic)
	if err = errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("list the offsets of %s: %w", t.topic, err)
	}
	if len(ends[t.topic]) != t.partitions {
		return fmt.Errorf("%s has %d partitions, want %d", t.topic, len(ends[t.topic]), t.partitions)
	}
	dirs, err := c.admin.DescribeBrokerLogDirs(ctx, leaderID, topics.TopicsSet())
	if err != nil {
		return err
	}
	t.id, t.bytes, t.ends = topics[t.topic].ID, dirs.Size(), make([]int64, t.partitions)
	ends.Each(func(end kadm.ListedOffset) { t.ends[end.Partition] = end.Offset })
	return nil
}

// producer sends ready-made batches, which costs far less than building them from records.
type producer struct {
	loaded
	client  *kgo.Client
	pool    [][]byte
	buffers [][]byte
}

func (c *cluster) newProducer(t loaded, pool [][]byte) (*producer, error) {
	client, err := c.client()
	t.ends = slices.Clone(t.ends)
	return &producer{loaded: t, client: client, pool: pool, buffers: make([][]byte, t.partitions)}, err
}

// fill brings a range of partitions up to a number of batches each.
func (p *producer) fill(ctx context.Context, from, to, batches int) error {
	for {
		var short []int
		for partition := from; partition < to; partition++ {
			if p.ends[partition] < int64(batches*p.perBatch) {
				short = append(short, partition)
			}
		}
		if len(short) == 0 {
			return nil
		}
		if _, err := p.produce(ctx, short); err != nil {
			return err
		}
	}
}

// produce appends one batch to each of the partitions, which is all that a request may carry.
func (p *producer) produce(ctx context.Context, partitions []int) (bytes int64, err error) {
	topic := kmsg.ProduceRequestTopic{Topic: p.topic, TopicID: p.id}
	for _, partition := range partitions {
		n := int(p.ends[partition]) / p.perBatch
		// Each partition walks the pool from a place of its own.
		next := p.pool[(partition*len(p.pool)/p.partitions+n)%len(p.pool)]
		p.buffers[partition] = stamp(p.buffers[partition], next, timestampOf(n))
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(partition), Records: p.buffers[partition]})
		bytes += int64(len(next))
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{topic}}
	response, err := request.RequestWith(ctx, p.client.SeedBrokers()[0])
	if err != nil {
		return 0, err
	}
	for _, answer := range response.Topics[0].Partitions {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return 0, fmt.Errorf("produce to %s-%d: %w", p.topic, answer.Partition, err)
		}
		p.ends[answer.Partition] = answer.BaseOffset + int64(p.perBatch)
	}
	return bytes, nil
}
