package logstore

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// The methods here rebuild logs from an archive. Each leaves a sound store, whose logs are shorter at worst.

// BeginImport adds an empty log at the given one's start, with its identity and status.
func (s *Store) BeginImport(like replica.Log) (replica.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := like.LogStart
	log := replica.Log{ID: s.newLogID(), Identity: like.Identity, Checkpoint: checkpoint.Checkpoint{
		LogStart: start, BatchEnd: start, LogEnd: start, ArchivedOffset: start,
		LastEpoch: checkpoint.Unknown, MaxTimestamp: checkpoint.Unknown, Status: like.Status,
	}}
	return log, s.stage(change{logs: []replica.Log{log}})
}

// ImportBatches appends archived batches. The gaps and the undecided transactions are those of the whole log, in order.
func (s *Store) ImportBatches(id replica.LogID, batches []byte, storedAt time.Time, gaps []replica.Gap, undecided []replica.Transaction) (replica.Log, error) {
	if err := checkBatches(batches); err != nil {
		return replica.Log{}, err
	}
	if err := s.space.take(int64(len(batches))); err != nil {
		return replica.Log{}, err
	}
	return s.replay(id, gaps, func(c *change, log *replica.Log, t *tracker) error {
		c.bulk, c.packs = true, s.packs(*log, batches, storedAt)
		for b := range batch.All(batches) {
			undecided = t.giveUp(undecided, b.End()-1)
			if _, err := advance(log, t, b); err != nil {
				return fmt.Errorf("%w: %w", ErrBadBatch, err)
			}
		}
		return nil
	})
}

// FinishImport gives a log the state that the archive has for it. The parts of that state which describe the
// end are taken only if the log has come that far.
func (s *Store) FinishImport(id replica.LogID, archived replica.Log, gaps []replica.Gap, undecided []replica.Transaction) error {
	_, err := s.replay(id, gaps, func(_ *change, log *replica.Log, t *tracker) error {
		t.giveUp(undecided, log.LogEnd)
		if log.BatchEnd == archived.BatchEnd {
			if log.LogEnd = archived.LogEnd; log.Bytes == 0 {
				log.LastEpoch = archived.LastEpoch
			}
			// Some may have begun before this log does.
			t.own()
			for _, open := range archived.Open {
				if i := t.find(open.ProducerID); i < 0 {
					t.open = append(t.open, open)
				} else {
					t.open[i].FirstOffset = min(t.open[i].FirstOffset, open.FirstOffset)
				}
			}
			oldestFirst(t.open)
		}
		// Those of a log that has more than the archive must stay.
		if log.Bytes == 0 || archived.LogStart <= log.LogStart && log.BatchEnd <= archived.BatchEnd {
			log.Epochs = archived.Epochs.TruncateFromEnd(log.BatchEnd)
		}
		log.Identity, log.Status = archived.Identity, archived.Status
		return nil
	})
	return err
}

// giveUp ends those of the undecided transactions that ended by an offset, and returns the others.
func (t *tracker) giveUp(undecided []replica.Transaction, offset int64) []replica.Transaction {
	for ; len(undecided) > 0 && undecided[0].EndOffset <= offset; undecided = undecided[1:] {
		if u := undecided[0]; t.find(u.ProducerID) >= 0 && t.open[t.find(u.ProducerID)].FirstOffset < u.EndOffset {
			t.end(u.ProducerID, u.EndOffset, replica.Undecided)
		}
	}
	return undecided
}

// replay stages a step that moves a log's end, with the gaps that it passes. The archive has their events.
func (s *Store) replay(id replica.LogID, gaps []replica.Gap, step func(*change, *replica.Log, *tracker) error) (replica.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(id)
	if err != nil {
		return log, err
	}
	var c change
	from, transactions := log.LogEnd, tracker{open: log.Open}
	if err := step(&c, &log, &transactions); err != nil {
		return replica.Log{}, err
	}
	for _, row := range transactions.ended {
		putTransaction(&c, id, row)
	}
	for _, g := range gaps {
		if g.EndOffset > from && g.StartOffset < log.LogEnd {
			g.EndOffset = min(g.EndOffset, log.LogEnd) // The rest may yet be cut, with no batch that this log has.
			// The number is beyond any event's, and the same each time that this gap is written.
			gapRow{g, 1<<40 + int64(crc32.ChecksumIEEE([]byte(g.Reason)))}.put(&c, id)
		}
	}
	log.Open, log.ArchivedOffset = transactions.open, log.LogEnd
	c.logs = []replica.Log{log}
	return log, s.stage(c)
}

// ImportTruncation repeats an archived truncation on a log that was rebuilt before it happened.
func (s *Store) ImportTruncation(log replica.Log, e replica.Event) (replica.Log, error) {
	return s.truncate(log.ID, max(e.StartOffset, log.LogStart), e)
}

// ImportEvents adds the events that the store lacks, and extends those that have grown. They count as reported,
// unless others are waiting to be.
func (s *Store) ImportEvents(events []replica.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.commit(change{}); err != nil {
		return err
	}
	known := map[string]numberedEvent{}
	for e, err := range decoded(s.index(), kindSpan(eventKind), decodeJSON[replica.Event]) {
		if err != nil {
			return err
		}
		known[e.ID] = numberedEvent{int64(len(known) + 1), e}
	}
	var c change
	reported := s.settings.ReportedEvents == s.counters.events
	for _, e := range events {
		if old, ok := known[e.ID]; !ok {
			known[e.ID] = s.number(&c, e)
		} else if e.EndOffset > old.EndOffset {
			numberedEvent{old.number, e}.put(&c)
		}
	}
	if reported {
		s.settings.ReportedEvents = s.counters.events
		c.set(settingsKey, encodeJSON(s.settings))
	}
	return s.commit(c)
}

// ImportGroupOffsets gives a log's groups all the offsets that they have had, thinned as their age demands.
func (s *Store) ImportGroupOffsets(id replica.LogID, offsets []replica.GroupOffset) error {
	slices.SortFunc(offsets, func(a, b replica.GroupOffset) int { return cmp.Or(byGroup(a, b), a.At.Compare(b.At)) })
	offsets = slices.CompactFunc(offsets, func(a, b replica.GroupOffset) bool { return a.Group == b.Group && a.At.Equal(b.At) })
	var c change
	latest := map[string]time.Time{} // A store thins a group's history when the group moves, and not otherwise.
	for _, g := range offsets {
		latest[g.Group] = g.At
	}
	for i, g := range offsets {
		if i == len(offsets)-1 || offsets[i+1].Group != g.Group {
			c.set(groupKey(g, id), encodeGroupOffset(g))
			continue
		}
		period := historyPeriod(latest[g.Group].Sub(g.At))
		edge := i == 0 || offsets[i-1].Group != g.Group || i == len(offsets)-2 || offsets[i+2].Group != g.Group
		if edge || !g.At.Truncate(period).Equal(offsets[i+1].At.Truncate(period)) {
			c.set(groupHistoryKey(g, id, g.At.UnixMilli()), encodeGroupOffset(g))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stage(c)
}

// DropArchived removes a log whose records the archive has, or has got from another member.
func (s *Store) DropArchived(ctx context.Context, id replica.LogID, reason replica.Reason) error {
	if err := s.update(id, func(_ *change, log *replica.Log) { log.ArchivedOffset = log.LogEnd }); err != nil {
		return err
	}
	log, err := s.Log(id)
	if err != nil {
		return err
	}
	removal := PlanWhole(log)
	removal.Reason = reason
	return s.Prune(ctx, []Removal{removal})
}

// SetAsideUnarchived turns what the archive lacks of a log into a set-aside tail, and removes the rest.
func (s *Store) SetAsideUnarchived(ctx context.Context, log replica.Log) error {
	if err := s.Prune(ctx, []Removal{{Log: log, Before: log.ArchivedOffset, Reason: replica.ReasonHandedOver}}); err != nil {
		return err
	}
	return s.update(log.ID, func(c *change, log *replica.Log) {
		if log.Current() {
			c.deleteRange(noteKeys(log.Topic, log.Partition))
		}
		log.SetAside = s.record(c, *log, replica.EventTruncation, replica.ReasonHandedOver, log.LogStart, log.LogEnd).ID
		log.ArchivedOffset, log.Status.State, log.Status.Error = 0, checkpoint.Superseded, ""
	})
}

// ImportOpenTransactions tells a log that has no batches yet which transactions began before its start and are still
// open there. Without them, a truncation that cuts the marker of such a transaction could not open it again.
func (s *Store) ImportOpenTransactions(id replica.LogID, open []checkpoint.Transaction) error {
	_, err := s.replay(id, nil, func(_ *change, _ *replica.Log, t *tracker) error {
		merged := replica.TrackTransactions(t.open)
		merged.Merge(open)
		t.open = merged.Open()
		return nil
	})
	return err
}
