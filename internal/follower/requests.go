package follower

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/meta"
)

// This file sends the requests other than Fetch: OffsetsForLeaderEpoch, ListOffsets and Metadata.

// Special values of Kafka's protocol.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2

	consumerReplicaID  = -1
	debuggingReplicaID = -2 // ListOffsets gives this replica the log end in place of the high watermark.

	firstMetadataWithTopicIDs = 10 // KIP-516.
)

type (
	requestsByTopic    map[string][]pendingRequest
	repliesByPartition map[meta.TopicPartition]reply
)

// sendOtherRequests sends the pending requests that are not fetches, and hands each partition its reply.
// All partitions that can share a request do so. An error means that a whole request has failed.
func (f *fetcher) sendOtherRequests(ctx context.Context, pending []pendingRequest) error {
	calls := []struct {
		kinds []requestKind
		send  func(context.Context, requestsByTopic) (repliesByPartition, error)
	}{
		{kinds: []requestKind{askEpochEnd}, send: f.sendOffsetsForLeaderEpoch},

		// The replica id belongs to a whole request, so askLogEnd cannot share one with the other kinds.
		{kinds: []requestKind{askLogEnd}, send: f.sendListOffsets},
		{kinds: []requestKind{askLogStart, askHighWatermark, askOffsetForTime}, send: f.sendListOffsets},

		{kinds: []requestKind{askIdentity}, send: f.confirmIdentities},
	}

	for _, call := range calls {
		byTopic := requestsByTopic{}
		for _, r := range pending {
			if slices.Contains(call.kinds, r.kind) {
				byTopic[r.partition.Topic] = append(byTopic[r.partition.Topic], r)
			}
		}
		if len(byTopic) == 0 {
			continue
		}

		replies, err := call.send(ctx, byTopic)
		if err != nil {
			return err
		}

		for _, r := range pending {
			if !slices.Contains(call.kinds, r.kind) {
				continue
			}
			partitionReply, answered := replies[r.partition.TopicPartition]
			if !answered {
				partitionReply.err = errNotAnswered
			}
			r.partition.handleReply(r, partitionReply)
		}
	}
	return nil
}

// sendOffsetsForLeaderEpoch asks where each partition's epoch ends. A broker that cannot be asked is treated
// as one that does not know the epoch, so that the check falls back on the log end.
func (f *fetcher) sendOffsetsForLeaderEpoch(ctx context.Context, byTopic requestsByTopic) (repliesByPartition, error) {
	replies := repliesByPartition{}
	epochUnknown := reply{epoch: unknown, offset: unknown}

	if _, supported := f.maxVersions[kmsg.OffsetForLeaderEpoch]; !supported { // Before Kafka 0.11.
		for _, requests := range byTopic {
			for _, r := range requests {
				replies[r.partition.TopicPartition] = epochUnknown
			}
		}
		return replies, nil
	}

	response, err := newOffsetsForLeaderEpochRequest(byTopic).RequestWith(ctx, f)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			partitionReply := reply{err: kerr.ErrorForCode(p.ErrorCode), epoch: p.LeaderEpoch, offset: p.EndOffset}
			if errors.Is(partitionReply.err, kerr.ClusterAuthorizationFailed) {
				partitionReply = epochUnknown // Before Kafka 2.3 only brokers may ask.
			}
			replies[meta.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = partitionReply
		}
	}
	return replies, nil
}

func newOffsetsForLeaderEpochRequest(byTopic requestsByTopic) *kmsg.OffsetForLeaderEpochRequest {
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = consumerReplicaID
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		topic := kmsg.NewOffsetForLeaderEpochRequestTopic()
		topic.Topic = name
		for _, r := range byTopic[name] {
			p := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
			p.Partition = r.partition.Partition
			p.CurrentLeaderEpoch = r.leader.epoch
			p.LeaderEpoch = r.epoch
			topic.Partitions = append(topic.Partitions, p)
		}
		request.Topics = append(request.Topics, topic)
	}
	return request
}

func (f *fetcher) sendListOffsets(ctx context.Context, byTopic requestsByTopic) (repliesByPartition, error) {
	request, askedByTime := newListOffsetsRequest(byTopic)
	response, err := request.RequestWith(ctx, f)
	if err != nil {
		return nil, err
	}

	replies := repliesByPartition{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			tp := meta.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
			partitionReply := reply{err: kerr.ErrorForCode(p.ErrorCode), offset: p.Offset}

			// Only a lookup by time can rightly find nothing.
			if partitionReply.err == nil && p.Offset < 0 && !askedByTime[tp] {
				partitionReply.err = fmt.Errorf("the broker gave %d as the start or the end of its log", p.Offset)
			}
			replies[tp] = partitionReply
		}
	}
	return replies, nil
}

// newListOffsetsRequest also returns the partitions that the request looks up by time.
func newListOffsetsRequest(byTopic requestsByTopic) (*kmsg.ListOffsetsRequest, map[meta.TopicPartition]bool) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = consumerReplicaID
	askedByTime := map[meta.TopicPartition]bool{}

	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		topic := kmsg.NewListOffsetsRequestTopic()
		topic.Topic = name
		for _, r := range byTopic[name] {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition = r.partition.Partition
			p.CurrentLeaderEpoch = r.leader.epoch
			p.Timestamp = latestTimestamp
			switch r.kind {
			case askLogEnd:
				request.ReplicaID = debuggingReplicaID
			case askLogStart:
				p.Timestamp = earliestTimestamp
			case askOffsetForTime:
				p.Timestamp = r.timestamp
				askedByTime[r.partition.TopicPartition] = true
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		request.Topics = append(request.Topics, topic)
	}
	return request, askedByTime
}

// confirmIdentities asks the leader itself whether the cluster id, the topic id, the leader and its epoch are
// what the manager's metadata gave. A partition for which they are not gets errMetadataStale.
func (f *fetcher) confirmIdentities(ctx context.Context, byTopic requestsByTopic) (repliesByPartition, error) {
	// An older broker has no topic ids to give, and the oldest would create a missing topic that we named.
	// Such a broker is asked about no topics, which confirms the cluster id alone.
	hasTopicIDs := f.maxVersions[kmsg.Metadata] >= firstMetadataWithTopicIDs
	var names []string
	if hasTopicIDs {
		names = slices.Sorted(maps.Keys(byTopic))
	}
	response, err := meta.Request(names...).RequestWith(ctx, f)
	if err != nil {
		return nil, err
	}

	leaders := map[meta.TopicPartition]leader{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			tp := meta.TopicPartition{Topic: meta.Text(topic.Topic), Partition: p.Partition}
			leaders[tp] = leader{broker: p.Leader, epoch: p.LeaderEpoch, topicID: topic.TopicID}
		}
	}
	sameCluster := f.manager.isOurCluster(meta.Text(response.ClusterID))

	replies := repliesByPartition{}
	for _, requests := range byTopic {
		for _, r := range requests {
			tp := r.partition.TopicPartition
			sameLeader := !hasTopicIDs || leaders[tp] == r.leader
			if sameCluster && sameLeader {
				replies[tp] = reply{}
			} else {
				replies[tp] = reply{err: errMetadataStale}
			}
		}
	}
	return replies, nil
}
