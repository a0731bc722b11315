package follower

import (
	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

// Sharing is what a member of a group may do to its manager.
type Sharing struct{ m *Manager }

// Sharing, if called before Follow, keeps the manager
// to those of the selected partitions that it is given.
func (m *Manager) Sharing() Sharing {
	m.assigned, m.firstSeen = map[topicPartition]replica.Log{}, map[topicPartition]bool{}
	return Sharing{m}
}

// Assign has a partition mirrored into its current log, or into a new one if the id is 0.
func (s Sharing) Assign(topic string, partition int32, log replica.Log) {
	m := s.m
	if log.ID != 0 {
		m.generations.mu.Lock()
		m.generations.note(log.Identity)
		m.generations.mu.Unlock()
	}
	m.mu.Lock()
	m.assigned[topicPartition{topic, partition}] = log
	m.mu.Unlock()
	m.refreshSoon()
}

// Unassign returns once nothing more will be staged for a partition.
func (s Sharing) Unassign(topic string, partition int32) {
	m, tp := s.m, topicPartition{topic, partition}
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.partitions[tp]
	if delete(m.assigned, tp); p == nil {
		return
	}
	delete(m.partitions, tp)
	m.selected.Add(-1)
	m.faults.Clear(p.String())
	m.refreshSoon()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.status.State != checkpoint.Deleted {
		p.status.State, p.status.Error = checkpoint.HandedOver, ""
	}
	p.save(m.now())
	p.fetcher, p.unassigned = nil, true
	p.turn++
}
