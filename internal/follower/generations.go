package follower

import (
	"sync"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// generations numbers new logs. All partitions of a re-created topic get the same number, also those
// that the old topic did not have, so that one generation names one incarnation.
type generations struct {
	mu      sync.Mutex
	highest map[string]int32
	first   map[incarnation]int32
}

type incarnation struct {
	cluster, topic string
	id             checkpoint.TopicID
}

func (g *generations) note(id checkpoint.Identity) {
	if g.highest == nil {
		g.highest, g.first = map[string]int32{}, map[incarnation]int32{}
	}
	key := incarnation{id.ClusterID, id.Topic, id.TopicID}
	if first, known := g.first[key]; !known || id.Generation < first {
		g.first[key] = id.Generation
	}
	g.highest[id.Topic] = max(g.highest[id.Topic], id.Generation)
}

// createLog makes the partition's next log. The caller holds its mu.
func (m *Manager) createLog(p *partition, l leader, act action) (replica.Log, error) {
	g := &m.generations
	g.mu.Lock()
	defer g.mu.Unlock()
	id := checkpoint.Identity{Topic: p.topic, Partition: p.partition, TopicID: l.topicID, ClusterID: m.store.ClusterID()}
	generation, known := g.first[incarnation{id.ClusterID, id.Topic, id.TopicID}]
	if !known {
		generation = g.highest[p.topic] + 1
	}
	id.Generation = max(generation, p.log.Generation+1)
	if act.reason == firstLog {
		act.reason = replica.ReasonTopicRecreated
	}
	log, err := m.store.Create(logstore.LogSpec{Identity: id, Start: act.offset, Supersedes: p.log.ID, Reason: act.reason})
	if err == nil {
		g.note(id)
	}
	return log, err
}
