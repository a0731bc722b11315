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
	Log    replica.Log // The log as it was when the removal was planned.
	Before int64       // The log's new start offset.
	Whole  bool        // Remove the log itself too.
	Bytes  int64       // How many bytes of batches go.
	Reason replica.Reason
}

// PlanWhole describes the removal of a whole log.
func PlanWhole(log replica.Log) Removal {
	return Removal{Log: log, Before: log.LogEnd, Whole: true, Bytes: log.Bytes, Reason: replica.ReasonRequested}
}

// PlanBefore describes the removal of a log's records before an offset.
func (v *View) PlanBefore(log replica.Log, offset int64) (Removal, error) {
	removal := Removal{Log: log, Before: min(max(offset, log.LogStart), log.LogEnd), Reason: replica.ReasonRequested}
	for e, err := range v.index.entries(log.ID, 0) {
		if err != nil {
			return removal, err
		}
		if e.endOffset <= removal.Before {
			removal.Bytes += e.size
			continue
		}

		rest, isTrimmed, err := v.index.trimPack(log, e, removal.Before)
		if isTrimmed {
			removal.Bytes += e.size - rest.size
		}
		return removal, err
	}
	return removal, nil
}

// trimPack returns a pack without its batches that end at or before an offset. It returns false if the pack has no
// such batches. It also returns false if the pack is damaged: the pack then stays whole, and readers pass over
// whatever lies below the log start.
func (x index) trimPack(log replica.Log, e entry, offset int64) (rest pack, isTrimmed bool, err error) {
	if e.firstOffset >= offset {
		return pack{}, false, nil
	}
	data, err := x.loadPack(log, e)
	if IsDamage(err) {
		return pack{}, false, nil
	}
	if err != nil {
		return pack{}, false, err
	}
	removedBatches, keptBatches := splitAt(data, offset)
	return newPack(log.ID, keptBatches, e.replacement()), len(removedBatches) > 0, nil
}

// Prune carries out the removals in bounded steps, between which mirroring goes on. Each step is atomic, and an
// interrupted call can be made again. Reclaim then frees the disk space.
func (s *Store) Prune(ctx context.Context, removals []Removal) error {
	if err := s.checkBeforePruning(removals); err != nil {
		return err
	}
	if len(removals) == 0 {
		return nil
	}

	s.db.Space().ReleaseReserveIfShort()
	for _, removal := range removals {
		if err := s.pruneLog(ctx, removal); err != nil {
			return err
		}
	}
	return s.Sync()
}

// checkBeforePruning refuses a request as a whole, before any part of it is carried out.
func (s *Store) checkBeforePruning(removals []Removal) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}

	for _, removal := range removals {
		log, exists := s.logs[removal.Log.ID]
		if !exists {
			continue // An earlier call has removed the log.
		}
		if removal.Whole && log.Status.State.Active() {
			return fmt.Errorf("%s is being mirrored and would be fetched again: first run the mirror without it",
				log.Identity)
		}
		// A policy is not refused. It removes what the archive has, and the rest some other time.
		if removal.Reason == replica.ReasonRetention {
			continue
		}
		if err := s.settings.checkRemoval(log, removal); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) pruneLog(ctx context.Context, removal Removal) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Close waits for this operation, and must not have to wait for every step of a large removal.
		if err := s.operations.checkOpen(); err != nil {
			return err
		}
		done, err := s.pruneStep(removal)
		if errors.Is(err, replica.ErrNoLog) {
			return nil
		}
		if err != nil || done {
			return err
		}
	}
}

// pruneStep stages one change that brings a log nearer to the removal, and reports whether that was the last.
func (s *Store) pruneStep(removal Removal) (done bool, err error) {
	s.lockLog(removal.Log.ID)
	defer s.mu.Unlock()
	log, err := s.stagedLog(removal.Log.ID)
	if err != nil {
		return false, err
	}

	// The log may have been truncated, or its archive changed, since the removal was planned.
	target := min(removal.Before, s.settings.removableBefore(log))
	if removal.Whole {
		if err := s.settings.checkRemoval(log, removal); err != nil {
			return false, err
		}
		target = log.LogEnd
	} else if target <= log.LogStart {
		return true, nil
	}

	if !s.indexIsCurrent(log, target) {
		if err := s.drain(); err != nil {
			return false, err
		}
	}
	var c change
	step, err := s.index().choosePacks(log, target, s.db.Sizes().RowsPerStep)
	if err != nil {
		return false, err
	}
	if err := s.index().deleteRowsBefore(&c, log.ID, step.newStart); err != nil {
		return false, err
	}

	// Nothing can fail from here on, so the staged state may change.
	for _, e := range step.dropped {
		s.discard(&c, e)
		log.Bytes -= e.size
	}
	if step.trimmed.exists() {
		c.packs = []pack{step.trimmed}
		log.Bytes += step.trimmed.size
	}
	s.recordPruning(&c, log, removal, step.newStart)

	done = step.newStart == target
	if done && removal.Whole {
		c.removeLog(log)
	} else {
		c.logs = []replica.Log{withLogStart(log, step.newStart, s.settings.hasArchive())}
	}
	return done, s.stage(c)
}

// indexIsCurrent reports whether the index has a log's rows up to an offset just as they are staged. Pruning decides
// by those rows, and would otherwise have to wait for a commit at each step.
func (s *Store) indexIsCurrent(staged replica.Log, offset int64) bool {
	durable, exists := s.durable.get(staged.ID)
	if !exists || durable.LogStart != staged.LogStart {
		return false
	}
	return durable.LogEnd > offset || durable.LogEnd == staged.LogEnd
}

// prunedPacks is what one step of pruning does to a log's packs.
type prunedPacks struct {
	newStart int64   // The log's start after the step.
	dropped  []entry // The packs that the log gives up.
	trimmed  pack    // What is left of the last dropped pack, if the new start lies within that pack.
}

// choosePacks returns the next step towards a log start, which drops no more than so many packs.
func (x index) choosePacks(log replica.Log, target int64, maxPacks int) (prunedPacks, error) {
	step := prunedPacks{newStart: target}
	for e, err := range x.entries(log.ID, log.LogStart) {
		if err != nil {
			return step, err
		}
		if e.endOffset > target {
			rest, isTrimmed, err := x.trimPack(log, e, target)
			if isTrimmed {
				step.dropped = append(step.dropped, e)
				step.trimmed = rest
			}
			return step, err
		}

		step.dropped = append(step.dropped, e)
		if len(step.dropped) == maxPacks && e.endOffset < target {
			step.newStart = e.endOffset
			break
		}
	}
	return step, nil
}

// deleteRowsBefore adds to a change the deletion of the rows that describe only offsets before a log's new start.
func (x index) deleteRowsBefore(c *change, log replica.LogID, start int64) error {
	gaps, err := x.gaps(log)
	if err != nil {
		return err
	}
	for _, gap := range gaps {
		if gap.PrunedBy(start) {
			c.Delete(gap.key(log))
		}
	}
	c.DeleteRange(rowsBelow(log, packRows, start))
	c.DeleteRange(rowsBelow(log, transactionRows, start+1))

	// A transaction that was given up right at the new start is written again, as the archive may not have it yet.
	undecided, err := x.undecidedAt(log, start)
	if err != nil {
		return err
	}
	for _, transaction := range undecided {
		c.putTransaction(log, transaction)
	}
	return nil
}

// recordPruning adds one step of a removal to the removal's event. The caller holds mu.
func (s *Store) recordPruning(c *change, log replica.Log, removal Removal, newStart int64) {
	// Each request gets an event of its own, while a policy keeps extending one.
	isFirstStep := log.LogStart == removal.Log.LogStart
	if isFirstStep && removal.Reason != replica.ReasonRetention {
		delete(s.ongoing, ongoingKey{log: log.ID, kind: replica.EventPrune, reason: removal.Reason})
	}

	isEmptyHandover := removal.Reason == replica.ReasonHandedOver && newStart <= log.LogStart
	if !isEmptyHandover {
		s.recordOngoing(c, log.ID, newEvent(log, replica.EventPrune, removal.Reason, log.LogStart, newStart), time.Time{})
	}
}

// withLogStart returns a log as pruning leaves it. In a store with an archive the log keeps its epochs, because they
// still describe what the archive holds, and the follower compares them with the leader's.
func withLogStart(log replica.Log, start int64, hasArchive bool) replica.Log {
	startsAfterGap := start > log.BatchEnd
	log.LogStart = start
	log.BatchEnd = max(log.BatchEnd, start)

	switch {
	case hasArchive && startsAfterGap:
		log.LastEpoch = checkpoint.Unknown // No batch ends where the log now starts.
	case hasArchive:
	case log.Bytes == 0:
		log.LastEpoch = checkpoint.Unknown
		log.MaxTimestamp = checkpoint.Unknown
		log.Epochs = epochcache.Cache{}
	default:
		log.Epochs = log.Epochs.TruncateFromStart(start)
	}
	return log
}

// removeLog deletes all that is left of a log whose packs have been discarded.
func (c *change) removeLog(log replica.Log) {
	c.forgetUploadStates(log)
	c.DeleteRange(allRows(log.ID))
	c.Delete(logKey(identityKind, log.ID))
	c.Delete(logKey(epochsKind, log.ID))
	c.removed = append(c.removed, log.ID)
}
