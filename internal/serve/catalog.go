package serve

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
)

type topicPartition struct {
	topic     string
	partition int32
}

func keyOf(log replica.Log) topicPartition { return topicPartition{log.Topic, log.Partition} }

// catalog is the topics and partitions on show. It never changes once made.
type catalog struct {
	clusterID  string
	partitions []partition // By topic and partition, as are the topics.
	topics     []*topic
	byName     map[string]*topic
	byID       map[checkpoint.TopicID]*topic
	byKey      map[topicPartition]*partition
}

type topic struct {
	id     checkpoint.TopicID
	newest *replica.Log // The one made last, which tells the topic's incarnation.
	held   int32        // One more than the highest partition.
}

func newCatalog(clusterID string, partitions []partition) *catalog {
	c := &catalog{clusterID: clusterID, partitions: partitions, byName: map[string]*topic{},
		byID: map[checkpoint.TopicID]*topic{}, byKey: make(map[topicPartition]*partition, len(partitions))}
	for i := range partitions {
		log := &partitions[i].log
		t := c.byName[log.Topic]
		if t == nil {
			t = &topic{newest: log}
			c.byName[log.Topic], c.topics = t, append(c.topics, t)
		}
		if log.ID > t.newest.ID {
			t.newest = log
		}
		t.held, c.byKey[keyOf(*log)] = max(t.held, log.Partition+1), &partitions[i]
	}
	for _, t := range c.topics {
		t.id = topicID(t.newest.Identity)
		c.byID[t.id] = t
	}
	return c
}

// topicID is the source's. For a source that has none it makes one up, the same at every start.
func topicID(log checkpoint.Identity) checkpoint.TopicID {
	if !log.TopicID.IsZero() {
		return log.TopicID
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", log.ClusterID, log.Topic, log.Generation))
	return checkpoint.TopicID(sum[:])
}

// snapshot is a source at one instant, for one request.
type snapshot struct {
	*catalog
	view     logread.Reader
	groupsAt time.Time
	changed  <-chan struct{} // Closed at the next commit. Nil for a fixed source.
	counts   map[*topic]int32
}

func (s *snapshot) live() bool { return s.changed != nil }

func (s *snapshot) close() {
	if s.live() {
		_ = s.view.Close() // Whatever failed to read has been reported.
	}
}

// count returns how many partitions the topic has at the source.
func (s *snapshot) count(t *topic) int32 {
	if s.counts == nil {
		s.counts = map[*topic]int32{}
	}
	if s.counts[t] == 0 {
		// A description that cannot be read must not keep the records from being read.
		saved, _ := s.view.Topic(t.newest.Identity)
		s.counts[t] = max(t.held, saved.Partitions)
	}
	return s.counts[t]
}

// listed returns a partition as the catalog has it. Clients need partitions numbered without holes,
// so one that is not held is empty.
func (s *snapshot) listed(key topicPartition) (partition, *kerr.Error) {
	if p := s.byKey[key]; p != nil {
		return *p, nil
	}
	if t := s.byName[key.topic]; t == nil || key.partition < 0 || key.partition >= s.count(t) {
		return partition{}, kerr.UnknownTopicOrPartition
	}
	return partition{}, nil
}

// locate returns a partition as the view has it, for a client that believes in the given leader epoch.
func (c *connection) locate(s *snapshot, key topicPartition, leaderEpoch int32) (partition, *kerr.Error) {
	p, problem := s.listed(key)
	if s.live() && p.held() {
		log, err := s.view.Log(p.log.ID)
		switch {
		case errors.Is(err, replica.ErrNoLog), err == nil && log.LogEnd < p.log.LogEnd:
			return p, kerr.NotLeaderForPartition // Changed this instant. The next catalog will know how.
		case err != nil:
			return p, c.unreadable(p, err)
		}
		p = livePartition(log, p.epoch)
	}
	if problem == nil && p.fences(leaderEpoch) {
		problem = kerr.FencedLeaderEpoch
	}
	return p, problem
}

// unreadable logs why a partition cannot be read, and returns the error for the client. That is not
// CORRUPT_MESSAGE, which franz-go retries for ever without a word.
func (c *connection) unreadable(p partition, err error) *kerr.Error {
	if c.notices.due(p.log.String()) {
		c.logger.Error("a client asked for what cannot be read; see replicate verify", "topic", p.log.Topic, "partition", p.log.Partition, "error", err)
	}
	return kerr.InvalidRecord
}
