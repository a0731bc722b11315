package store

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"replicate.example/replicate/internal/batch"
)

// Batch is a stored record batch.
type Batch struct {
	Data []byte // As the leader sent it. It is written over when the iteration moves on.

	// The offsets that it stands for in this read. Records outside them must be passed over: they lie
	// outside the range asked for, or the source had deleted them.
	StartOffset, EndOffset int64

	Transaction Transaction // The zero value outside a transaction.
}

// Batches yields the batches of a log that reach into the range from one offset up to another.
// Every byte is checked. After a *DamageError the iteration can go on; after any other error it ends.
func (v *View) Batches(log Log, from, to int64) iter.Seq2[Batch, error] {
	from, to = max(from, log.LogStart), min(to, log.LogEnd)
	return func(yield func(Batch, error) bool) {
		if from >= to {
			return
		}
		gaps, err := v.Gaps(log, from, to)
		if err != nil {
			yield(Batch{}, err)
			return
		}
		r := reader{log: log, next: from, to: to, gaps: gaps, heap: heap{index: v.index}, outcomes: newOutcomes(v.index, log, from)}
		defer r.heap.close()
		for e, err := range v.index.entries(log.ID, from) {
			if err != nil {
				yield(Batch{}, &DamageError{Log: log.Identity, StartOffset: r.next, EndOffset: to, Cause: err})
				return
			}
			if e.first >= to || !r.read(e, yield) || e.end >= to {
				return
			}
		}
	}
}

type reader struct {
	log      Log
	next, to int64
	gaps     []Gap
	heap     heap
	outcomes *outcomes
	buffer   []byte
}

// read yields a pack's batches, and reports whether to go on.
func (r *reader) read(e entry, yield func(Batch, error) bool) bool {
	data, err := r.heap.load(r.log, e, r.buffer[:0])
	if err != nil {
		r.next = e.end
		return yield(Batch{}, err) && isDamage(err)
	}
	r.buffer = data
	for b := range batch.All(data) {
		if b.End() <= r.next {
			continue
		}
		out := Batch{Data: b, StartOffset: r.start(b), EndOffset: min(b.End(), r.to)}
		if r.next = b.End(); out.StartOffset >= r.to {
			return false
		}
		if b.Transactional() {
			if out.Transaction, err = r.transaction(b); err != nil {
				out, err = Batch{}, &DamageError{r.log.Identity, out.StartOffset, out.EndOffset, err}
			}
		}
		if !yield(out, err) {
			return false
		}
		err = nil
	}
	return true
}

func (r *reader) start(b batch.Batch) int64 {
	start := r.next
	if base, known := b.BaseOffset(); known {
		start = max(start, base)
	}
	for len(r.gaps) > 0 && r.gaps[0].EndOffset < b.End() {
		if r.gaps[0].Reason == ReasonSourceRetention {
			start = max(start, r.gaps[0].EndOffset)
		}
		r.gaps = r.gaps[1:]
	}
	return start
}

func (r *reader) transaction(b batch.Batch) (Transaction, error) {
	t, covered, err := r.outcomes.of(b)
	switch {
	case err != nil || covered:
		return t, err
	case b.Control():
		return Transaction{}, nil
	}
	return t, errors.New("the transaction index does not cover them")
}

// TimestampType says who set a record's timestamp.
type TimestampType int8

// The types of timestamp.
const (
	NoTimestamp   TimestampType = -1 // Message format 0 has none.
	CreateTime    TimestampType = 0
	LogAppendTime TimestampType = 1
)

// Record is a decoded record. A nil key or value is null, which differs from empty.
type Record struct {
	Offset        int64
	Timestamp     int64 // In milliseconds; -1 if there is none.
	TimestampType TimestampType
	Key, Value    []byte
	Headers       []Header

	// These are -1 where unknown.
	LeaderEpoch   int32
	ProducerID    int64
	ProducerEpoch int16

	Codec         int8 // Of its batch: 0 for none, then gzip, snappy, lz4 and zstd.
	Transactional bool
}

// Header is a record header.
type Header struct {
	Key   string
	Value []byte
}

// Isolation is a consumer's isolation level.
type Isolation int8

// The isolation levels.
const (
	ReadCommitted   Isolation = iota // Hide aborted and undecided transactions, and stop at the last stable offset.
	ReadUncommitted                  // Show every record.
)

// Records yields what a consumer would read from one offset up to another. The records may be kept.
// Errors are as for Batches, and the iteration can also go on past a batch that cannot be decoded.
func (v *View) Records(log Log, from, to int64, isolation Isolation) iter.Seq2[Record, error] {
	if isolation == ReadCommitted {
		to = min(to, log.LastStableOffset())
	}
	return func(yield func(Record, error) bool) {
		for b, err := range v.Batches(log, from, to) {
			var records []Record
			if err == nil && (isolation == ReadUncommitted || b.Transaction.Outcome == Committed) {
				if records, err = b.Records(); err != nil {
					err = fmt.Errorf("%s: %w", log.Identity, err)
				}
			}
			if err != nil && !yield(Record{}, err) {
				return
			}
			for _, r := range records {
				if !yield(r, nil) {
					return
				}
			}
		}
	}
}

// Records decodes the batch's records within its offsets. They may be kept. A control batch has none.
// A batch that decompresses to more than 256 MiB is refused.
func (b Batch) Records() ([]Record, error) {
	raw, err := batch.Next(b.Data)
	if raw == nil || raw.Control() {
		return nil, err
	}
	if raw.Codec() == 0 {
		raw = slices.Clone(raw)
	}
	decoded, err := raw.Records()
	if err != nil {
		return nil, fmt.Errorf("offsets %d to %d: %w", b.StartOffset, b.EndOffset-1, err)
	}
	records := make([]Record, 0, len(decoded))
	for _, r := range decoded {
		if r.Offset < b.StartOffset || r.Offset >= b.EndOffset {
			continue
		}
		record := Record{
			Offset: r.Offset, Timestamp: batch.Timestamp(r), TimestampType: TimestampType(r.Attrs.TimestampType()),
			Key: r.Key, Value: r.Value, LeaderEpoch: raw.Epoch(), ProducerID: raw.ProducerID(),
			ProducerEpoch: raw.ProducerEpoch(), Codec: raw.Codec(), Transactional: raw.Transactional(),
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, Header(h))
		}
		records = append(records, record)
	}
	return records, nil
}
