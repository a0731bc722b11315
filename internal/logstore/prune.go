package logstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/replica"
)

// Removal is a part of a log to remove.
type Removal struct {
	Log    replica.Log
	Before int64 // The log's new start.
	Whole  bool  // Remove the log itself too.
	Bytes  int64 // How many bytes of batches go.
	Reason replica.Reason
}

// PlanWhole describes the removal of a whole log.
func PlanWhole(log replica.Log) Removal {
	return Removal{Log: log, Before: log.LogEnd, Whole: true, Bytes: log.Bytes, Reason: replica.ReasonRequested}
}

// PlanBefore describes the removal of a log's records before an offset.
func (v *View) PlanBefore(log replica.Log, offset int64) (Removal, error) {
	r := Removal{Log: log, Before: min(max(offset, log.LogStart), log.LogEnd), Reason: replica.ReasonRequested}
	for e, err := range v.index.entries(log.ID, 0) {
		if err != nil {
			return r, err
		}
		if e.end > r.Before {
			if rest, ok := v.index.trim(log, e, r.Before); ok {
				r.Bytes += e.size - rest.size
			}
			break
		}
		r.Bytes += e.size
	}
	return r, nil
}

// trim returns a pack without its batches that end at or before the offset. It returns false if
// there are none, or if the pack is damaged: then it stays whole, and readers pass over them.
func (x index) trim(log replica.Log, e entry, offset int64) (pack, bool) {
	if e.first >= offset {
		return pack{}, false
	}
	data, _ := x.loadPack(log, e)
	gone, rest := splitAt(data, offset)
	return describe(log.ID, rest, e.first, e.maxSoFar, e.storedAt), len(gone) > 0
}

// Prune carries out the removals in bounded steps, between which mirroring goes on. Each step is
// durable, and an interrupted call can be made again. Reclaim then frees the disk space.
func (s *Store) Prune(ctx context.Context, removals []Removal) error {
	for _, r := range removals {
		if log, err := s.Log(r.Log.ID); err != nil {
			continue
		} else if r.Whole && log.Status.State.Active() {
			return fmt.Errorf("%s is being mirrored and would be fetched again: first run the mirror without it", log.Identity)
		} else if err := s.currentSettings().checkRemoval(log, r); err != nil && r.Reason != replica.ReasonRetention {
			return err
		}
	}
	if len(removals) == 0 {
		return nil
	}
	s.space.useReserveIfShort()
	for _, r := range removals {
		for done := false; !done; {
			if err := ctx.Err(); err != nil {
				return err
			}
			var err error
			if done, err = s.pruneStep(r); err != nil && !errors.Is(err, replica.ErrNoLog) {
				return err
			}
		}
	}
	return s.Sync()
}

func (s *Store) pruneStep(r Removal) (done bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(r.Log.ID)
	if err != nil {
		return true, err
	}
	start := min(r.Before, s.settings.removable(log))
	if r.Whole {
		if err := s.settings.checkRemoval(log, r); err != nil {
			return true, err
		}
		start = log.LogEnd
	} else if start <= log.LogStart {
		return true, nil
	}
	// Only a log that is in step with the database can be pruned by what the database says.
	if !s.writer.holds(log, start) {
		if err := s.commit(change{}); err != nil {
			return true, err
		}
	}
	x := s.index()
	var c change
	var dropped []entry
	done = true
	for e, err := range x.entries(log.ID, log.LogStart) {
		if err != nil {
			return true, err
		}
		if e.end > start {
			if rest, ok := x.trim(log, e, start); ok {
				c.packs, dropped, log.Bytes = []pack{rest}, append(dropped, e), log.Bytes+rest.size
			}
			break
		}
		if dropped = append(dropped, e); len(dropped) == s.sizes().step && e.end < start {
			start, done = e.end, false
			break
		}
	}
	gaps, err := x.gaps(log.ID)
	if err != nil {
		return true, err
	}
	for _, g := range gaps {
		if g.EndOffset <= start {
			c.delete(g.key(log.ID))
		}
	}
	for _, e := range dropped {
		s.discard(&c, e)
		log.Bytes -= e.size
	}
	c.deleteRange(rowsBelow(log.ID, packRows, start))
	c.deleteRange(rowsBelow(log.ID, transactionRows, start+1))
	// A transaction that was given up right here may not be in the archive yet.
	undecided, err := x.undecided(log.ID, start, start)
	if err != nil {
		return true, err
	}
	for _, t := range undecided {
		putTransaction(&c, log.ID, t)
	}
	if r.Reason != replica.ReasonRetention && log.LogStart == r.Log.LogStart {
		// Each request gets an event of its own, while a policy keeps extending one.
		delete(s.growing, growingKey{log.ID, replica.EventPrune, r.Reason})
	}
	if start > log.LogStart || r.Reason != replica.ReasonHandedOver {
		s.grow(&c, log, replica.EventPrune, r.Reason, log.LogStart, start, time.Time{})
	}
	if done && r.Whole {
		c.removeLog(log)
	} else {
		c.logs = []replica.Log{startingAt(log, start, s.settings.Archive.URL != "")}
	}
	return done, s.stage(c)
}

// holds reports whether the database has the log's rows as they are staged, up to the given offset.
func (w *writer) holds(log replica.Log, offset int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	durable, ok := w.durable[log.ID]
	return ok && durable.LogStart == log.LogStart && (durable.LogEnd > offset || durable.LogEnd == log.LogEnd)
}

// startingAt keeps an archived log's epochs, because they still describe what the archive holds.
func startingAt(log replica.Log, start int64, archived bool) replica.Log {
	if start > log.BatchEnd && archived {
		log.LastEpoch = checkpoint.Unknown // The log is to start after a gap.
	}
	if log.LogStart, log.BatchEnd = start, max(log.BatchEnd, start); archived {
		return log
	}
	log.Epochs = log.Epochs.TruncateFromStart(start)
	if log.Bytes == 0 {
		log.LastEpoch, log.MaxTimestamp, log.Epochs = checkpoint.Unknown, checkpoint.Unknown, epochcache.Cache{}
	}
	return log
}

func (c *change) removeLog(log replica.Log) {
	id := log.ID
	if log.Current() {
		c.deleteRange(noteKeys(log.Topic, log.Partition)) // A log made in its place must not pass for it.
	}
	c.deleteRange(span{logKey(rowKind, id), logKey(rowKind, id+1)})
	c.delete(logKey(identityKind, id))
	c.delete(logKey(epochsKind, id))
	c.removed = append(c.removed, id)
}
