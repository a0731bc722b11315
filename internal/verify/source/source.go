// Package source reads single logs from their leaders, to compare them with a store or to repair one.
package source

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// Cluster is a connection to the cluster that a store mirrors.
type Cluster struct {
	client    *kgo.Client
	clusterID string
	canName   bool // The brokers can be asked about a topic without creating it.
	leaders   map[topicPartition]leader
}

type topicPartition struct {
	topic     string
	partition int32
}

type leader struct {
	broker, epoch int32
	topicID       checkpoint.TopicID
	err           error
}

// Connect reads the cluster's metadata, and refuses a cluster with another id.
func Connect(ctx context.Context, options []kgo.Opt, clusterID string) (*Cluster, error) {
	// Fetching by name works on every broker. The topic's id is checked against the metadata.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	client, err := kgo.NewClient(append(slices.Clone(options), kgo.MaxVersions(versions), kgo.BrokerMaxReadBytes(1<<30),
		kgo.RequestTimeoutOverhead(30*time.Second), kgo.DisableClientMetrics())...)
	if err != nil {
		return nil, err
	}
	c := &Cluster{client: client, clusterID: clusterID}
	if err := c.refresh(ctx); err != nil {
		client.Close()
		return nil, err
	}
	return c, nil
}

// Close closes the connections.
func (c *Cluster) Close() { c.client.Close() }

// refresh lists every topic, because naming one makes an old broker create it.
func (c *Cluster) refresh(ctx context.Context) error {
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	if id := response.ClusterID; id != nil && *id != "" && c.clusterID != "" && *id != c.clusterID {
		return &replica.ClusterMismatchError{Stored: c.clusterID, Found: *id}
	}
	c.leaders, c.canName = map[topicPartition]leader{}, response.Version >= 4
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			l := leader{broker: p.Leader, epoch: p.LeaderEpoch, topicID: topic.TopicID}
			if p.Leader < 0 {
				l.err = kerr.LeaderNotAvailable
			}
			if topic.Topic != nil {
				c.leaders[topicPartition{*topic.Topic, p.Partition}] = l
			}
		}
	}
	return nil
}

var (
	errAbsent    = errors.New("the source has no such partition")
	errRecreated = errors.New("the topic has been created anew at the source")
)

// whyAbsent tells a topic that is gone from one that we may not see, which a listing leaves out too.
func (c *Cluster) whyAbsent(ctx context.Context, topic string) error {
	if !c.canName {
		return errAbsent
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	if len(response.Topics) > 0 && response.Topics[0].ErrorCode == kerr.TopicAuthorizationFailed.Code {
		return fmt.Errorf("not allowed to Describe topic %q: give this principal the Read and Describe ACLs on it", topic)
	}
	return errAbsent
}

// ask sends a request to the log's leader, and follows it if it moves.
func (c *Cluster) ask(ctx context.Context, log checkpoint.Identity, send func(kmsg.Requestor, leader) error) error {
	const tries = 40
	for try := 1; ; try++ {
		l, ok := c.leaders[topicPartition{log.Topic, log.Partition}]
		switch {
		case !ok:
			return c.whyAbsent(ctx, log.Topic)
		case log.ClusterID != "" && log.ClusterID != c.clusterID, !log.TopicID.IsZero() && !l.topicID.IsZero() && l.topicID != log.TopicID:
			return errRecreated
		case l.err == nil:
			l.err = send(c.client.Broker(int(l.broker)), l)
		}
		_, fromBroker := errors.AsType[*kerr.Error](l.err)
		if l.err == nil || try == tries || fromBroker && !kerr.IsRetriable(l.err) && !errors.Is(l.err, kerr.FencedLeaderEpoch) {
			return l.err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
		if err := c.refresh(ctx); err != nil {
			return err
		}
	}
}

var errNotAnswered = errors.New("the broker left the partition out of its reply")

// bounds returns the leader's log start and log end.
func (c *Cluster) bounds(ctx context.Context, log checkpoint.Identity) (start, end int64, err error) {
	const latest, earliest, consumer, debugging = -1, -2, -1, -2
	if end, err = c.listOffset(ctx, log, latest, debugging); err != nil {
		return 0, 0, err
	}
	start, err = c.listOffset(ctx, log, earliest, consumer)
	return start, end, err
}

func (c *Cluster) listOffset(ctx context.Context, log checkpoint.Identity, timestamp int64, replica int32) (offset int64, err error) {
	err = c.ask(ctx, log, func(broker kmsg.Requestor, l leader) error {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.Timestamp = log.Partition, l.epoch, timestamp
		request := kmsg.NewPtrListOffsetsRequest()
		request.ReplicaID = replica
		request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: log.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
			return errNotAnswered
		}
		offset = response.Topics[0].Partitions[0].Offset
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	})
	return offset, err
}

func (c *Cluster) fetch(ctx context.Context, log checkpoint.Identity, offset int64, maxBytes int32) (records []byte, err error) {
	err = c.ask(ctx, log, func(broker kmsg.Requestor, l leader) error {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = log.Partition, l.epoch, offset, maxBytes
		request := kmsg.NewPtrFetchRequest()
		request.ReplicaID, request.MinBytes, request.MaxWaitMillis = -1, 1, 500
		request.Topics = []kmsg.FetchRequestTopic{{Topic: log.Topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
			return errNotAnswered // As when it is throttled.
		}
		answer := response.Topics[0].Partitions[0]
		if records = answer.RecordBatches; answer.ErrorCode == 0 && len(records) == 0 {
			return errNothingSent
		}
		return kerr.ErrorForCode(answer.ErrorCode)
	})
	return records, err
}

var errNothingSent = errors.New("the leader sends nothing, though its log goes on: its high watermark may be stuck")

// batches yields the leader's checked batches that reach into a range within its bounds.
// If retention overtakes the read, it goes on from the new start.
func (c *Cluster) batches(ctx context.Context, log checkpoint.Identity, from, to int64) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for size := int32(256 << 10); from < to; size = min(4*size, 16<<20) {
			records, err := c.fetch(ctx, log, from, size)
			if errors.Is(err, kerr.OffsetOutOfRange) {
				if start, _, boundsErr := c.bounds(ctx, log); boundsErr == nil && start > from {
					from = start
					continue
				}
			}
			before := from
			for b := range batch.All(records) {
				if base, known := b.BaseOffset(); from >= to || known && base >= to {
					return
				}
				if err = b.Check(); err != nil {
					break
				}
				if from = max(from, b.End()); !yield(b, nil) {
					return
				}
			}
			if err == nil && from == before {
				err = batch.ErrCorrupt
			}
			if err != nil {
				yield(nil, fmt.Errorf("fetching %s at offset %d: %w", log, from, err))
				return
			}
		}
	}
}
