package logstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/replica"
)

// mendIndex rewrites both copies of the index from what either can still read, if one is damaged.
func (s *Store) mendIndex() error {
	x := s.index()
	if x.compareCopies() == nil {
		return nil
	}
	if err := s.db.Flush(); err != nil {
		return err
	}
	for _, prefix := range indexCopies {
		t := s.newTable("index.sst", s.tableOptions)
		for r, err := range x.rows(wholeIndex) {
			if t.err = err; err == nil {
				t.set(append([]byte{prefix}, r.key...), r.value)
			}
			if t.err != nil {
				break
			}
		}
		if err := t.finish(); err != nil {
			return err
		}
		// One step, so that a crash cannot leave a copy that is readable but incomplete.
		whole := pebble.KeyRange{Start: []byte{prefix}, End: []byte{prefix + 1}}
		if _, err := s.db.IngestAndExcise(context.Background(), []string{t.path}, nil, nil, whole); err != nil {
			return brief(err)
		}
	}
	s.options.Logger.Warn("the index was mended from its other copy")
	return s.Err()
}

// RefetchFunc returns the batches that the source has for a log from one offset up to another, or none.
// SameHistory must be true only if the source is known to continue this very log past them.
type RefetchFunc func(ctx context.Context, log replica.Log, from, to int64) (batches []byte, sameHistory bool, err error)

// RepairedRange is a damaged range and what became of it.
type RepairedRange struct {
	Log                    checkpoint.Identity
	StartOffset, EndOffset int64
	Restored               bool // Byte for byte. Otherwise it is now a gap, which holds whatever the source still had.
}

// Repair replaces every damaged batch, and drops the tables that held them. Nothing else may use the store meanwhile.
func (s *Store) Repair(ctx context.Context, refetch RefetchFunc) (repaired []RepairedRange, err error) {
	damaged := map[int64]bool{}
	err = s.eachPack(ctx, func(log replica.Log, e entry) error {
		_, err := s.index().loadPack(log, e)
		if err != nil && isDamage(err) {
			damaged[e.place.segment], err = true, nil
		}
		return err
	})
	if err != nil || len(damaged) == 0 {
		return nil, err
	}
	s.mu.Lock()
	err = s.commit(change{newSegment: true})
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// The sound packs of a damaged segment move too, so that its table can be dropped unread.
	err = s.eachPack(ctx, func(log replica.Log, e entry) error {
		if !damaged[e.place.segment] {
			return nil
		}
		data, err := s.index().loadPack(log, e)
		if err == nil {
			return s.replace(log.ID, e, data, true)
		} else if !isDamage(err) {
			return err
		}
		r := RepairedRange{Log: log.Identity, StartOffset: max(e.first, log.LogStart), EndOffset: e.end}
		data, sameHistory, err := refetch(ctx, log, e.first, e.end)
		if err != nil {
			return fmt.Errorf("%s: fetching offsets %d to %d again: %w", r.Log, r.StartOffset, r.EndOffset-1, err)
		}
		if r.Restored = e.check(data) == nil; !r.Restored && (!sameHistory || !e.spans(data, log.LogStart)) {
			data = nil
		}
		if !r.Restored {
			if err := s.keepDamaged(e.place.segment); err != nil {
				return err
			}
		}
		if n := len(repaired) - 1; n >= 0 && repaired[n] == (RepairedRange{r.Log, repaired[n].StartOffset, r.StartOffset, r.Restored}) {
			repaired[n].EndOffset = r.EndOffset
		} else {
			repaired = append(repaired, r)
		}
		return s.replace(log.ID, e, data, r.Restored)
	})
	if err != nil {
		return repaired, err
	}
	return repaired, s.Reclaim(ctx)
}

// keepDamaged saves a segment's tables before records in them are given up. One bad block can make a
// table unreadable while most of its batches are still there for a person to salvage.
func (s *Store) keepDamaged(segment int64) error {
	files := s.volume.FS
	for name, firstKey := range tablesOf(s.db) {
		if _, err := files.Stat(s.path(databaseDir, name)); err != nil || !bytes.HasPrefix(firstKey, segmentKey(segment)) {
			continue
		}
		if err := makeDirectory(files, s.path(damagedDir)); err != nil {
			return err
		}
		if err := vfs.LinkOrCopy(files, s.path(databaseDir, name), s.path(damagedDir, name)); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		s.options.Logger.Warn("a damaged table is kept, and can be removed", "file", s.path(damagedDir, name))
		if err := disk.SyncDir(files, s.path(damagedDir)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) eachPack(ctx context.Context, visit func(replica.Log, entry) error) error {
	if err := s.Sync(); err != nil {
		return err
	}
	for _, log := range s.Logs() {
		for e, err := range s.index().entries(log.ID, 0) {
			if err == nil {
				err = ctx.Err()
			}
			if err == nil {
				err = visit(log, e)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// spans reports whether sound batches lie, in order, within the entry's offsets.
func (e entry) spans(data []byte, logStart int64) bool {
	next := e.first
	for b := range batch.All(data) {
		if base, _ := b.BaseOffset(); base < next || b.End() > e.end {
			return false
		}
		next = b.End()
	}
	return next > logStart && checkBatches(data) == nil
}

// replace puts data, which may be empty, in the place of a pack. Unless it is exact, what is missing becomes a gap.
func (s *Store) replace(id replica.LogID, e entry, data []byte, exact bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(id)
	if err != nil {
		return err
	}
	var c change
	c.delete(e.key(id))
	p := describe(id, data, e.first, e.maxSoFar, e.storedAt)
	if len(data) > 0 {
		c.packs = []pack{p}
	}
	if !exact {
		if err := s.loseBatches(&c, &log, e, p); err != nil {
			return err
		}
	}
	s.discard(&c, e)
	c.logs = []replica.Log{log}
	return s.stage(c)
}

func (s *Store) loseBatches(c *change, log *replica.Log, e entry, p pack) error {
	if e.end == log.BatchEnd {
		last := p.entry
		if p.size == 0 {
			err := s.commit(change{})
			if err == nil {
				last, err = s.index().entryBefore(log.ID, e.end-1)
			}
			if err != nil {
				return err
			}
		}
		if log.BatchEnd, log.LastEpoch = last.end, last.lastEpoch; last.size == 0 {
			log.BatchEnd, log.LastEpoch = log.LogStart, checkpoint.Unknown
		}
	}
	log.Bytes += p.size - e.size
	start, key := max(e.first, log.LogStart), growingKey{log.ID, replica.EventGap, replica.ReasonDamage}
	if s.growing[key].EndOffset != start {
		delete(s.growing, key)
	}
	s.grow(c, *log, replica.EventGap, replica.ReasonDamage, start, e.end, time.Time{}).gap().put(c, log.ID)
	return nil
}
