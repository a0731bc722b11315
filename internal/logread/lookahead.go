package logread

import (
	"fmt"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// Runs start short, so that a reader who wants one record does not pay for thousands.
const (
	firstRun, longestRun = 1 << 10, 128 << 10 // In bytes as stored.
	runsAhead            = 4
	runBudget            = 4 << 20 // Of decoded bytes. What lies past it waits for the reader.
)

// lookahead decodes runs of batches on other goroutines, and yields their records in order. Those
// goroutines touch only their own run, so one that is abandoned needs no waiting for.
type lookahead struct {
	log     replica.Log
	yield   func(replica.Record, error) bool
	size    int
	filling *run
	started []*run
}

// run is neighbouring batches. The first of them have been decoded once done is closed.
type run struct {
	data    []byte
	steps   []runStep
	records []replica.Record
	decoder batch.Decoder
	done    chan struct{}
}

// runStep is a batch, or the error that stands in its place.
type runStep struct {
	replica.Batch
	err     error
	decoded bool
	count   int // Of its records in the run.
}

// add takes what Batches has yielded, and reports whether to go on.
func (l *lookahead) add(b replica.Batch, err error) bool {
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
		records, size, err := step.AppendRecords(r.records, &r.decoder)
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
		if err != nil && !l.yield(replica.Record{}, err) {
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
