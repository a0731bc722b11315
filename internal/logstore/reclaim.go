package logstore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/units"
)

// Freeing space has two halves. Whatever takes a pack from a log, as pruning does, leaves a garbage row for the pack
// in the same commit. Reclaim later deletes the packs that have such rows, and rewrites their tables. A table holds
// packs of many logs, so waiting until garbage has gathered saves rewriting one table again and again.

// garbage is a pack to which no log refers.
type garbage struct {
	place engine.Place
	size  int64
}

func garbageKey(place engine.Place) []byte {
	return engine.Key([]byte{garbageKind}, int64(place.Table), place.Slot)
}

// firstGarbageKey returns the least key that a garbage row of a table can have.
func firstGarbageKey(table engine.TableNumber) []byte {
	return garbageKey(engine.Place{Table: table})
}

func decodeGarbage(row engine.Row) (garbage, error) {
	r := fields.Read(row.Value)
	place := engine.Place{Table: engine.TableNumber(engine.NextToLastNumber(row.Key)), Slot: engine.LastNumber(row.Key)}
	size := r.Int()
	return garbage{place: place, size: size}, r.Close()
}

// discard records that no log refers to a pack any longer, so that Reclaim frees it. The caller holds mu.
func (s *Store) discard(c *change, e entry) {
	c.Set(garbageKey(e.place), fields.Writer(nil).Int(e.size))
	s.counters.garbageBytes += e.size
}

// usage returns the bytes that Reclaim can be expected to free, and the bytes that the logs hold.
func (s *Store) usage() (garbageBytes, heldBytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, log := range s.logs {
		heldBytes += log.Bytes
	}
	return s.counters.garbageBytes - s.stuckGarbageBytes.Load(), heldBytes
}

// isWorthReclaiming reports whether garbage has passed 2% of the store, or stands in the way of an append.
func (s *Store) isWorthReclaiming() bool {
	garbageBytes, heldBytes := s.usage()
	if garbageBytes > heldBytes/50 {
		return true
	}
	return garbageBytes > 0 && s.CheckSpace() != nil
}

// StuckGarbageError means that Reclaim could not free some space, because a table that also holds live batches
// is damaged, and so cannot be rewritten.
type StuckGarbageError struct {
	Bytes int64
}

func (e *StuckGarbageError) Error() string {
	return fmt.Sprintf("%s of what was pruned lies in damaged tables, and takes up space until the store is repaired",
		units.Size(e.Bytes))
}

// Reclaim gives the disk back the space of what has been pruned. It works one table at a time, so it needs little
// room itself, and mirroring goes on meanwhile.
func (s *Store) Reclaim(ctx context.Context) error {
	if err := s.operations.begin(); err != nil {
		return err
	}
	defer s.operations.end()
	s.maintenance.Lock()
	defer s.maintenance.Unlock()

	if err := s.Sync(); err != nil {
		return err
	}
	s.stuckGarbageBytes.Store(0)
	garbageBytes, heldBytes := s.usage()
	if err := s.reclaimTables(ctx); err != nil {
		return err
	}
	if stuckBytes := s.stuckGarbageBytes.Load(); stuckBytes > 0 {
		return &StuckGarbageError{Bytes: stuckBytes}
	}

	// After a small removal, Pebble's own compactions will shrink the index in time.
	if garbageBytes <= heldBytes/10 {
		return nil
	}
	return s.db.CompactIndex(ctx)
}

func (s *Store) reclaimTables(ctx context.Context) error {
	unvisited := kindSpan(garbageKind)
	for {
		next, found, err := first(engine.Decode(s.db.Index(), unvisited, decodeGarbage))
		if err != nil || !found {
			return err
		}
		if err := s.reclaimTable(ctx, next.place.Table); err != nil {
			return err
		}
		unvisited.Start = firstGarbageKey(next.place.Table + 1)
	}
}

func (s *Store) reclaimTable(ctx context.Context, table engine.TableNumber) error {
	span := engine.Span{Start: firstGarbageKey(table), End: firstGarbageKey(table + 1)}
	rows, err := collect(engine.Decode(s.db.Index(), span, decodeGarbage))
	if err != nil {
		return err
	}
	var erasePacks, deleteRows change
	var size int64
	for _, row := range rows {
		erasePacks.Erased = append(erasePacks.Erased, row.place)
		deleteRows.Delete(garbageKey(row.place))
		size += row.size
	}

	if err := s.commitUnlocked(erasePacks); err != nil {
		return err
	}
	isFreed, err := s.rewriteOrDrop(ctx, table)
	if err != nil {
		return err
	}
	if !isFreed {
		s.stuckGarbageBytes.Add(size)
		return nil
	}

	// The rows go only after the space is free, so that a crash cannot leave garbage of which nothing knows.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counters.garbageBytes -= size
	return s.stage(deleteRows)
}

// rewriteOrDrop frees the space of a table's erased packs. A damaged table cannot be rewritten, so it is dropped
// unread if no log refers to it, and otherwise stays as it is.
func (s *Store) rewriteOrDrop(ctx context.Context, table engine.TableNumber) (isFreed bool, err error) {
	err = s.db.CompactTable(ctx, table)
	if !IsDamage(err) {
		return err == nil, err
	}
	isInUse, err := s.isTableInUse(ctx, table)
	if err != nil || isInUse {
		return false, err
	}
	return true, s.db.DropTable(ctx, table)
}

// isTableInUse reports whether any log has a pack in a table. If none has, none ever will: new packs go to new
// tables, and a truncation only moves entries that exist. So the answer can come from a view, and the scan of every
// entry in the store holds up no writer.
func (s *Store) isTableInUse(ctx context.Context, table engine.TableNumber) (bool, error) {
	reader, logs, err := s.endLiveTableAndRead()
	if err != nil {
		return false, err
	}
	defer reader.Close()

	index := index{Index: reader.Index()}
	for _, log := range logs {
		for e, err := range index.entries(log, 0) {
			if err != nil {
				return false, err
			}
			if e.place.Table == table {
				return true, nil
			}
		}
		if err := ctx.Err(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// endLiveTableAndRead returns a reader, and the logs that it has, from an instant after which no pack joins a table
// that exists.
func (s *Store) endLiveTableAndRead() (*engine.Reader, []replica.LogID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.commit(endLiveTable()); err != nil {
		return nil, nil, err
	}
	reader, err := s.db.NewReader()
	return reader, slices.Collect(maps.Keys(s.logs)), err
}

// endLiveTable returns the change after which live writes go to a new table.
func endLiveTable() change {
	return change{Change: engine.Change{NewLiveTable: true}}
}
