package follower

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	latestOffset     = -1
	earliestOffset   = -2
	consumerReplica  = -1
	debuggingReplica = -2 // ListOffsets tells it the log end in place of the high watermark.

	firstMetadataWithIDs = 10
)

var (
	errNotAnswered   = errors.New("the broker left the partition out of its reply")
	errMetadataStale = errors.New("the leader's metadata differs from ours")
)

// ask sends the requests other than Fetch.
func (f *fetcher) ask(ctx context.Context, errands []errand) error {
	for _, kind := range []struct {
		questions []question
		send      func(context.Context, map[string][]errand) (map[topicPartition]answer, error)
	}{
		{[]question{askEpochEnd}, f.epochEnds},
		{[]question{askLogEnd}, f.offsets},
		{[]question{askLogStart, askWatermark, askTime}, f.offsets},
		{[]question{askIdentity}, f.identities},
	} {
		byTopic := map[string][]errand{}
		for _, e := range errands {
			if slices.Contains(kind.questions, e.question) {
				byTopic[e.topic] = append(byTopic[e.topic], e)
			}
		}
		if len(byTopic) == 0 {
			continue
		}
		answers, err := kind.send(ctx, byTopic)
		if err != nil {
			return err
		}
		for _, e := range errands {
			if !slices.Contains(kind.questions, e.question) {
				continue
			}
			a, ok := answers[e.topicPartition]
			if !ok {
				a.err = errNotAnswered
			}
			e.deliver(a, bounds{})
		}
	}
	return nil
}

func (f *fetcher) epochEnds(ctx context.Context, byTopic map[string][]errand) (map[topicPartition]answer, error) {
	answers := map[topicPartition]answer{}
	undefined := answer{epoch: unknown, offset: unknown}
	_, supported := f.versions[kmsg.OffsetForLeaderEpoch]
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = consumerReplica
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		topic := kmsg.NewOffsetForLeaderEpochRequestTopic()
		topic.Topic = name
		for _, e := range byTopic[name] {
			p := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
			p.Partition, p.CurrentLeaderEpoch, p.LeaderEpoch = e.partition.partition, e.leader.epoch, e.epoch
			if topic.Partitions = append(topic.Partitions, p); !supported {
				answers[e.topicPartition] = undefined
			}
		}
		request.Topics = append(request.Topics, topic)
	}
	if !supported {
		return answers, nil
	}
	response, err := request.RequestWith(ctx, f)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			a := answer{err: kerr.ErrorForCode(p.ErrorCode), epoch: p.LeaderEpoch, offset: p.EndOffset}
			if errors.Is(a.err, kerr.ClusterAuthorizationFailed) {
				a = undefined // Before Kafka 2.3 only brokers may ask.
			}
			answers[topicPartition{topic.Topic, p.Partition}] = a
		}
	}
	return answers, nil
}

func (f *fetcher) offsets(ctx context.Context, byTopic map[string][]errand) (map[topicPartition]answer, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = consumerReplica
	byTime := map[topicPartition]bool{}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		topic := kmsg.NewListOffsetsRequestTopic()
		topic.Topic = name
		for _, e := range byTopic[name] {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.CurrentLeaderEpoch, p.Timestamp = e.partition.partition, e.leader.epoch, latestOffset
			switch e.question {
			case askLogEnd:
				request.ReplicaID = debuggingReplica
			case askLogStart:
				p.Timestamp = earliestOffset
			case askTime:
				p.Timestamp, byTime[e.topicPartition] = e.offset, true
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(ctx, f)
	if err != nil {
		return nil, err
	}
	answers := map[topicPartition]answer{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			tp, a := topicPartition{topic.Topic, p.Partition}, answer{err: kerr.ErrorForCode(p.ErrorCode), offset: p.Offset}
			if a.err == nil && a.offset < 0 && !byTime[tp] {
				a.err = fmt.Errorf("the broker gave %d as a bound of the log", a.offset)
			}
			answers[tp] = a
		}
	}
	return answers, nil
}

// identities asks the leader itself whether the cluster, the topic and its own role are as we think.
func (f *fetcher) identities(ctx context.Context, byTopic map[string][]errand) (map[topicPartition]answer, error) {
	// Older brokers have no topic ids to tell, and the oldest would create a topic that we name.
	withIDs := f.versions[kmsg.Metadata] >= firstMetadataWithIDs
	names := []string{}
	if withIDs {
		names = slices.Sorted(maps.Keys(byTopic))
	}
	response, err := metadataRequest(names).RequestWith(ctx, f)
	if err != nil {
		return nil, err
	}
	leaders := map[topicPartition]leader{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			leaders[topicPartition{text(topic.Topic), p.Partition}] = leader{p.Leader, p.LeaderEpoch, topic.TopicID}
		}
	}
	sameCluster := f.manager.isOurCluster(text(response.ClusterID))
	answers := map[topicPartition]answer{}
	for _, errands := range byTopic {
		for _, e := range errands {
			if answers[e.topicPartition] = (answer{}); !sameCluster || withIDs && leaders[e.topicPartition] != e.leader {
				answers[e.topicPartition] = answer{err: errMetadataStale}
			}
		}
	}
	return answers, nil
}
