package logstore

import (
	"context"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/ui/units"
)

type garbage struct {
	place place
	size  int64
}

func decodeGarbage(r row) (garbage, error) {
	in := fields.Read(r.value)
	g := garbage{place{number(r.key, 2), number(r.key, 1)}, in.Int()}
	return g, in.Close()
}

func (s *Store) usage() (garbage, held int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, log := range s.logs {
		held += log.Bytes
	}
	return s.counters.garbage - s.stuck.Load(), held
}

// Reclaim gives the disk back the space of what has been pruned. It works one segment at a time, so it
// needs little room itself, and mirroring goes on meanwhile.
func (s *Store) Reclaim(ctx context.Context) error {
	s.reclaiming.Lock()
	defer s.reclaiming.Unlock()
	if err := s.Sync(); err != nil {
		return err
	}
	s.stuck.Store(0)
	freed, held := s.usage()
	for rest := kindSpan(garbageKind); ; {
		first, err := collect(decoded(s.index(), rest, decodeGarbage), 1)
		if err != nil {
			return err
		}
		if len(first) == 0 {
			break
		}
		segment := first[0].place.segment
		rest.start = place{segment + 1, 0}.garbageKey()
		if err := s.reclaimSegment(ctx, segment); err != nil {
			return err
		}
	}
	if stuck := s.stuck.Load(); stuck > 0 {
		return fmt.Errorf("%s of what was pruned lies in damaged tables: replicate verify --repair frees it", units.Size(stuck))
	}
	if freed <= held/10 {
		return nil // Pebble's own compactions will shrink the index in time.
	}
	for _, prefix := range indexCopies {
		if err := s.compact(ctx, []byte{prefix}, []byte{prefix, 0xff}); err != nil {
			return err
		}
	}
	return s.Err()
}

func (s *Store) reclaimSegment(ctx context.Context, segment int64) error {
	rows, err := collect(decoded(s.index(), span{place{segment, 0}.garbageKey(), place{segment + 1, 0}.garbageKey()}, decodeGarbage), 0)
	if err != nil {
		return err
	}
	var erase, forget change
	var size int64
	for _, g := range rows {
		erase.erased = append(erase.erased, g.place)
		forget.delete(g.place.garbageKey())
		size += g.size
	}
	s.mu.Lock()
	err = s.commit(erase)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	// The rows go only after the compaction, so that a crash cannot strand the space.
	err = s.compactSegment(ctx, segment)
	if pebble.IsCorruptionError(err) && s.Err() == nil {
		var dropped bool
		if dropped, err = s.dropIfUnused(ctx, segment); !dropped {
			s.stuck.Add(size)
			return err
		}
	}
	if err != nil {
		return brief(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counters.garbage -= size
	return s.stage(forget)
}

// dropIfUnused removes a damaged segment without reading it, if no log refers to it.
func (s *Store) dropIfUnused(ctx context.Context, segment int64) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.commit(change{newSegment: true}); err != nil {
		return false, err
	}
	for id := range s.logs {
		for e, err := range s.index().entries(id, 0) {
			if err != nil || e.place.segment == segment {
				return false, err
			}
		}
	}
	return true, s.db.Excise(ctx, pebble.KeyRange{Start: segmentKey(segment), End: segmentKey(segment + 1)})
}
