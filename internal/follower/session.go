package follower

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/meta"
)

// session is our side of an incremental fetch session (KIP-227), as Kafka's FetchSessionHandler is.
//
// The first request is a full one, and names every partition. After that, a request names only the partitions
// whose position has changed, and a response only those with something new. So both sides must remember what
// was last said. A broker before Kafka 1.1 grants no session, and any broker may evict ours at any time. The
// next request is then a full one again.
type session struct {
	id    int32 // 0 while the broker has granted none.
	epoch int32 // Of the next request.

	lastSent       map[sessionKey]fetchPosition
	lastSeenBounds map[meta.TopicPartition]leaderBounds // The broker does not repeat these while they hold.
	byName         bool                                 // The session's requests have a version without topic ids.
}

// fullFetchEpoch asks for a new session, and closes any session with the request's id.
const fullFetchEpoch = 0

// sessionKey names a partition in a session. A re-created topic's partition is another key.
type sessionKey struct {
	meta.TopicPartition
	topicID checkpoint.TopicID
}

// fetchPosition is all that a Fetch request says about a partition.
type fetchPosition struct {
	offset             int64
	logStart           int64
	currentLeaderEpoch int32
	lastFetchedEpoch   int32
	maxBytes           int32
}

// wantedPartition is a partition that the next Fetch is for, whether or not the request has to name it.
type wantedPartition struct {
	key      sessionKey
	position fetchPosition
}

// restart makes the next request a full one.
func (s *session) restart() { s.epoch = fullFetchEpoch }

// buildRequest adds to a request the partitions that it must name, in their order, and those that the broker
// must forget. It reports whether the request is incremental.
func (s *session) buildRequest(request *kmsg.FetchRequest, wanted []wantedPartition, byName bool) (incremental bool) {
	// A broker refuses a session that changes between names and ids, with FETCH_SESSION_TOPIC_ID_ERROR.
	if byName != s.byName {
		s.restart()
		s.byName = byName
	}
	if s.epoch == fullFetchEpoch {
		s.lastSent = make(map[sessionKey]fetchPosition, len(wanted))
		s.lastSeenBounds = map[meta.TopicPartition]leaderBounds{}
	}
	request.SessionID = s.id
	request.SessionEpoch = s.epoch

	for _, w := range wanted {
		if last, inSession := s.lastSent[w.key]; !inSession || last != w.position {
			s.lastSent[w.key] = w.position
			addPartition(request, w)
		}
	}
	if len(s.lastSent) > len(wanted) {
		s.forgetUnwanted(request, wanted)
	}
	return s.epoch != fullFetchEpoch
}

// addPartition appends a partition to a request. The order of the partitions matters to the broker, so a topic
// gets another entry if its partitions are not adjacent.
func addPartition(request *kmsg.FetchRequest, w wantedPartition) {
	last := len(request.Topics) - 1
	sameTopic := last >= 0 && request.Topics[last].Topic == w.key.Topic && request.Topics[last].TopicID == w.key.topicID
	if !sameTopic {
		topic := kmsg.NewFetchRequestTopic()
		topic.Topic = w.key.Topic
		topic.TopicID = w.key.topicID
		request.Topics = append(request.Topics, topic)
		last++
	}

	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition = w.key.Partition
	p.FetchOffset = w.position.offset
	p.LogStartOffset = w.position.logStart
	p.PartitionMaxBytes = w.position.maxBytes
	p.CurrentLeaderEpoch = w.position.currentLeaderEpoch
	p.LastFetchedEpoch = w.position.lastFetchedEpoch
	request.Topics[last].Partitions = append(request.Topics[last].Partitions, p)
}

// forgetUnwanted takes out of the session the partitions that are not wanted, such as those that are backing off.
func (s *session) forgetUnwanted(request *kmsg.FetchRequest, wanted []wantedPartition) {
	wantedIDs := make(map[meta.TopicPartition]checkpoint.TopicID, len(wanted))
	for _, w := range wanted {
		wantedIDs[w.key.TopicPartition] = w.key.topicID
	}

	for key := range s.lastSent {
		wantedID, nameIsWanted := wantedIDs[key.TopicPartition]
		if nameIsWanted && wantedID == key.topicID {
			continue
		}
		delete(s.lastSent, key)

		// The topic was re-created. By name, forgetting the old topic's partition would forget the new one's too.
		if nameIsWanted && s.byName {
			continue
		}
		delete(s.lastSeenBounds, key.TopicPartition)

		forgotten := kmsg.NewFetchRequestForgottenTopic()
		forgotten.Topic = key.Topic
		forgotten.TopicID = key.topicID
		forgotten.Partitions = []int32{key.Partition}
		request.ForgottenTopics = append(request.ForgottenTopics, forgotten)
	}
}

// errSessionLost means that a response is void, and that a full request can follow with no back-off.
var errSessionLost = errors.New("the fetch session was lost")

// handleResponse takes the session's part of a response, and returns the response's top-level error.
func (s *session) handleResponse(response *kmsg.FetchResponse) error {
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		wasIncremental := s.epoch != fullFetchEpoch
		s.restart()
		if errors.Is(err, kerr.FetchSessionIDNotFound) {
			s.id = 0
		}

		// If a full request gets one of these errors, sending it again at once would only spin.
		lost := s.id == 0 || errors.Is(err, kerr.InvalidFetchSessionEpoch)
		if lost && wasIncremental {
			return errSessionLost
		}
		return err
	}

	switch {
	case response.SessionID == 0: // The broker has granted no session, or has ended ours.
		s.id = 0
		s.restart()
	case s.epoch == math.MaxInt32:
		s.epoch = 1 // The epoch wraps to 1, because 0 would close the session.
	default:
		s.id = response.SessionID
		s.epoch++
	}
	return nil
}
