package source

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/verify"
)

// Compare holds a log against its leader's. What the source has expired or compacted is no difference,
// and neither is what the log has not fetched yet or has recorded as a gap.
func (c *Cluster) Compare(ctx context.Context, view logread.Reader, log replica.Log) ([]verify.Difference, error) {
	if !log.Current() || log.Status.State == checkpoint.Deleted {
		return nil, nil
	}
	start, end, err := c.bounds(ctx, log.Identity)
	if errors.Is(err, errAbsent) || errors.Is(err, errRecreated) {
		return []verify.Difference{{StartOffset: log.LogStart, EndOffset: log.LogEnd, Problem: err.Error()}}, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", log.Identity, err)
	}
	from, to := max(start, log.LogStart), min(end, log.LogEnd)
	w := walk{}
	if w.gaps, err = view.Gaps(log, from, to); err != nil {
		return nil, err
	}
	if w.topic, err = view.Topic(log.Identity); err != nil {
		return nil, err
	}
	var stop func()
	w.next, stop = iter.Pull2(view.Batches(log, from, to))
	defer stop()
	if err := w.advance(); err != nil {
		return nil, err
	}
	for theirs, err := range c.batches(ctx, log.Identity, from, to) {
		if err == nil {
			err = w.compare(theirs)
		}
		if err != nil {
			return w.found, err
		}
	}
	if err := w.passUpTo(to); err != nil {
		return w.found, err
	}
	if start, _, err = c.bounds(ctx, log.Identity); err != nil {
		return w.found, fmt.Errorf("%s: %w", log.Identity, err)
	}
	// Retention may have been at work meanwhile.
	w.found = slices.DeleteFunc(w.found, func(d verify.Difference) bool { return d.Problem == onlyHere && d.EndOffset <= start })
	if end < log.BatchEnd {
		w.report(max(end, log.LogStart), log.BatchEnd, "the leader's log ends before them")
	}
	return w.found, nil
}

const onlyHere = "the leader lacks them, though the topic is not compacted"

// walk goes through our batches in step with the leader's.
type walk struct {
	topic   replica.Topic
	gaps    []replica.Gap // Damaged ranges join them: Verify reports those.
	next    func() (replica.Batch, error, bool)
	ours    replica.Batch // No data at the end.
	matched bool
	found   []verify.Difference
	joining bool // Nothing has agreed since the last difference.
}

func (w *walk) advance() error {
	for {
		b, err, _ := w.next()
		damage, damaged := errors.AsType[*replica.DamageError](err)
		if !damaged {
			w.ours, w.matched = b, false
			return err
		}
		w.gaps = append(w.gaps, replica.Gap{StartOffset: damage.StartOffset, EndOffset: damage.EndOffset})
	}
}

func (w *walk) report(start, end int64, problem string) {
	if n := len(w.found) - 1; w.joining && w.found[n].Problem == problem {
		w.found[n].EndOffset = end
	} else {
		w.found, w.joining = append(w.found, verify.Difference{StartOffset: start, EndOffset: end, Problem: problem}), true
	}
}

func (w *walk) passUpTo(offset int64) error {
	for w.ours.Data != nil && w.ours.EndOffset <= offset {
		if !w.matched && !w.topic.Compacted() {
			w.report(w.ours.StartOffset, w.ours.EndOffset, onlyHere)
		}
		if err := w.advance(); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) compare(theirs batch.Batch) error {
	start, known := theirs.BaseOffset()
	if !known && w.ours.Data != nil && batch.Batch(w.ours.Data).End() != theirs.End() {
		var err error
		if start, err = theirs.FirstOffset(); err != nil {
			return err
		}
	}
	if err := w.passUpTo(start); err != nil {
		return err
	}
	if w.ours.Data == nil || w.ours.StartOffset >= theirs.End() {
		// Replicas are compacted apart, so the one that we copied may have had a hole here.
		excused := w.topic.CleanupPolicy != "" && w.topic.Compacted() || slices.ContainsFunc(w.gaps, func(g replica.Gap) bool {
			return g.StartOffset < theirs.End() && start < g.EndOffset
		})
		if !excused {
			w.report(start, theirs.End(), "the leader has them and the store does not")
		}
		return nil
	}
	w.matched = true
	agrees, err := batch.SameOrigin(w.ours.Data, theirs)
	if agrees {
		w.joining = false
	} else if err == nil {
		w.report(w.ours.StartOffset, w.ours.EndOffset, "the leader has other records there")
	}
	return err
}

// Refetch returns the function with which a store repairs itself from this cluster.
func (c *Cluster) Refetch(s *logstore.Store) logstore.RefetchFunc {
	return func(ctx context.Context, log replica.Log, from, to int64) (data []byte, sameHistory bool, err error) {
		start, end, err := c.bounds(ctx, log.Identity)
		if errors.Is(err, errAbsent) || errors.Is(err, errRecreated) {
			return nil, false, nil
		} else if err != nil {
			return nil, false, err
		}
		for b, err := range c.batches(ctx, log.Identity, max(from, start), min(to, end)) {
			if err != nil {
				return nil, false, err
			}
			if b.End() <= to {
				data = append(data, b...)
			}
		}
		if len(data) > 0 {
			sameHistory, err = c.continues(ctx, s, log, to, end)
		}
		return data, sameHistory, err
	}
}

// continues reports whether the leader has our first readable batch from an offset on.
// Two logs that agree at one batch agree on all before it.
func (c *Cluster) continues(ctx context.Context, s *logstore.Store, log replica.Log, from, leaderEnd int64) (bool, error) {
	view, err := s.View()
	if err != nil {
		return false, err
	}
	defer view.Close()
	for ours, err := range view.Batches(log, from, leaderEnd) {
		if err != nil {
			continue
		}
		for theirs, err := range c.batches(ctx, log.Identity, ours.StartOffset, ours.EndOffset) {
			if err != nil {
				return false, err
			}
			return batch.SameOrigin(ours.Data, theirs)
		}
	}
	return false, nil
}
