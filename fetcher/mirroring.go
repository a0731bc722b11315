package fetcher

import (
	"context"
	"errors"
	"time"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/store"
)

// Manager finds the partitions' leaders, and starts, feeds and stops fetchers as the leaders move.
// It runs once: call Follow or CatchUp.
type Manager struct {
	follower *follower.Manager
}

// New prepares to mirror into a store. It does not connect yet.
func New(s *store.Store, config Config) (*Manager, error) {
	m, err := follower.New((*logstore.Store)(s), config.internal())
	if err != nil {
		return nil, err
	}
	return &Manager{follower: m}, nil
}

// Follow mirrors until the context ends, and then returns nil once all that it fetched is durable.
// It retries whatever may pass. It fails if the store does, if the cluster is not the store's
// (*ClusterMismatchError), or if a named topic is in neither the cluster nor the store.
func (m *Manager) Follow(ctx context.Context) error {
	return publicError(m.follower.Follow(ctx))
}

// CatchUp mirrors up to the ends that it sees at its start, and returns nil once they are durable.
// It gives up when nothing has advanced for the timeout, or never if that is 0.
func (m *Manager) CatchUp(ctx context.Context, timeout time.Duration) error {
	return publicError(m.follower.CatchUp(ctx, timeout))
}

// Ready returns nil once the cluster has been recognised and while its metadata can be had. Otherwise it says why not.
func (m *Manager) Ready() error {
	return publicError(m.follower.Ready())
}

// Progress is how far this run has come with one partition.
type Progress struct {
	Topic     string
	Partition int32
	Log       store.Log // Its durable state. The ID is 0 until it has been created.
	From      int64     // The offset at which this run began.
	Target    int64     // The offset to reach: the source's high watermark as last seen, or as first seen by CatchUp; or -1.
	Bytes     int64     // Fetched in this run.
	Complete  bool      // CatchUp has nothing more to do for it.
	Error     string    // What is holding it up.
}

// Progress returns the selected partitions, by topic and partition. It is nil until the cluster has answered.
func (m *Manager) Progress() []Progress {
	partitions := m.follower.Progress()
	if partitions == nil {
		return nil
	}
	progress := make([]Progress, len(partitions))
	for i, p := range partitions {
		progress[i] = Progress{
			Topic: p.Topic, Partition: p.Partition,
			Log:  store.Log{ID: store.LogID(p.Log.ID), Identity: p.Log.Identity, Checkpoint: p.Log.Checkpoint, Epochs: p.Log.Epochs},
			From: p.From, Target: p.Target, Bytes: p.Bytes, Complete: p.Complete, Error: p.Error,
		}
	}
	return progress
}

// ClusterMismatchError means that the brokers belong to another cluster than the one that the store mirrors.
type ClusterMismatchError struct{ Stored, Found string }

func (e *ClusterMismatchError) Error() string { return (*replica.ClusterMismatchError)(e).Error() }

// publicError puts this package's error type in place of the internal one.
func publicError(err error) error {
	if mismatch, ok := errors.AsType[*replica.ClusterMismatchError](err); ok {
		return (*ClusterMismatchError)(mismatch)
	}
	return err
}
