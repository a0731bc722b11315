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
		defer r.close()
		for e, err := range v.index.entries(log.ID, from) {
			if err != nil {
				if r.finish(yield) {
					yield(Batch{}, &DamageError{Log: log.Identity, StartOffset: r.next, EndOffset: to, Cause: err})
				}
				return
			}
			if e.first < to && !r.add(e, yield) {
				return
			}
			if e.end >= to {
				break
			}
		}
		r.finish(yield)
	}
}

// A long read loads and checks stretches of packs on other goroutines. A read as short as a fetch
// does not, since it would throw away what lay ahead.
const (
	longRead       = 16 << 20
	stretchSize    = 1 << 20
	stretchesAhead = 3
)

type reader struct {
	log      Log
	next, to int64
	gaps     []Gap
	heap     heap
	outcomes *outcomes
	buffer   []byte

	size    int64 // Of the packs so far.
	filling stretch
	started []*stretch
}

// close waits for the loads, which must not outlive the view.
func (r *reader) close() {
	for _, s := range r.started {
		<-s.done
	}
	r.heap.close()
}

// add takes the next pack. Like finish, deliver and read, it reports whether to go on.
func (r *reader) add(e entry, yield func(Batch, error) bool) bool {
	if r.size += e.size; r.size <= longRead {
		var err error
		r.buffer, err = r.heap.load(r.log, e, r.buffer[:0])
		return r.read(e, r.buffer, err, yield)
	}
	r.filling.entries = append(r.filling.entries, e)
	if r.filling.size += e.size; r.filling.size < stretchSize {
		return true
	}
	r.startLoading()
	return len(r.started) <= stretchesAhead || r.deliver(yield)
}

func (r *reader) startLoading() {
	s := r.filling
	s.done = make(chan struct{})
	r.filling, r.started = stretch{}, append(r.started, &s)
	go s.load(r.heap.index, r.log)
}

func (r *reader) finish(yield func(Batch, error) bool) bool {
	if r.filling.size > 0 {
		r.startLoading()
	}
	for len(r.started) > 0 {
		if !r.deliver(yield) {
			return false
		}
	}
	return true
}

// deliver reads the oldest stretch, whose memory then serves for the next.
func (r *reader) deliver(yield func(Batch, error) bool) bool {
	s := r.started[0]
	<-s.done
	r.filling.data, r.started = s.data[:0], r.started[1:]
	rest := s.data
	for i, e := range s.entries {
		var data []byte
		if s.errs[i] == nil {
			data, rest = rest[:e.size], rest[e.size:]
		}
		if !r.read(e, data, s.errs[i], yield) {
			return false
		}
	}
	return true
}

// read yields a pack's batches, or the error of loading them.
func (r *reader) read(e entry, data []byte, err error, yield func(Batch, error) bool) bool {
	if err != nil {
		r.next = e.end
		return yield(Batch{}, err) && isDamage(err)
	}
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
		ahead := lookahead{log: log, yield: yield, size: firstRun}
		for b, err := range v.Batches(log, from, to) {
			hidden := err == nil && isolation == ReadCommitted && b.Transaction.Outcome != Committed
			if !hidden && !ahead.add(b, err) {
				return
			}
		}
		ahead.finish()
	}
}

// Runs start short, so that a reader who wants one record does not pay for thousands.
const (
	firstRun, longestRun = 1 << 10, 128 << 10 // In bytes as stored.
	runsAhead            = 4
	runBudget            = 4 << 20 // Of decoded bytes. What lies past it waits for the reader.
	recordOverhead       = 128     // Roughly what a Record takes, without its contents.
	headerOverhead       = 40
)

// lookahead decodes runs of batches on other goroutines, and yields their records in order. Those
// goroutines touch only their own run, so one that is abandoned needs no waiting for.
type lookahead struct {
	log     Log
	yield   func(Record, error) bool
	size    int
	filling *run
	started []*run
}

// run is neighbouring batches. The first of them have been decoded once done is closed.
type run struct {
	data    []byte
	steps   []runStep
	records []Record
	decoder batch.Decoder
	done    chan struct{}
}

// runStep is a batch, or the error that stands in its place.
type runStep struct {
	Batch
	err     error
	decoded bool
	count   int // Of its records in the run.
}

// add takes what Batches has yielded, and reports whether to go on.
func (l *lookahead) add(b Batch, err error) bool {
	if l.filling == nil {
		l.filling = new(run)
	}
	r := l.filling
	r.data = append(r.data, b.Data...)
	b.Data = r.data[len(r.data)-len(b.Data):]
	if r.steps = append(r.steps, runStep{Batch: b, err: err}); err == nil && len(r.data) < l.size {
		return true
	}
	r.done = make(chan struct{})
	go r.decode()
	l.filling, l.started, l.size = nil, append(l.started, r), min(2*l.size, longestRun)
	// A very large batch is not joined by others.
	for len(l.started) > runsAhead || len(l.started) > 0 && len(r.data) > runBudget {
		oldest := l.started[0]
		if !l.deliver(oldest) {
			return false
		}
		l.filling, l.started = &run{data: oldest.data[:0], steps: oldest.steps[:0], records: oldest.records[:0], decoder: oldest.decoder}, l.started[1:]
	}
	return true
}

func (l *lookahead) finish() {
	if l.filling != nil {
		l.started = append(l.started, l.filling)
	}
	for _, r := range l.started {
		if !l.deliver(r) {
			return
		}
	}
}

// decode leaves a batch that is large or cannot be decoded to deliver, which takes them one at a time.
func (r *run) decode() {
	defer close(r.done)
	r.decoder.Small = true
	for i, spent := 0, 0; i < len(r.steps) && spent < runBudget; i++ {
		step := &r.steps[i]
		records, size, err := step.appendRecords(r.records, &r.decoder)
		if err != nil {
			return
		}
		step.decoded, step.count = true, len(records)-len(r.records)
		r.records, spent = records, spent+size
	}
}

func (l *lookahead) deliver(r *run) bool {
	if r.done != nil {
		<-r.done
	}
	rest := r.records
	for _, step := range r.steps {
		records, err := rest[:step.count], step.err
		if rest = rest[step.count:]; err == nil && !step.decoded {
			if records, err = step.Records(); err != nil {
				err = fmt.Errorf("%s: %w", l.log.Identity, err)
			}
		}
		if err != nil && !l.yield(Record{}, err) {
			return false
		}
		for i := range records {
			if !l.yield(records[i], nil) {
				return false
			}
		}
	}
	return true
}

// Records decodes the batch's records within its offsets. They may be kept. A control batch has none.
// A batch that decompresses to more than 256 MiB is refused.
func (b Batch) Records() ([]Record, error) {
	records, _, err := b.appendRecords(nil, new(batch.Decoder))
	return records, err
}

// appendRecords also returns roughly how much memory the batch's records take.
func (b Batch) appendRecords(records []Record, decoder *batch.Decoder) (_ []Record, size int, _ error) {
	raw, err := batch.Next(b.Data)
	if raw == nil || raw.Control() {
		return records, 0, err
	}
	if raw.Codec() == 0 {
		raw = slices.Clone(raw)
	}
	decoded, err := decoder.Records(raw)
	if err != nil {
		return records, 0, fmt.Errorf("offsets %d to %d: %w", b.StartOffset, b.EndOffset-1, err)
	}
	records = slices.Grow(records, len(decoded))
	common := Record{
		LeaderEpoch: raw.Epoch(), ProducerID: raw.ProducerID(), ProducerEpoch: raw.ProducerEpoch(),
		Codec: raw.Codec(), Transactional: raw.Transactional(),
	}
	for _, r := range decoded {
		if size += recordOverhead + len(r.Key) + len(r.Value); r.Offset < b.StartOffset || r.Offset >= b.EndOffset {
			continue
		}
		records = append(records, common)
		record := &records[len(records)-1]
		record.Offset, record.Key, record.Value = r.Offset, r.Key, r.Value
		record.Timestamp, record.TimestampType = batch.Timestamp(r), TimestampType(r.Attrs.TimestampType())
		for _, h := range r.Headers {
			record.Headers, size = append(record.Headers, Header(h)), size+headerOverhead+len(h.Key)+len(h.Value)
		}
	}
	return records, size, nil
}
