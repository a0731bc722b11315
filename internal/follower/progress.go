package follower

import (
	"context"
	"errors"

	"replicate.example/replicate/internal/replica"
)

// Progress is how far this run has come with one partition.
type Progress struct {
	Topic     string
	Partition int32
	Log       replica.Log // The log's durable state. Its ID is 0 until the log has been created.
	From      int64       // The offset at which this run began.

	// Target is the offset to reach: the source's high watermark as last seen, or as first seen by CatchUp.
	// It is -1 while that is unknown.
	Target int64

	Bytes    int64  // The size of the batches that this run has appended.
	Complete bool   // CatchUp has nothing more to do for the partition.
	Error    string // What is holding the partition up, if anything is.
}

// Progress returns the selected partitions, by topic and number. It is nil until the cluster has answered.
func (m *Manager) Progress() []Progress {
	// A partition's own copy of its log includes appends that have not been synced yet.
	durableLogs := map[replica.LogID]replica.Log{}
	for _, log := range m.store.Logs() {
		durableLogs[log.ID] = log
	}

	var all []Progress
	for _, p := range m.sortedPartitions() {
		all = append(all, p.progress(durableLogs))
	}
	return all
}

func (p *partition) progress(durableLogs map[replica.LogID]replica.Log) Progress {
	p.mu.Lock()
	defer p.mu.Unlock()

	target := p.status.SourceHighWatermark
	if p.manager.bounded && p.machine.target != unknown {
		target = p.machine.target
	}
	return Progress{
		Topic:     p.Topic,
		Partition: p.Partition,
		Log:       durableLogs[p.log.ID],
		From:      p.runStartOffset,
		Target:    target,
		Bytes:     p.appendedBytes,
		Complete:  p.isComplete(),
		Error:     p.status.Error,
	}
}

// Ready returns nil once the cluster's id has been accepted, and for as long as its metadata can be read.
// Otherwise it returns the reason.
func (m *Manager) Ready() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.readyLocked()
}

func (m *Manager) readyLocked() error {
	if err := m.problems[clusterSubject]; err != nil {
		return err
	}
	if !m.ready {
		return errors.New("the cluster has not answered yet")
	}
	return nil
}

// AwaitReady waits until Ready would return nil. It returns the context's error if the context ends first.
func (m *Manager) AwaitReady(ctx context.Context) error {
	for {
		m.mu.Lock()
		isReady := m.readyLocked() == nil
		refreshed := m.nextRefresh
		m.mu.Unlock()
		if isReady {
			return nil
		}

		select {
		case <-refreshed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *Manager) isReady() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ready
}

// markReady ends a refresh of the metadata that has succeeded, and wakes those who wait for one.
func (m *Manager) markReady() {
	m.mu.Lock()
	defer m.mu.Unlock()

	close(m.nextRefresh)
	m.nextRefresh = make(chan struct{})
	m.ready = true
}
