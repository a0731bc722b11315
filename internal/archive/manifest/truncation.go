package archive

import (
	"context"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// cut repeats a truncation: what the archive has beyond it becomes the start of the tail.
func (d *draft) cut(ctx context.Context, l *archivedLog, e replica.Event) error {
	at := e.StartOffset
	if max(at, l.Start) < l.BatchEnd {
		if err := d.setAside(ctx, l, max(at, l.Start), e); err != nil {
			return err
		}
	}
	if at < l.BatchEnd {
		l.Start, l.BatchEnd, l.Branch, l.Landmarks = min(l.Start, at), at, d.newBranch(), l.Landmarks.UpTo(at)
		l.setEpochs(l.epochs().TruncateFromEnd(at))
		l.LastEpoch, l.Open = l.epochs().LatestEpoch(), nil
		if last, ok := l.Landmarks.Last(); ok && last.End == at {
			l.LastEpoch = last.Epoch
			l.setOpen(last.Open)
		}
	}
	l.End = min(l.End, at)
	l.Undecided = slices.DeleteFunc(l.Undecided, func(t transaction) bool { return t.EndOffset > at })
	l.Gaps = slices.DeleteFunc(l.Gaps, func(g gap) bool { return g.StartOffset >= at })
	for i := range l.Gaps {
		l.Gaps[i].EndOffset = min(l.Gaps[i].EndOffset, at)
	}
	return nil
}

// setAside moves a log's spans from an offset on to a new log.
func (d *draft) setAside(ctx context.Context, l *archivedLog, at int64, e replica.Event) error {
	tail := *l
	tail.SetAside, tail.State, tail.Start, tail.Spans, tail.Landmarks, tail.Groups = e.ID, checkpoint.Superseded, at, nil, nil, nil
	tail.setEpochs(l.epochs().TruncateFromStart(at))
	tail.Gaps = slices.DeleteFunc(slices.Clone(l.Gaps), func(g gap) bool { return g.EndOffset <= at })
	tail.Undecided = slices.DeleteFunc(slices.Clone(l.Undecided), func(t transaction) bool { return t.EndOffset <= at })

	i := slices.IndexFunc(l.Spans, func(s span) bool { return s.End > at })
	tail.Spans, l.Spans = slices.Clone(l.Spans[i:]), l.Spans[:i]
	if divided := &tail.Spans[0]; divided.Start < at {
		size, first, err := d.bytesBeyond(ctx, l, *divided, at, e)
		if err != nil {
			return err
		}
		l.Spans = append(l.Spans, span{divided.Branch, divided.Start, at, divided.Bytes - size})
		divided.Start, divided.Bytes, tail.FirstManifest = at, size, first
	}
	d.Logs = append(d.Logs, &tail)
	return nil
}

// bytesBeyond returns the bytes of a span from an offset on, and the first manifest that lists any of them.
func (d *draft) bytesBeyond(ctx context.Context, l *archivedLog, s span, at int64, e replica.Event) (size, first int64, err error) {
	s.Start = at
	for first = l.LastManifest; first >= l.FirstManifest; first-- {
		m, err := d.archiver.manifest(ctx, d.key(), first)
		if isDamage(err) {
			continue // Only the count suffers.
		} else if err != nil {
			return 0, 0, err
		}
		for _, found := range m.Segments {
			if found.overlaps(s) {
				if size += d.share(found, max(found.Start, at), min(found.End, s.End), e); found.Start <= at {
					return min(size, s.Bytes), first, nil
				}
			}
		}
	}
	return min(size, s.Bytes), l.FirstManifest, nil
}

// share returns the bytes of a segment's batches between two offsets. It has to estimate them if the store no longer has those.
func (d *draft) share(s segment, from, to int64, e replica.Event) (size int64) {
	estimate := int64(float64(s.Bytes) * float64(to-from) / float64(s.End-s.Start))
	tail, ok := findLog(d.local, e.Generation, e.ID)
	if from == s.Start && to == s.End {
		return s.Bytes
	} else if !ok || tail.LogStart > from {
		return estimate
	}
	for b, err := range d.view.Batches(tail, from, to) {
		if err != nil {
			return estimate
		}
		size += int64(len(b.Data))
	}
	return size
}

// resume finds again what describes the archive's end, if a cut has put that between two landmarks.
func (d *draft) resume(l *archivedLog, log replica.Log) error {
	if last, ok := l.Landmarks.Last(); ok && last.End == l.BatchEnd || len(l.Spans) == 0 || !log.Current() || log.LogStart >= l.BatchEnd {
		return nil
	}
	open, err := d.view.OpenTransactionsAt(log, l.BatchEnd)
	l.setOpen(open)
	for b, readErr := range d.view.Batches(log, l.BatchEnd-1, l.BatchEnd) {
		if last := batch.Batch(b.Data); readErr == nil && last.End() == l.BatchEnd {
			l.Landmarks, l.LastEpoch = l.Landmarks.Add(landmark.Mark(last, open)), last.Epoch()
		}
	}
	return err
}
