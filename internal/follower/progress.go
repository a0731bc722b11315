package follower

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

// Progress is how far this run has come with one partition.
type Progress struct {
	Topic     string
	Partition int32
	Log       replica.Log // Its durable state. The ID is 0 until it has been created.
	From      int64       // The offset at which this run began.
	Target    int64       // The offset to reach: the source's high watermark as last seen, or as first seen by CatchUp; or -1.
	Bytes     int64       // Fetched in this run.
	Complete  bool        // CatchUp has nothing more to do for it.
	Error     string      // What is holding it up.
}

// Progress returns the selected partitions, by topic and partition. It is nil until the cluster has answered.
func (m *Manager) Progress() []Progress {
	durable := map[replica.LogID]replica.Log{}
	for _, log := range m.store.Logs() {
		durable[log.ID] = log
	}
	var all []Progress
	for _, p := range m.list() {
		p.mu.Lock()
		one := Progress{p.topic, p.partition, durable[p.log.ID], p.from, p.status.SourceHighWatermark, p.copied, p.complete(), p.status.Error}
		if m.bounded && p.machine.target != unknown {
			one.Target = p.machine.target
		}
		p.mu.Unlock()
		all = append(all, one)
	}
	return all
}

// Ready returns nil once the cluster has been recognised and while its metadata can be had. Otherwise it says why not.
func (m *Manager) Ready() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.troubles[clusterSubject]; err != nil || m.ready {
		return err
	}
	return errors.New("the cluster has not answered yet")
}

func (m *Manager) isReady() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ready
}

func (m *Manager) list() []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.partitions), func(a, b *partition) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
}

func (m *Manager) awaitTargets(ctx context.Context, timeout time.Duration) error {
	var pending []*partition
	for task.PauseUnless(ctx, 100*time.Millisecond, m.change) {
		if m.isReady() && len(pending) == 0 {
			// Looked at again in full, because a partition that was done may have had to start over.
			pending = m.list()
			if !slices.ContainsFunc(pending, (*partition).worthWaitingFor) {
				return m.shortfall("")
			}
		}
		for len(pending) > 0 && !pending[0].worthWaitingFor() {
			if pending = pending[1:]; len(pending) == 0 {
				m.changed()
			}
		}
		if timeout > 0 && m.now().Sub(time.Unix(0, m.advancedAt.Load())) > timeout {
			return m.shortfall(fmt.Sprintf("no progress for %s: ", timeout))
		}
	}
	return ctx.Err()
}

func (p *partition) complete() bool { return p.finished() || p.status.State == checkpoint.Deleted }

func (p *partition) worthWaitingFor() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.complete() && !p.hopeless
}

// shortfall describes what a bounded run has left undone, or returns nil.
func (m *Manager) shortfall(prefix string) error {
	if !m.isReady() {
		return fmt.Errorf("%s%w", prefix, m.Ready())
	}
	var first string
	all, undone := m.list(), 0
	for _, p := range all {
		p.mu.Lock()
		if !p.complete() {
			if undone++; first == "" {
				first = fmt.Sprintf("%s: %s", p, cmp.Or(p.status.Error, fmt.Sprintf("the leader sends nothing at offset %d", p.log.LogEnd)))
			}
		}
		p.mu.Unlock()
	}
	if undone > 0 {
		return fmt.Errorf("%s%d of %d partitions are incomplete; %s", prefix, undone, len(all), first)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(m.troubles)) {
		if subject != clusterSubject {
			return m.troubles[subject]
		}
	}
	return nil
}
