package follower

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
)

// session is our side of an incremental fetch session (KIP-227). After a first, full request, each
// one names only the partitions that have changed. Brokers before 1.1 never grant one.
type session struct {
	id, epoch int32 // Epoch 0 asks for a new session, and closes the one with this id.
	sent      map[sessionKey]position
	told      map[topicPartition]bounds // What the broker last said, and will not say again while it holds.
	byName    bool                      // The session's requests were made at a version without topic ids.
}

type sessionKey struct {
	topicPartition
	topicID checkpoint.TopicID
}

// position is all that a request says about a partition.
type position struct {
	offset, logStart              int64
	leaderEpoch, lastFetchedEpoch int32
	maxBytes                      int32
}

type wanted struct {
	sessionKey
	position
}

// restart makes the next request a full one.
func (s *session) restart() { s.epoch = 0 }

// fill adds the partitions to a request, in their order, and reports whether it is incremental.
func (s *session) fill(request *kmsg.FetchRequest, partitions []wanted, byName bool) (incremental bool) {
	if byName != s.byName {
		s.restart()
	}
	if s.byName = byName; s.epoch == 0 {
		s.sent, s.told = make(map[sessionKey]position, len(partitions)), map[topicPartition]bounds{}
	}
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	for _, w := range partitions {
		if old, known := s.sent[w.sessionKey]; !known || old != w.position {
			s.sent[w.sessionKey] = w.position
			addPartition(request, w)
		}
	}
	if len(s.sent) > len(partitions) {
		s.forgetOthers(request, partitions)
	}
	return s.epoch != 0
}

func addPartition(request *kmsg.FetchRequest, w wanted) {
	if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != w.topic || request.Topics[n-1].TopicID != w.topicID {
		topic := kmsg.NewFetchRequestTopic()
		topic.Topic, topic.TopicID = w.topic, w.topicID
		request.Topics = append(request.Topics, topic)
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.LogStartOffset, p.PartitionMaxBytes = w.partition, w.offset, w.logStart, w.maxBytes
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = w.leaderEpoch, w.lastFetchedEpoch
	topic := &request.Topics[len(request.Topics)-1]
	topic.Partitions = append(topic.Partitions, p)
}

func (s *session) forgetOthers(request *kmsg.FetchRequest, partitions []wanted) {
	kept := make(map[topicPartition]checkpoint.TopicID, len(partitions))
	for _, w := range partitions {
		kept[w.topicPartition] = w.topicID
	}
	for key := range s.sent {
		id, stays := kept[key.topicPartition]
		if stays && id == key.topicID {
			continue
		}
		// By name, forgetting the old topic's partition would forget the new one's too.
		if delete(s.sent, key); stays && s.byName {
			continue
		}
		delete(s.told, key.topicPartition)
		forgotten := kmsg.NewFetchRequestForgottenTopic()
		forgotten.Topic, forgotten.TopicID, forgotten.Partitions = key.topic, key.topicID, []int32{key.partition}
		request.ForgottenTopics = append(request.ForgottenTopics, forgotten)
	}
}

// errSessionLost means that a reply is void, and that a full request can follow at once.
var errSessionLost = errors.New("the fetch session was lost")

// advance takes the session's part of a reply.
func (s *session) advance(response *kmsg.FetchResponse) error {
	incremental := s.epoch != 0
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		s.restart()
		if errors.Is(err, kerr.FetchSessionIDNotFound) {
			s.id = 0
		}
		if incremental && (s.id == 0 || errors.Is(err, kerr.InvalidFetchSessionEpoch)) {
			return errSessionLost
		}
		return err
	}
	switch {
	case response.SessionID == 0:
		s.id, s.epoch = 0, 0
	case s.epoch == math.MaxInt32:
		s.epoch = 1
	default:
		s.id, s.epoch = response.SessionID, s.epoch+1
	}
	return nil
}
