//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A producer sends ready-made batches, which costs far less than building them from records.
type producer struct {
	topic   loadedTopic
	client  *kgo.Client
	pool    [][]byte // The batches to send. Producers share the pool, and never change it.
	logEnds []int64  // By partition, as of this producer's last acknowledgement.
	buffers [][]byte // By partition, for the copy of a batch that is being sent.
}

// newProducer returns a producer whose client the caller must close.
func (c *cluster) newProducer(topic loadedTopic, pool [][]byte) (*producer, error) {
	client, err := c.newClient()
	if err != nil {
		return nil, err
	}
	return &producer{
		topic:   topic,
		client:  client,
		pool:    pool,
		logEnds: slices.Clone(topic.logEnds),
		buffers: make([][]byte, topic.partitions),
	}, nil
}

// fill brings the partitions from firstPartition up to but excluding endPartition to a log end.
func (p *producer) fill(ctx context.Context, firstPartition, endPartition int, wantLogEnd int64) error {
	for {
		var unfilled []int
		for partition := firstPartition; partition < endPartition; partition++ {
			if p.logEnds[partition] < wantLogEnd {
				unfilled = append(unfilled, partition)
			}
		}
		if len(unfilled) == 0 {
			return nil
		}
		if _, err := p.produce(ctx, unfilled); err != nil {
			return err
		}
	}
}

// produce appends one batch to each of the partitions, which is all that one request may carry.
func (p *producer) produce(ctx context.Context, partitions []int) (producedBytes int64, err error) {
	topicData := kmsg.ProduceRequestTopic{Topic: p.topic.topicName, TopicID: p.topic.topicID}
	for _, partition := range partitions {
		batch := p.nextBatch(partition)
		topicData.Partitions = append(topicData.Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: int32(partition), Records: batch})
		producedBytes += int64(len(batch))
	}

	const allReplicas = -1
	request := &kmsg.ProduceRequest{
		Acks:          allReplicas,
		TimeoutMillis: int32(waitLimit.Milliseconds()),
		Topics:        []kmsg.ProduceRequestTopic{topicData},
	}
	response, err := request.RequestWith(ctx, p.client.SeedBrokers()[0])
	if err != nil {
		return 0, err
	}
	for _, result := range response.Topics[0].Partitions {
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			return 0, fmt.Errorf("produce to %s-%d: %w", p.topic.topicName, result.Partition, err)
		}
		p.logEnds[result.Partition] = result.BaseOffset + int64(p.topic.recordsPerBatch)
	}
	return producedBytes, nil
}

// nextBatch returns the batch that belongs at a partition's log end. It is valid until the next call for that
// partition.
func (p *producer) nextBatch(partition int) []byte {
	batchNumber := int(p.logEnds[partition]) / p.topic.recordsPerBatch

	// Each partition walks the pool from a place of its own.
	startInPool := partition * len(p.pool) / p.topic.partitions
	batch := p.pool[(startInPool+batchNumber)%len(p.pool)]

	p.buffers[partition] = withTimestamp(p.buffers[partition], batch, timestampOf(batchNumber))
	return p.buffers[partition]
}
