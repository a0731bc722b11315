package logstore

import (
	"context"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"replicate.example/replicate/internal/replica"
)

func (w *writer) commitGroups() {
	defer close(w.filled)
	for g := range w.groups {
		if err := w.commit(g); err != nil {
			w.store.guard.Fail(brief(err))
		}
		_ = g.batch.Close()
		for _, done := range g.waiters {
			close(done)
		}
	}
}

func (w *writer) commit(g handover) error {
	s := w.store
	started := time.Now()
	if g.table != nil {
		if err := g.table.ingest(); err != nil {
			return err
		}
	}
	for id, log := range g.logs {
		e := edit{key: logKey(checkpointKind, id)}
		if log != nil {
			e.value, _ = log.Checkpoint.MarshalBinary()
		}
		g.apply(e)
	}
	g.apply(edit{key: countersKey, value: g.counters.encode()})
	g.apply(edit{key: positionKey, value: g.position.encode()})
	if err := w.publish(g); err != nil {
		return err
	}
	if s.options.OnCommit != nil {
		s.options.OnCommit(time.Since(started))
	}
	for _, e := range g.events {
		s.announce(e)
	}
	for _, segment := range g.filled {
		if _, err := s.db.AsyncFlush(); err != nil {
			return err
		}
		select {
		case w.filled <- segment:
		default: // Pebble will get to it, at the price of writing it once more.
		}
	}
	// The reserve must take two segments, as large as they are on disk.
	if held := g.held; held > w.reservedAt*9/8 || held < w.reservedAt*7/8 {
		w.reservedAt = held
		s.space.keepReserve(2 * w.sizes.segment(min(held, int64(s.db.Metrics().DiskSpaceUsage()))))
	}
	return w.sealIfDue()
}

// sinkSegments moves each flushed segment out of level 0, which costs no write while it goes alone.
// Left there, it would be rewritten along with the index.
func (w *writer) sinkSegments() {
	defer close(w.stopped)
	for segment := range w.filled {
		if !w.store.options.Repair {
			_ = w.store.compactSegment(context.Background(), segment) // A failure is the guard's to report, or a reader's.
		}
	}
}

// publish commits the batch, and shows its logs once it is durable.
func (w *writer) publish(g handover) error {
	guard := w.store.guard
	w.committing.Lock()
	defer w.committing.Unlock()
	if err := guard.Err(); err != nil {
		return err
	}
	if err := g.batch.Commit(pebble.Sync); err != nil {
		return err
	}
	if err := guard.Err(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.commits = g.position.commits
	for id, log := range g.logs {
		if log == nil {
			delete(w.durable, id)
		} else {
			w.durable[id] = *log
		}
	}
	return nil
}

func (s *Store) announce(e replica.Event) {
	level := slog.LevelWarn
	if e.Kind == replica.EventPrune {
		level = slog.LevelDebug
	}
	s.options.Logger.Log(context.Background(), level, "event: "+string(e.Kind), "id", e.ID, "topic", e.Topic, "partition", e.Partition,
		"generation", e.Generation, "start_offset", e.StartOffset, "end_offset", e.EndOffset, "reason", e.Reason)
	if s.options.OnEvent != nil {
		s.options.OnEvent(e)
	}
}
