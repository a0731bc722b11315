package logstore

import (
	"errors"
	"iter"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// Batches yields the batches of a log that reach into the range from one offset up to another.
// Every byte is checked. After a *DamageError the iteration can go on; after any other error it ends.
func (v *View) Batches(log replica.Log, from, to int64) iter.Seq2[replica.Batch, error] {
	from, to = max(from, log.LogStart), min(to, log.LogEnd)
	return func(yield func(replica.Batch, error) bool) {
		if from >= to {
			return
		}
		gaps, err := v.Gaps(log, from, to)
		if err != nil {
			yield(replica.Batch{}, err)
			return
		}
		r := reader{log: log, next: from, to: to, gaps: gaps, heap: heap{index: v.index}, outcomes: newOutcomes(v.index, log, from)}
		defer r.close()
		for e, err := range v.index.entries(log.ID, from) {
			if err != nil {
				if r.finish(yield) {
					yield(replica.Batch{}, &replica.DamageError{Log: log.Identity, StartOffset: r.next, EndOffset: to, Cause: err})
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
	log      replica.Log
	next, to int64
	gaps     []replica.Gap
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
func (r *reader) add(e entry, yield func(replica.Batch, error) bool) bool {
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

func (r *reader) finish(yield func(replica.Batch, error) bool) bool {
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
func (r *reader) deliver(yield func(replica.Batch, error) bool) bool {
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
func (r *reader) read(e entry, data []byte, err error, yield func(replica.Batch, error) bool) bool {
	if err != nil {
		r.next = e.end
		return yield(replica.Batch{}, err) && isDamage(err)
	}
	for b := range batch.All(data) {
		if b.End() <= r.next {
			continue
		}
		out := replica.Batch{Data: b, StartOffset: r.start(b), EndOffset: min(b.End(), r.to)}
		if r.next = b.End(); out.StartOffset >= r.to {
			return false
		}
		if b.Transactional() {
			if out.Transaction, err = r.transaction(b); err != nil {
				out, err = replica.Batch{}, &replica.DamageError{Log: r.log.Identity, StartOffset: out.StartOffset, EndOffset: out.EndOffset, Cause: err}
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
		if r.gaps[0].Reason == replica.ReasonSourceRetention {
			start = max(start, r.gaps[0].EndOffset)
		}
		r.gaps = r.gaps[1:]
	}
	return start
}

func (r *reader) transaction(b batch.Batch) (replica.Transaction, error) {
	t, covered, err := r.outcomes.of(b)
	switch {
	case err != nil || covered:
		return t, err
	case b.Control():
		return replica.Transaction{}, nil
	}
	return t, errors.New("the transaction index does not cover them")
}
