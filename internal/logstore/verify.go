package logstore

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

var wholeIndex = span{[]byte{0}, []byte{0xff}}

// VerifyIndex reads both copies of the index. It fails if either is damaged or they differ.
// Opening the store with Options.Repair mends one from the other.
func (v *View) VerifyIndex() error { return v.index.compareCopies() }

func (x index) compareCopies() error {
	var sums [len(indexCopies)]uint64
	for i, prefix := range indexCopies {
		sum := fnv.New64a()
		err := x.scanCopy(prefix, wholeIndex, false, func(r row) bool {
			_, _ = sum.Write(r.key)
			_, _ = sum.Write(r.value)
			return true
		})
		if err != nil {
			return fmt.Errorf("one of the index's two copies is damaged: %w", err)
		}
		sums[i] = sum.Sum64()
	}
	if sums[0] != sums[1] {
		return errors.New("the index's two copies differ")
	}
	return nil
}

// Verify reads all of a log, and checks its checksums, offsets, epochs, transactions and checkpoint
// against each other. It returns what is wrong, with neighbouring ranges of one cause joined.
func (v *View) Verify(ctx context.Context, log replica.Log) ([]*replica.DamageError, error) {
	gaps, err := v.Gaps(log, 0, log.LogEnd)
	if err != nil {
		return nil, err
	}
	a := audit{log: log, gaps: gaps, heap: heap{index: v.index}, outcomes: newOutcomes(v.index, log, log.LogStart),
		epochs: log.Epochs.Entries(), last: entry{maxSoFar: checkpoint.Unknown}, markers: map[int64]bool{}}
	defer a.heap.close()
	var stop func()
	a.nextEnded, stop = iter.Pull2(decoded(v.index, rowsFrom(log.ID, transactionRows, 0), decodeTransaction))
	defer stop()
	for e, err := range v.index.entries(log.ID, 0) {
		if ctx.Err() != nil {
			return a.found, ctx.Err()
		}
		if err != nil {
			a.report(max(a.last.end, log.LogStart), log.LogEnd, err)
			return a.found, nil
		}
		if err := a.pack(e); err != nil {
			return a.found, err
		}
	}
	a.checkpoint()
	return a.found, nil
}

type audit struct {
	log       replica.Log
	gaps      []replica.Gap
	heap      heap
	outcomes  *outcomes
	epochs    []epochcache.Entry
	found     []*replica.DamageError
	buffer    []byte
	last      entry
	bytes     int64
	end       int64          // Of the last batch read.
	markers   map[int64]bool // The ends of this pack's markers.
	nextEnded func() (replica.Transaction, error, bool)
	ended     replica.Transaction // The first row not yet matched with a marker.
}

func (a *audit) report(start, end int64, cause error) {
	if n := len(a.found); n > 0 && a.found[n-1].Cause.Error() == cause.Error() && a.found[n-1].EndOffset >= min(start, a.last.end) {
		a.found[n-1].EndOffset = max(end, a.found[n-1].EndOffset)
		return
	}
	a.found = append(a.found, &replica.DamageError{Log: a.log.Identity, StartOffset: start, EndOffset: max(end, start+1), Cause: cause})
}

func (a *audit) require(ok bool, start, end int64, problem string) {
	if !ok {
		a.report(start, end, errors.New(problem))
	}
}

func (a *audit) pack(e entry) error {
	defer func() { a.last, a.bytes = e, a.bytes+e.size }()
	a.require(e.first >= a.last.end && e.end > a.log.LogStart && e.end <= a.log.LogEnd, e.first, e.end, "their index entry is out of order")
	a.require(e.maxSoFar >= max(a.last.maxSoFar, e.maxTimestamp), e.first, e.end, "the time index is out of order")
	clear(a.markers)
	data, err := a.heap.load(a.log, e, a.buffer[:0])
	if damage := (*replica.DamageError)(nil); errors.As(err, &damage) {
		a.report(damage.StartOffset, damage.EndOffset, damage.Cause)
		a.endedUpTo(e.end, false)
		return nil
	} else if err != nil {
		return err
	}
	a.buffer = data
	want := describe(a.log.ID, data, e.first, e.maxSoFar, e.storedAt).entry
	want.place = e.place
	a.require(want == e, e.first, e.end, "their index entry does not describe them")
	for b := range batch.All(data) {
		base, _ := b.BaseOffset()
		a.require(base >= a.end, base, b.End(), "their offsets do not rise")
		if a.end = b.End(); a.end > a.log.LogStart {
			a.epoch(b, base)
			a.transaction(b, base)
		}
	}
	a.endedUpTo(e.end, true)
	return nil
}

func (a *audit) epoch(b batch.Batch, base int64) {
	for len(a.epochs) > 1 && a.epochs[1].StartOffset < b.End() {
		a.epochs = a.epochs[1:]
	}
	cached := int32(checkpoint.Unknown)
	if len(a.epochs) > 0 && a.epochs[0].StartOffset < b.End() {
		cached = a.epochs[0].Epoch
	}
	// A batch whose epoch fell is not in the cache, but the first of each entry has the entry's epoch.
	first := cached >= 0 && a.epochs[0].StartOffset >= base && a.epochs[0].StartOffset > a.log.LogStart
	a.require(b.Epoch() == cached || b.Epoch() < cached && !first, base, b.End(), "the epoch cache does not match them")
}

func (a *audit) transaction(b batch.Batch, base int64) {
	if !b.Transactional() {
		return
	}
	t, covered, err := a.outcomes.of(b)
	marker, markerErr := b.Marker()
	if err = errors.Join(err, markerErr); err != nil {
		a.report(base, b.End(), err)
		return
	}
	const problem = "the transaction index does not match them"
	if marker == batch.NoMarker {
		a.require(covered || b.Control(), base, b.End(), problem)
	} else if covered {
		want := map[batch.Marker]replica.Outcome{batch.CommitMarker: replica.Committed, batch.AbortMarker: replica.Aborted, batch.CleanedMarker: replica.Undecided}
		a.require(t.EndOffset == b.End() && t.Outcome == want[marker], base, b.End(), problem)
		a.markers[b.End()] = true
	}
}

// endedUpTo passes the transactions that end by an offset, each of which must have had its marker.
func (a *audit) endedUpTo(end int64, readable bool) {
	for a.ended.EndOffset <= end {
		if t := a.ended; readable && t.EndOffset > 0 && t.Outcome != replica.Undecided && !a.markers[t.EndOffset] && !a.inGap(t.EndOffset-1) {
			a.report(t.FirstOffset, t.EndOffset, errors.New("the transaction index names a marker that is not there"))
		}
		next, err, ok := a.nextEnded()
		if err != nil {
			a.report(end-1, a.log.LogEnd, err)
		}
		if a.ended = next; !ok || err != nil {
			a.ended = replica.Transaction{EndOffset: 1<<63 - 1}
			return
		}
	}
}

func (a *audit) inGap(offset int64) bool {
	return slices.ContainsFunc(a.gaps, func(g replica.Gap) bool { return g.StartOffset <= offset && offset < g.EndOffset })
}

func (a *audit) checkpoint() {
	log := a.log
	clear(a.markers)
	a.endedUpTo(1<<63-2, true)
	ok := a.bytes == log.Bytes && max(a.last.end, log.LogStart) == log.BatchEnd && (log.BatchEnd == log.LogEnd || a.inGap(log.LogEnd-1))
	if a.last.size > 0 {
		ok = ok && a.last.lastEpoch == log.LastEpoch && a.last.maxSoFar <= log.MaxTimestamp
	}
	a.require(ok, log.LogStart, log.LogEnd, "the checkpoint does not match the batches")
	if entries := log.Epochs.Entries(); len(entries) > 0 {
		a.require(entries[len(entries)-1].StartOffset < log.LogEnd, log.LogStart, log.LogEnd, "the epoch cache reaches past the log")
	}
}
