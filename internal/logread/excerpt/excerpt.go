// Package excerpt settles which part of a store restore and export take out, and under what names and settings.
package excerpt

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
)

// Excerpt is the offsets of one log from From up to To.
type Excerpt struct {
	Log      replica.Log
	From, To int64
}

// Of resolves a range in a log.
func Of(view logread.Reader, log replica.Log, r selection.Range) (Excerpt, error) {
	from, to, err := r.Resolve(view, log, replica.ReadCommitted)
	return Excerpt{log, from, to}, advise(err)
}

// Gaps describes the gaps in the excerpt. Unless they are allowed, the first is an error.
func (e Excerpt) Gaps(view logread.Reader, allowed bool) (notes []string, err error) {
	if e.From == e.To {
		return nil, nil
	}
	gaps, err := view.Gaps(e.Log, e.From, e.To)
	for _, g := range gaps {
		notes = append(notes, fmt.Sprintf("%s has a gap from offset %d to %d (%s)", e.Log.Identity, g.StartOffset, g.EndOffset-1, g.Reason))
	}
	if len(notes) > 0 && !allowed {
		return nil, fmt.Errorf("%s: add --allow-gaps to go on without those records, or narrow -o", notes[0])
	}
	return notes, err
}

// Batch is a stored batch, as it stands at the end of an excerpt.
type Batch struct {
	batch.Batch
	StartOffset, EndOffset int64 // As in store.Batch.

	// Transaction is Unfinished if it ends after the excerpt, whatever came of it then.
	Transaction replica.Transaction
}

// Whole reports whether the batch is of format 2 and lies wholly in the excerpt.
func (b Batch) Whole() bool {
	base, _ := b.BaseOffset()
	return b.Magic() == 2 && base == b.StartOffset && b.End() == b.EndOffset
}

// Batches yields the excerpt's batches, each valid until the next. Any error ends it, damage included.
func (e Excerpt) Batches(ctx context.Context, view logread.Reader) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for b, err := range view.Batches(e.Log, e.From, e.To) {
			if err == nil {
				err = ctx.Err()
			}
			if err != nil {
				yield(Batch{}, advise(err))
				return
			}
			if b.Transaction.EndOffset > e.To && b.Transaction.Outcome != replica.Undecided {
				b.Transaction.Outcome = replica.Unfinished
			}
			if !yield(Batch{b.Data, b.StartOffset, b.EndOffset, b.Transaction}, nil) {
				return
			}
		}
	}
}

// Undecodable adds the place, and a way round, to an error from decoding a batch.
func (e Excerpt) Undecodable(b Batch, err error) error {
	return fmt.Errorf("%s, offsets %d to %d: %w; select around them with -o", e.Log.Identity, b.StartOffset, b.EndOffset-1, err)
}

func advise(err error) error {
	if errors.As(err, new(*replica.DamageError)) {
		return fmt.Errorf("%w\nSelect around it with -o, or copy the store's directory and run replicate verify --repair on the copy", err)
	}
	return err
}

// Unsettled counts the transactions that are hidden although no marker aborted them.
type Unsettled struct {
	Unfinished, Undecided int

	last map[int64]int64 // By producer, the first offset of the last one counted.
}

// Observe notes a batch of data.
func (u *Unsettled) Observe(t replica.Transaction) {
	if t.Outcome != replica.Unfinished && t.Outcome != replica.Undecided {
		return
	}
	if first, seen := u.last[t.ProducerID]; seen && first == t.FirstOffset {
		return
	}
	if u.last == nil {
		u.last = map[int64]int64{}
	}
	if u.last[t.ProducerID] = t.FirstOffset; t.Outcome == replica.Unfinished {
		u.Unfinished++
	} else {
		u.Undecided++
	}
}

// Notes tells the user about them.
func (u Unsettled) Notes(log replica.Log) (notes []string) {
	if u.Unfinished > 0 {
		notes = append(notes, fmt.Sprintf("%s: transactions still open at the end of the selection count as aborted (%d)", log.Identity, u.Unfinished))
	}
	if u.Undecided > 0 {
		notes = append(notes, fmt.Sprintf("%s: transactions whose marker was lost are left out (%d); see replicate events", log.Identity, u.Undecided))
	}
	return notes
}

// ByTopic divides logs, which are in a view's order, by topic.
func ByTopic(logs []replica.Log) (topics [][]replica.Log) {
	for len(logs) > 0 {
		n := slices.IndexFunc(logs, func(l replica.Log) bool { return l.Topic != logs[0].Topic })
		if n < 0 {
			n = len(logs)
		}
		topics, logs = append(topics, logs[:n]), logs[n:]
	}
	return topics
}
