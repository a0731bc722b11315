package follower

import (
	"sync"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// generations numbers new logs.
//
// All partitions of a re-created topic get the same number, even those that the old topic did not have, so
// that a user can select one incarnation of a topic by one generation. A partition whose history is replaced
// by itself moves on to its own next number.
type generations struct {
	mu      sync.Mutex
	highest map[string]int32           // The highest generation of any log, by topic name.
	first   map[topicIncarnation]int32 // The generation with which each incarnation began.
}

// topicIncarnation is a topic from its creation to its deletion, as far as ids can tell.
type topicIncarnation struct {
	clusterID string
	topic     string
	topicID   checkpoint.TopicID
}

func incarnationOf(log checkpoint.Identity) topicIncarnation {
	return topicIncarnation{clusterID: log.ClusterID, topic: log.Topic, topicID: log.TopicID}
}

// record takes account of a log that exists.
func (g *generations) record(log checkpoint.Identity) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.recordLocked(log)
}

func (g *generations) recordLocked(log checkpoint.Identity) {
	if g.highest == nil {
		g.highest = map[string]int32{}
		g.first = map[topicIncarnation]int32{}
	}

	incarnation := incarnationOf(log)
	if first, known := g.first[incarnation]; !known || log.Generation < first {
		g.first[incarnation] = log.Generation
	}
	g.highest[log.Topic] = max(g.highest[log.Topic], log.Generation)
}

// createLog carries out doCreate: it makes the partition's next log. The caller holds the partition's mu.
func (m *Manager) createLog(p *partition, topicID checkpoint.TopicID, create action) (replica.Log, error) {
	// The lock is held until the log exists, so that the partitions of a new incarnation agree on its number.
	g := &m.generations
	g.mu.Lock()
	defer g.mu.Unlock()

	identity := checkpoint.Identity{
		Topic:     p.Topic,
		Partition: p.Partition,
		TopicID:   topicID,
		ClusterID: m.store.ClusterID(),
	}
	generation, known := g.first[incarnationOf(identity)]
	if !known {
		generation = g.highest[p.Topic] + 1
	}
	identity.Generation = max(generation, p.log.Generation+1)

	// A partition's first log has a generation above 1 when a re-created topic has more partitions than the
	// old topic had. Only then does the store record the reason.
	reason := create.reason
	if reason == reasonFirstLog {
		reason = replica.ReasonTopicRecreated
	}

	spec := logstore.LogSpec{Identity: identity, Start: create.offset, Supersedes: p.log.ID, Reason: reason}
	log, err := m.store.Create(spec)
	if err == nil {
		g.recordLocked(identity)
	}
	return log, err
}
