// Package control prunes a store whether or not a mirror has the store open.
//
// Only the process that holds a store's lock may write to the store. So a running mirror listens on a
// Unix socket in the store's directory, and prunes on behalf of other processes. Start at [Prune] for the
// process that asks, and at [Listen] for the mirror.
//
// A connection carries one request and then one reply, each a JSON object. The two processes may be of
// different releases, so the fields in this file keep their names.
package control

import (
	"context"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// request asks a mirror to prune its store.
type request struct {
	Removals []wireRemoval `json:"removals"`
}

// wireRemoval has those fields of a logstore.Removal that the store needs to carry the removal out.
type wireRemoval struct {
	Log      replica.LogID  `json:"log"`
	LogStart int64          `json:"log_start"` // The log start offset when the removal was planned.
	Before   int64          `json:"before"`    // The new log start offset.
	Whole    bool           `json:"whole"`     // The log itself goes too.
	Reason   replica.Reason `json:"reason"`
}

// reply is sent when the pruning is over.
type reply struct {
	Error string `json:"error"` // Empty after a success.
}

func newRequest(removals []logstore.Removal) request {
	var r request
	for _, removal := range removals {
		r.Removals = append(r.Removals, wireRemoval{
			Log:      removal.Log.ID,
			LogStart: removal.Log.LogStart,
			Before:   removal.Before,
			Whole:    removal.Whole,
			Reason:   removal.Reason,
		})
	}
	return r
}

func (r request) removals() []logstore.Removal {
	removals := make([]logstore.Removal, len(r.Removals))
	for i, wire := range r.Removals {
		removals[i] = logstore.Removal{
			Log:    replica.Log{ID: wire.Log, Checkpoint: checkpoint.Checkpoint{LogStart: wire.LogStart}},
			Before: wire.Before,
			Whole:  wire.Whole,
			Reason: wire.Reason,
		}
	}
	return removals
}

// pruneAndReclaim is the work that a request stands for, in whichever process has the store open.
func pruneAndReclaim(ctx context.Context, store *logstore.Store, removals []logstore.Removal) error {
	if err := store.Prune(ctx, removals); err != nil {
		return err
	}
	return store.Reclaim(ctx)
}
