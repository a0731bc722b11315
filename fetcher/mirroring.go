package fetcher

import (
	"context"
	"time"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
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
//
// It retries every error that may pass. It fails if the store fails, if the cluster is not the store's
// (*ClusterMismatchError), or if a named topic is in neither the cluster nor the store.
func (m *Manager) Follow(ctx context.Context) error {
	return publicError(m.follower.Follow(ctx))
}

// CatchUp mirrors up to the high watermarks that it sees at its start, and returns nil once the records below
// them are durable. It gives up when nothing has advanced for the timeout, or never if the timeout is 0.
func (m *Manager) CatchUp(ctx context.Context, timeout time.Duration) error {
	return publicError(m.follower.CatchUp(ctx, timeout))
}

// Ready returns nil once the cluster's id has been accepted, and for as long as its metadata can be read.
// Otherwise it returns the reason.
func (m *Manager) Ready() error {
	return publicError(m.follower.Ready())
}

// Progress is how far this run has come with one partition.
type Progress struct {
	Topic     string
	Partition int32
	Log       store.Log // The log's durable state. Its ID is 0 until the log has been created.
	From      int64     // The offset at which this run began.

	// Target is the offset to reach: the source's high watermark as last seen, or as first seen by CatchUp.
	// It is -1 while that is unknown.
	Target int64

	Bytes    int64  // The size of the batches that this run has appended.
	Complete bool   // CatchUp has nothing more to do for the partition.
	Error    string // What is holding the partition up, if anything is.
}

// Progress returns the selected partitions, by topic and number. It is nil until the cluster has answered.
func (m *Manager) Progress() []Progress {
	var all []Progress
	for _, p := range m.follower.Progress() {
		all = append(all, publicProgress(p))
	}
	return all
}

func publicProgress(p follower.Progress) Progress {
	return Progress{
		Topic:     p.Topic,
		Partition: p.Partition,
		Log: store.Log{
			ID:         store.LogID(p.Log.ID),
			Identity:   p.Log.Identity,
			Checkpoint: p.Log.Checkpoint,
			Epochs:     p.Log.Epochs,
		},
		From:     p.From,
		Target:   p.Target,
		Bytes:    p.Bytes,
		Complete: p.Complete,
		Error:    p.Error,
	}
}
