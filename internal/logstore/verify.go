package logstore

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/replica"
)

// VerifyIndex reads both copies of the index. If either is damaged, or the two differ, it returns a
// *replica.IndexDamageError. Opening the store with Options.Repair mends one copy from the other.
func (v *View) VerifyIndex() error {
	err := v.index.CompareCopies()
	if IsDamage(err) {
		return &replica.IndexDamageError{Cause: err}
	}
	return err
}

// Verify reads all of a log, and checks its checksums, offsets, epochs, transactions and checkpoint against each
// other. It returns the damage, with neighbouring ranges of one cause joined. An error means that Verify could not
// finish, and says nothing about the rest of the log.
func (v *View) Verify(ctx context.Context, log replica.Log) ([]*replica.DamageError, error) {
	gaps, err := v.Gaps(log, 0, log.LogEnd)
	if err != nil {
		return nil, err
	}
	nextEnded, stop := iter.Pull2(v.index.transactions(rowsFrom(log.ID, transactionRows, 0)))
	defer stop()

	verifier := &logVerifier{
		log:          log,
		gaps:         gaps,
		packs:        v.index.Packs(),
		transactions: newTransactionFinder(v.index, log, log.LogStart),
		epochs:       log.Epochs.Entries(),
		previous:     entry{logMaxTimestamp: checkpoint.Unknown},
		markerEnds:   map[int64]bool{},
		nextEnded:    nextEnded,
	}
	defer verifier.packs.Close()
	err = verifier.checkLog(ctx, v.index.entries(log.ID, 0))
	return verifier.damage, err
}

// logVerifier is the work of one Verify.
//
// Checksums show that bytes are as they were written, but not that the index was written rightly. So the verifier
// walks a log's batches once, works out from them what each kind of row should say, and compares. Its methods record
// damage and go on. They return an error only for a failure that is not damage.
//
// The texts of the problems are part of the output of verify, where they follow the offsets concerned.
type logVerifier struct {
	log          replica.Log
	gaps         []replica.Gap
	packs        engine.PackReader
	buffer       []byte
	transactions *transactionFinder

	epochs       []epochcache.Entry // The epoch cache, from the entry that covers the last batch read.
	previous     entry              // The last pack that was checked.
	totalBytes   int64              // Of the packs that were checked.
	lastBatchEnd int64

	// Each row of an ended transaction must match a marker. The rows are passed in step with the packs.
	markerEnds map[int64]bool // The end offsets of the markers in the pack that is being checked.
	nextEnded  func() (replica.Transaction, error, bool)
	unmatched  replica.Transaction // The first row that has not been matched with a marker.

	damage []*replica.DamageError
}

func (v *logVerifier) checkLog(ctx context.Context, entries iter.Seq2[entry, error]) error {
	for e, err := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			return v.reportIfDamage(max(v.previous.endOffset, v.log.LogStart), v.log.LogEnd, err)
		}
		if err := v.checkPack(e); err != nil {
			return err
		}
		v.previous = e
		v.totalBytes += e.size
	}

	// Any rows that are left lie beyond the last batch, where there is no marker.
	clear(v.markerEnds)
	if err := v.matchTransactionsUpTo(afterLastTransaction-1, packWasRead); err != nil {
		return err
	}
	v.checkCheckpoint()
	return nil
}

// report records damage, joined to the last damage if the two have the same cause and no sound pack lies between.
func (v *logVerifier) report(start, end int64, cause error) {
	if len(v.damage) > 0 {
		last := v.damage[len(v.damage)-1]
		isNeighbour := last.EndOffset >= min(start, v.previous.endOffset)
		if isNeighbour && last.Cause.Error() == cause.Error() {
			last.EndOffset = max(last.EndOffset, end)
			return
		}
	}
	v.damage = append(v.damage, damageAt(v.log, start, max(end, start+1), cause))
}

// reportIfDamage records the error of a read if that error is damage, and otherwise returns it.
func (v *logVerifier) reportIfDamage(start, end int64, err error) error {
	if !IsDamage(err) {
		return failureAt(v.log, start, end, err)
	}
	v.report(start, end, err)
	return nil
}

func (v *logVerifier) require(ok bool, start, end int64, problem string) {
	if !ok {
		v.report(start, end, engine.MarkDamage(errors.New(problem)))
	}
}

func (v *logVerifier) checkPack(e entry) error {
	followsPrevious := e.firstOffset >= v.previous.endOffset
	endsWithinLog := e.endOffset > v.log.LogStart && e.endOffset <= v.log.LogEnd
	v.require(followsPrevious && endsWithinLog, e.firstOffset, e.endOffset, "their index entry is out of order")

	timeRises := e.logMaxTimestamp >= max(v.previous.logMaxTimestamp, e.maxTimestamp)
	v.require(timeRises, e.firstOffset, e.endOffset, "the time index is out of order")

	clear(v.markerEnds)
	data, err := appendPack(v.buffer[:0], &v.packs, v.log, e)
	if damage, ok := errors.AsType[*replica.DamageError](err); ok {
		v.report(damage.StartOffset, damage.EndOffset, damage.Cause)
		return v.matchTransactionsUpTo(e.endOffset, packIsDamaged)
	}
	if err != nil {
		return err
	}
	v.buffer = data

	expected := newPack(v.log.ID, data, e.replacement()).entry
	expected.place = e.place
	v.require(e == expected, e.firstOffset, e.endOffset, "their index entry does not describe them")

	for b := range batch.All(data) {
		if err := v.checkBatch(b); err != nil {
			return err
		}
	}
	return v.matchTransactionsUpTo(e.endOffset, packWasRead)
}

func (v *logVerifier) checkBatch(b batch.Batch) error {
	baseOffset, _ := b.BaseOffset()
	v.require(baseOffset >= v.lastBatchEnd, baseOffset, b.End(), "their offsets do not rise")
	v.lastBatchEnd = b.End()

	// Pruning leaves a pack whole if it cannot read the pack, but deletes the other rows before the log start.
	if b.End() <= v.log.LogStart {
		return nil
	}
	v.checkEpoch(b, baseOffset)
	return v.checkTransaction(b, baseOffset)
}

func (v *logVerifier) checkEpoch(b batch.Batch, baseOffset int64) {
	for len(v.epochs) > 1 && v.epochs[1].StartOffset < b.End() {
		v.epochs = v.epochs[1:]
	}
	cachedEpoch := int32(checkpoint.Unknown)
	beginsEpoch := false
	if len(v.epochs) > 0 && v.epochs[0].StartOffset < b.End() {
		cached := v.epochs[0]
		cachedEpoch = cached.Epoch
		beginsEpoch = cached.Epoch >= 0 && cached.StartOffset >= baseOffset && cached.StartOffset > v.log.LogStart
	}

	// The cache has no entry for a batch whose epoch fell, but the batch at which an entry starts has the entry's epoch.
	epochFell := b.Epoch() < cachedEpoch && !beginsEpoch
	v.require(b.Epoch() == cachedEpoch || epochFell, baseOffset, b.End(), "the epoch cache does not match them")
}

func (v *logVerifier) checkTransaction(b batch.Batch, baseOffset int64) error {
	if !b.Transactional() {
		return nil
	}
	transaction, covered, indexErr := v.transactions.find(b)
	if indexErr != nil && !IsDamage(indexErr) {
		return failureAt(v.log, baseOffset, b.End(), indexErr)
	}
	marker, markerErr := b.Marker()
	if err := errors.Join(indexErr, markerErr); err != nil {
		v.report(baseOffset, b.End(), engine.MarkDamage(err))
		return nil
	}

	const problem = "the transaction index does not match them"
	outcome, isMarker := replica.OutcomeOf(marker)
	if !isMarker {
		v.require(covered || b.Control(), baseOffset, b.End(), problem)
	} else if covered {
		v.require(transaction.EndOffset == b.End() && transaction.Outcome == outcome, baseOffset, b.End(), problem)
		v.markerEnds[b.End()] = true
	}
	return nil
}

// afterLastTransaction is the end offset of logVerifier.unmatched once no row is left.
const afterLastTransaction = math.MaxInt64

// packState says whether the markers of a pack are known.
type packState bool

const (
	packWasRead   packState = true
	packIsDamaged packState = false
)

// matchTransactionsUpTo passes the rows of the transactions that end at or before an offset. Each must have had its
// marker in the pack that was just checked, unless it is undecided or its marker was lost in a gap.
func (v *logVerifier) matchTransactionsUpTo(end int64, state packState) error {
	for v.unmatched.EndOffset <= end {
		row := v.unmatched
		isRow := row.EndOffset > 0 // Before the first row has been read, unmatched is the zero value.
		if isRow && state == packWasRead && row.Outcome != replica.Undecided {
			hasMarker := v.markerEnds[row.EndOffset] || v.isInGap(row.EndOffset-1)
			v.require(hasMarker, row.FirstOffset, row.EndOffset, "the transaction index names a marker that is not there")
		}

		next, err, ok := v.nextEnded()
		if !ok || err != nil {
			next = replica.Transaction{EndOffset: afterLastTransaction}
		}
		v.unmatched = next
		if err != nil {
			return v.reportIfDamage(end-1, v.log.LogEnd, err)
		}
	}
	return nil
}

func (v *logVerifier) isInGap(offset int64) bool {
	return slices.ContainsFunc(v.gaps, func(gap replica.Gap) bool { return gap.Contains(offset) })
}

func (v *logVerifier) checkCheckpoint() {
	log, lastPack := v.log, v.previous
	sizeMatches := v.totalBytes == log.Bytes
	batchEndMatches := max(lastPack.endOffset, log.LogStart) == log.BatchEnd
	logEndMatches := log.BatchEnd == log.LogEnd || v.isInGap(log.LogEnd-1)
	lastBatchMatches := !lastPack.exists() ||
		lastPack.lastEpoch == log.LastEpoch && lastPack.logMaxTimestamp <= log.MaxTimestamp
	v.require(sizeMatches && batchEndMatches && logEndMatches && lastBatchMatches,
		log.LogStart, log.LogEnd, "the checkpoint does not match the batches")

	if epochs := log.Epochs.Entries(); len(epochs) > 0 {
		latest := epochs[len(epochs)-1]
		v.require(latest.StartOffset < log.LogEnd, log.LogStart, log.LogEnd, "the epoch cache reaches past the log")
	}
}
