package logstore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// ErrNotArchived means that Prune was asked to remove what the store's archive does not have yet.
var ErrNotArchived = errors.New("not in the archive yet")

// ArchiveURL returns where the store is archived, or "" if it is not.
func (v *View) ArchiveURL() (string, error) {
	s, err := v.index.settings()
	return s.Archive.URL, err
}

// removable returns the offset below which a log's batches may be dropped.
func (s settings) removable(log replica.Log) int64 {
	switch {
	case s.Archive.URL == "":
		return log.LogEnd
	case !s.Archive.Confirmed:
		return log.LogStart
	}
	return log.FirstUnarchived()
}

func (s settings) checkRemoval(log replica.Log, r Removal) error {
	if limit := s.removable(log); limit < log.LogEnd && (r.Whole || r.Before > limit) {
		return fmt.Errorf("%s: the offsets from %d on are %w", log.Identity, limit, ErrNotArchived)
	}
	return nil
}

// CheckRemovals returns an error that wraps ErrNotArchived if Prune would.
func (v *View) CheckRemovals(removals []Removal) error {
	s, err := v.index.settings()
	for _, r := range removals {
		if err == nil {
			err = s.checkRemoval(r.Log, r)
		}
	}
	return err
}

// noteKeys spans a partition's notes, of which it has one for each archive that it was ever in.
func noteKeys(topic string, partition int32) span {
	prefix := slices.Concat([]byte{noteKind}, []byte(topic), []byte{0})
	return span{extend(prefix, int64(partition)), extend(prefix, int64(partition)+1)}
}

func noteKey(topic string, partition int32, archive string) []byte {
	return append(noteKeys(topic, partition).start, archive...)
}

func (x index) landmarks(log replica.LogID) (all landmark.Landmarks, err error) {
	err = x.get(rowKey(log, landmarkRow), all.UnmarshalBinary)
	return all, err
}

// currentLandmarks allows for a transaction that was given up at the log's start since they were saved.
func (x index) currentLandmarks(log replica.Log) (landmark.Landmarks, error) {
	all, err := x.landmarks(log.ID)
	if err != nil {
		return nil, err
	}
	undecided, err := x.undecided(log.ID, log.LogStart, log.LogStart)
	for _, t := range undecided {
		all.GiveUp(t.ProducerID, t.EndOffset)
	}
	return all, err
}

func (c *change) setLandmarks(log replica.LogID, all landmark.Landmarks) {
	value, _ := all.MarshalBinary()
	c.set(rowKey(log, landmarkRow), value)
}

func (s *Store) ArchiveLink() replica.ArchiveLink { return s.currentSettings().Archive }

// SetArchiveLink forgets the archived offsets if they speak of another archive.
func (s *Store) SetArchiveLink(link replica.ArchiveLink) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var c change
	for _, log := range s.logs {
		if link.ID != s.settings.Archive.ID && log.ArchivedOffset > 0 {
			log.ArchivedOffset = 0
			c.logs = append(c.logs, log)
		}
	}
	s.settings.Archive = link
	c.set(settingsKey, encodeJSON(s.settings))
	return s.commit(c)
}

// Landmarks returns a log's, if the archive has all that came before the log's start.
func (s *Store) Landmarks(log replica.Log) (landmark.Landmarks, error) {
	if !s.currentSettings().continuesArchive(log) {
		return nil, nil
	}
	return s.index().landmarks(log.ID)
}

func (s settings) continuesArchive(log replica.Log) bool {
	return s.Archive.URL != "" && log.ArchivedOffset > 0 && log.ArchivedOffset >= log.LogStart
}

// TruncationCount counts the truncations since the store was opened.
func (s *Store) TruncationCount() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cuts
}

// SaveUploadState keeps the archive's own record of a partition, and how far it has each log, without hurrying
// the commit. A log that was truncated after TruncationCount gave the count stays as it is.
func (s *Store) SaveUploadState(topic string, partition int32, note []byte, cuts int64, reached []landmark.ArchivedPosition) error {
	c := change{done: make(chan struct{}), patient: true}
	s.mu.Lock()
	c.set(noteKey(topic, partition, s.settings.Archive.ID), note)
	for _, r := range reached {
		if log, ok := s.logs[replica.LogID(r.Log)]; ok && s.lastCut[log.ID] <= cuts {
			log.ArchivedOffset = min(r.End, log.LogEnd)
			c.logs = append(c.logs, log)
			c.setLandmarks(log.ID, r.Landmarks.UpTo(log.LogEnd))
		}
	}
	err := s.stage(c)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	<-c.done
	return s.Err()
}

// UploadState returns what SaveUploadState saved for an archive, or nil.
func (v *View) UploadState(topic string, partition int32, archive string) (note []byte, err error) {
	err = v.index.get(noteKey(topic, partition, archive), func(value []byte) error {
		note = value
		return nil
	})
	return note, err
}

// LogsAfter returns the logs that were made after the one with the id.
func (v *View) LogsAfter(id replica.LogID) ([]replica.Log, error) {
	return v.index.logsBetween(id+1, 1<<62)
}

// EventsBetween returns the events with the numbers from first up to end. They count from 1, with no holes.
func (v *View) EventsBetween(first, end int64) ([]replica.Event, error) {
	return collect(decoded(v.index, span{extend([]byte{eventKind}, first), extend([]byte{eventKind}, end)}, decodeJSON[replica.Event]), 0)
}

// SizeFromOffset adds up a log's packs from an offset until they reach a size. It returns where the last one
// ends, and when it was stored.
func (v *View) SizeFromOffset(log replica.Log, from, limit int64) (end, size int64, storedAt time.Time, err error) {
	end = from
	for e, err := range v.index.entries(log.ID, from) {
		if err != nil {
			return 0, 0, storedAt, err
		}
		if end, size, storedAt = e.end, size+e.size, time.UnixMilli(e.storedAt).UTC(); size >= limit {
			break
		}
	}
	return end, size, storedAt, nil
}

// OpenTransactionsAt returns the transactions that had begun, and not ended, before an offset.
func (v *View) OpenTransactionsAt(log replica.Log, offset int64) ([]checkpoint.Transaction, error) {
	return v.index.openAt(log, offset)
}

// UndecidedTransactions returns the undecided transactions that end at either offset or between them.
func (v *View) UndecidedTransactions(log replica.Log, first, last int64) ([]replica.Transaction, error) {
	return v.index.undecided(log.ID, first, last)
}

// GroupHistory returns the offsets that a group had before its latest, and first had after a time.
func (v *View) GroupHistory(log replica.Log, latest replica.GroupOffset, after time.Time) ([]replica.GroupOffset, error) {
	rows := span{groupHistoryUntil(latest, log.ID, after).end, groupHistoryUntil(latest, log.ID, latest.At).end}
	if !after.Before(latest.At) {
		return nil, nil
	}
	return collect(decoded(v.index, rows, func(r row) (replica.GroupOffset, error) { return decodeGroupOffset(latest.Group, r.value) }), 0)
}
