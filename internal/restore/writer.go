package restore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread/excerpt"
)

// mergedBytes is the size up to which records are gathered into one batch.
const mergedBytes = 256 << 10

// cursor is how far a job has come.
type cursor struct {
	source int64 // The next offset to read from the store.
	sent   int64 // Records under the job's producer id, filler included.
	target int64 // The offset after the job's last write.
}

// writer carries out one partition's job.
type writer struct {
	*Partition
	r *Restore

	at     cursor
	leader direct
	doubt  bool           // A write may be under way, or have happened, that the cursor does not show.
	failed time.Time      // When the last attempt did.
	fence  int32          // The coordinator epoch of our markers.
	txn    batch.Producer // Of our transactions. Its id is -1 if there are none.

	timestamp int64 // Of the last batch sent.

	builder batch.Builder
	pending struct { // What the builder holds.
		count, end int64
		codec      int8
	}
	scratch batch.Batch
	filler  filler
}

func (r *Restore) write(ctx context.Context, p *Partition) error {
	w := &writer{Partition: p, r: r, doubt: p.Resumed, fence: min(p.topic.journal.Runs, math.MaxInt16) << 16}
	w.at, w.txn.ID = w.origin(), -1
	for {
		// Patience starts anew whenever an attempt gets somewhere.
		before, finished, quietSince := w.at, false, time.Now()
		err := retry(ctx, func() error {
			err := w.attempt(ctx)
			if finished = err == nil; !mayPass(err) || ctx.Err() != nil {
				return err
			}
			// A new topic's leaders always take a moment, which is not worth a warning.
			if time.Since(quietSince) > 10*time.Second {
				quietSince = time.Now()
				w.r.options.Logger.Warn("trying again", "partition", w.String(), "error", err)
			}
			if w.failed = time.Now(); w.at != before {
				return nil
			}
			return err
		})
		if err != nil || finished {
			p.end = w.at.target
			return err
		}
	}
}

func (w *writer) origin() cursor {
	if w.job.Mode == Append {
		return cursor{source: w.From, target: w.job.Start}
	}
	return cursor{source: w.From}
}

// attempt finds its place in the target, and writes from there to the end.
func (w *writer) attempt(ctx context.Context) error {
	leader, err := w.r.cluster.leader(ctx, w.topic, w.Log.Partition, w.failed)
	if err != nil {
		return err
	}
	w.leader = direct{w.r.cluster.clients[w.Log.Partition%lanes], leader}
	if !w.topic.Create && len(w.topic.settings.initial) > 0 {
		if err := w.r.cluster.awaitSafe(ctx, w.topic, leader); err != nil {
			return err
		}
	}
	if err := w.locate(ctx); err != nil {
		return err
	}
	w.reached.Store(w.at.source)
	w.filled.Store(min(w.at.target, w.Filler))
	w.doubt, w.fence = true, w.fence+1
	w.builder, w.pending.count = batch.Builder{}, 0
	if w.job.Mode == Original {
		if err := w.reachStart(ctx); err != nil {
			return err
		}
	}
	rest := excerpt.Excerpt{Log: w.Log, From: w.at.source, To: w.To}
	for run, err := range runs(ctx, w.r.view, rest, w.topic.settings.batchLimit(), new(excerpt.Unsettled)) {
		if err == nil {
			err = w.reach(ctx, run.offset)
		}
		if err == nil {
			err = w.add(ctx, run)
		}
		if err != nil {
			return err
		}
	}
	if err := w.reach(ctx, w.To); err != nil {
		return err
	}
	return w.flush(ctx)
}

// reach sees to it that the next record gets the given offset, if offsets are kept.
func (w *writer) reach(ctx context.Context, offset int64) error {
	if w.job.Mode != Original || w.at.target+w.pending.count == offset {
		return nil
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	return w.pad(ctx, offset)
}

// add sends a compressed batch as it is if it can, and gathers other records into larger batches.
func (w *writer) add(ctx context.Context, r run) (err error) {
	codec := r.stored.Codec()
	if r.entries == nil && codec != 0 {
		if err := w.flush(ctx); err != nil {
			return err
		}
		w.scratch = append(w.scratch[:0], r.stored...)
		return w.send(ctx, w.scratch, r.end())
	}
	if r.entries == nil {
		if r.entries, err = r.stored.Entries(r.offset, r.end()); err != nil {
			return fmt.Errorf("%s, offsets %d to %d: %w", w.Log.Identity, r.offset, r.end()-1, err)
		}
	}
	size := min(mergedBytes, w.topic.settings.batchLimit())
	if w.r.limiter != nil {
		size = min(size, w.r.limiter.Burst())
	}
	for _, e := range r.entries {
		if codec != w.pending.codec || w.builder.Size()+len(e.Body)+batch.Overhead > size {
			if err := w.flush(ctx); err != nil {
				return err
			}
		}
		w.pending.end, w.pending.codec = e.Offset+1, codec
		e.Offset = w.pending.count
		w.builder.Add(e)
		w.pending.count++
	}
	return nil
}

func (w *writer) flush(ctx context.Context) error {
	if w.pending.count == 0 {
		return nil
	}
	w.pending.count = 0
	return w.send(ctx, w.builder.Finish(w.pending.codec), w.pending.end)
}

// send writes a batch under the job's producer id. The store is then restored up to the given offset.
//
// Its sequence number follows from its place in the job. So if a request of a killed run is still on
// its way, the broker takes that one or ours, never both.
func (w *writer) send(ctx context.Context, b batch.Batch, source int64) error {
	epoch := len(w.job.Epochs) - 1
	b.Stamp(batch.Producer{ID: w.job.ProducerID, Epoch: int16(epoch), Sequence: batch.Sequence(w.at.sent - w.job.Epochs[epoch])})
	if err := w.throttle(ctx, len(b)); err != nil {
		return err
	}
	d := &delivery{topic: w.topic.Name, partition: w.Log.Partition, batch: b}
	err := w.r.cluster.produce(ctx, w.leader.broker, d)
	if errors.Is(err, kerr.OutOfOrderSequenceNumber) || errors.Is(err, kerr.UnknownProducerID) {
		return w.restartSequence(ctx, err)
	}
	if err == nil {
		err = w.check(d)
	}
	if err != nil {
		return err
	}
	count := int64(b.Count())
	w.at, w.timestamp = cursor{source, w.at.sent + count, d.reply.BaseOffset + count}, b.MaxTimestamp()
	w.reached.Store(source)
	return nil
}

func (w *writer) check(d *delivery) error {
	switch {
	case w.job.Mode == Append:
	case d.reply.BaseOffset != w.at.target:
		return w.spoil("the write meant for offset %d landed at %d", w.at.target, d.reply.BaseOffset)
	case d.reply.LogAppendTime > 0 && d.reply.LogAppendTime != d.batch.MaxTimestamp(): // A duplicate's reply holds its own timestamp.
		return w.spoil("the broker replaced the timestamps at offset %d", w.at.target)
	}
	return nil
}

// restartSequence starts the producer's next epoch, unless a late request explains the refusal.
// A broker forgets a producer whose records are a day old, and after its next marker expects sequence 0.
func (w *writer) restartSequence(ctx context.Context, refused error) error {
	before := w.at
	if err := w.locate(ctx); err != nil {
		return err
	}
	if w.at.sent != before.sent {
		return passingError{refused}
	}
	if w.at.sent <= slices.Max(w.job.Epochs) || len(w.job.Epochs) == math.MaxInt16 {
		return refused
	}
	if err := w.topic.journal.update(func() { w.job.Epochs = append(w.job.Epochs, w.at.sent) }); err != nil {
		return err
	}
	return passingError{refused}
}

// spoil records that the partition has gone wrong, so that no later run builds on it.
func (w *writer) spoil(format string, args ...any) error {
	why := fmt.Sprintf(format, args...)
	return errors.Join(spoiled(w.Partition, why), w.topic.journal.update(func() { w.job.Spoiled = why }))
}

func (w *writer) throttle(ctx context.Context, size int) error {
	w.r.bytes.Add(int64(size))
	for limiter := w.r.limiter; limiter != nil && size > 0; size -= limiter.Burst() {
		if err := limiter.WaitN(ctx, min(size, limiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}
