package logstore

import (
	"errors"
	"fmt"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// Truncate cuts a log back to the end of its last batch that ends at or before the offset, and returns
// once that is durable. The batches that it cuts become a log of their own, named by a truncation event.
//
// In a store with an archive, the offset may lie below the log's start: the cut then falls on a batch
// that the archive remembers, and the log starts there.
//
// The batches' bytes stay where they are. Their rows are copied in steps to a log id that is not yet in use,
// and one last commit brings that log to life and deletes the range from this one.
func (s *Store) Truncate(id replica.LogID, offset int64, reason replica.Reason) (replica.Log, error) {
	return s.truncate(id, offset, replica.Event{Reason: reason})
}

// truncate records the given event if it has an id, and otherwise a new one for that reason.
func (s *Store) truncate(id replica.LogID, offset int64, event replica.Event) (replica.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(id)
	if err != nil || offset >= log.LogEnd {
		return log, err
	}
	if err := s.commit(change{}); err != nil {
		return log, err
	}
	t := truncation{store: s, old: log, kept: log, aside: log}
	if t.landmarks, err = s.index().currentLandmarks(log); err != nil {
		return log, err
	}
	floor, remembered := t.landmarks.UpTo(min(offset, log.LogStart)).Last()
	remembered = remembered && s.settings.continuesArchive(log)
	if offset < log.LogStart && !remembered || !log.Current() {
		return log, fmt.Errorf("cannot truncate %s to %d: it starts at %d", log.Identity, offset, log.LogStart)
	}
	t.aside.ID, t.aside.Bytes, t.aside.ArchivedOffset = replica.LogID(s.counters.logs+1), 0, 0
	if err := t.prepare(max(offset, log.LogStart)); err != nil {
		return log, errors.Join(err, s.dropUnfinishedSetAside())
	}
	if remembered && t.kept.LogEnd == log.LogStart && (offset < log.LogStart || floor.End == log.LogStart || t.straddled) {
		if err := t.fallBackTo(floor); err != nil {
			return log, errors.Join(err, s.dropUnfinishedSetAside())
		}
	}
	if err := t.finish(event); err != nil {
		return log, err
	}
	return t.kept, nil
}

type truncation struct {
	store            *Store
	old, kept, aside replica.Log
	divided          entry // The pack that the cut runs through, if any.
	straddled        bool  // The log starts within its first batch, where the archive cannot be cut.
	landmarks        landmark.Landmarks
	last             change // The commit that makes it all happen.
}

func (t *truncation) prepare(offset int64) error {
	x := t.store.index()
	lastKept, err := x.entryBefore(t.old.ID, offset)
	if err != nil {
		return err
	}
	next, err := collect(x.entries(t.old.ID, offset), 1)
	if err != nil {
		return err
	}
	t.straddled = len(next) > 0 && next[0].first < t.old.LogStart
	if len(next) > 0 && max(next[0].first, t.old.LogStart) < offset {
		if lastKept, err = t.divide(lastKept, next[0], offset); err != nil {
			return err
		}
	}
	end := t.old.LogStart
	t.kept.LastEpoch, t.kept.MaxTimestamp = checkpoint.Unknown, checkpoint.Unknown
	if lastKept.size > 0 {
		end, t.kept.LastEpoch, t.kept.MaxTimestamp = lastKept.end, lastKept.lastEpoch, lastKept.maxSoFar
	}
	t.kept.BatchEnd, t.kept.LogEnd, t.kept.Epochs = end, end, t.old.Epochs.TruncateFromEnd(end)
	t.aside.LogStart, t.aside.Epochs = end, t.old.Epochs.TruncateFromStart(end)
	if t.kept.Open, err = x.openAt(t.old, end); err != nil {
		return err
	}
	if err := t.moveRows(x, end); err != nil {
		return err
	}
	return t.moveGaps(x, end)
}

// divide splits the pack that holds the offset, and returns the last pack that stays.
func (t *truncation) divide(before, e entry, offset int64) (entry, error) {
	data, err := t.store.index().loadPack(t.old, e)
	if err != nil {
		return before, err
	}
	stays, goes := splitAt(data, offset)
	maxSoFar := int64(checkpoint.Unknown)
	if before.size > 0 {
		maxSoFar = before.maxSoFar
	}
	left := describe(t.old.ID, stays, e.first, maxSoFar, e.storedAt)
	if left.end <= t.old.LogStart {
		return before, nil
	}
	right := describe(t.aside.ID, goes, left.end, left.maxSoFar, e.storedAt)
	t.divided, t.last.packs, t.aside.Bytes = e, []pack{left, right}, right.size
	return left.entry, nil
}

func (t *truncation) moveRows(x index, end int64) error {
	var step change
	flush := func(atLeast int) (err error) {
		if len(step.edits) >= atLeast {
			err, step = t.store.commit(step), change{}
		}
		return err
	}
	size := t.store.sizes().step
	for e, err := range x.entries(t.old.ID, max(end, t.divided.end)) {
		if err != nil {
			return err
		}
		step.set(e.key(t.aside.ID), e.encode())
		t.aside.Bytes += e.size
		if err := flush(size); err != nil {
			return err
		}
	}
	for row, err := range decoded(x, rowsFrom(t.old.ID, transactionRows, end+1), decodeTransaction) {
		if err != nil {
			return err
		}
		putTransaction(&step, t.aside.ID, row)
		if err := flush(size); err != nil {
			return err
		}
	}
	t.last.edits = step.edits
	t.last.deleteRange(rowsFrom(t.old.ID, packRows, end))
	t.last.deleteRange(rowsFrom(t.old.ID, transactionRows, end+1))
	return nil
}

func (t *truncation) moveGaps(x index, end int64) error {
	gaps, err := x.gaps(t.old.ID)
	for _, g := range gaps {
		if g.EndOffset <= end {
			continue
		}
		if t.aside.Bytes > 0 {
			g.put(&t.last, t.aside.ID)
		}
		if g.EndOffset = end; g.StartOffset < end {
			g.put(&t.last, t.old.ID)
		} else {
			t.last.delete(g.key(t.old.ID))
		}
	}
	return err
}

// fallBackTo makes the log, of which nothing stays, start after a batch that only the archive has.
func (t *truncation) fallBackTo(l landmark.Landmark) error {
	if l.End < t.old.LogStart {
		// The archive's tail starts earlier than ours, and needs these to read right.
		undecided, err := t.store.index().undecided(t.old.ID, t.old.LogStart, t.old.LogStart)
		if err != nil {
			return err
		}
		for _, row := range undecided {
			putTransaction(&t.last, t.aside.ID, row)
		}
	}
	k := &t.kept
	k.LogStart, k.BatchEnd, k.LogEnd, k.LastEpoch, k.Open = l.End, l.End, l.End, l.Epoch, l.Open
	k.Epochs = k.Epochs.TruncateFromEnd(l.End)
	t.last.deleteRange(rowsFrom(k.ID, gapRows, 0))
	t.last.deleteRange(rowsFrom(k.ID, transactionRows, l.End+1))
	return nil
}

func (t *truncation) finish(event replica.Event) error {
	s, c := t.store, &t.last
	if t.divided.size > 0 {
		s.discard(c, t.divided)
	}
	t.kept.Bytes -= t.aside.Bytes
	t.kept.ArchivedOffset = min(t.kept.ArchivedOffset, t.kept.LogEnd)
	if len(t.landmarks) > 0 {
		c.setLandmarks(t.old.ID, t.landmarks.UpTo(t.kept.LogEnd))
	}
	s.cuts++
	c.logs, s.lastCut[t.old.ID] = []replica.Log{t.kept}, s.cuts
	delete(s.growing, growingKey{t.old.ID, replica.EventGap, replica.ReasonCompaction})
	if event.ID != "" {
		s.number(c, event)
		t.aside.ArchivedOffset = t.aside.LogEnd
	} else if t.aside.Bytes > 0 || t.kept.LogStart < t.old.LogStart {
		event = s.record(c, t.old, replica.EventTruncation, event.Reason, t.kept.LogEnd, t.old.LogEnd).Event
	}
	if t.aside.Bytes == 0 {
		// What was cut was part of a gap, or is only in the archive.
		c.deleteRange(s.unusedLogs())
		return s.commit(*c)
	}
	s.newLogID()
	t.aside.SetAside = event.ID
	t.aside.Status.State, t.aside.Status.Error = checkpoint.Superseded, ""
	c.logs = append(c.logs, t.aside)
	return s.commit(*c)
}

func (s *Store) unusedLogs() span {
	return span{logKey(rowKind, replica.LogID(s.counters.logs+1)), []byte{rowKind + 1}}
}

// dropUnfinishedSetAside deletes the rows that an interrupted truncation had copied.
func (s *Store) dropUnfinishedSetAside() error {
	left, err := s.index().last(s.unusedLogs())
	if err != nil || left.key == nil {
		return err
	}
	var c change
	c.deleteRange(s.unusedLogs())
	return s.commit(c)
}
