package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

// expiredAtOnce bounds how many objects one manifest gives up.
const expiredAtOnce = 400

// expirable is a partition whose current log a policy may shorten.
type expirable struct {
	*partition
	head        *manifest
	sourceStart int64
	before      int64 // Where the size calls for it to start.
}

// Expire applies the archive's policy once, to the partitions that this mirror writes. It drops whole segments.
func (a *Archiver) Expire(ctx context.Context) error {
	r := a.retention
	if !r.Source && r.Age == 0 && r.Bytes == 0 {
		return nil
	}
	a.expiring.Lock()
	defer a.expiring.Unlock()
	logs, own, err := a.expirables(ctx)
	if err == nil && r.Bytes > 0 {
		err = a.planSize(ctx, logs, own)
	}
	if err != nil {
		return err
	}
	cutoff := time.Now().Add(-r.Age)
	failures := make([]error, len(logs))
	err = task.EachIndexed(ctx, logs, requestsAtOnce, func(ctx context.Context, i int, e *expirable) error {
		if err := a.hold(ctx, e.partition); err != nil {
			return err
		}
		var err error
		for more := true; more && err == nil; {
			more, err = a.expireStep(ctx, e, func(s segment) bool {
				return s.End <= e.before || r.Source && s.End <= e.sourceStart || r.Age > 0 && s.StoredAt.Before(cutoff)
			})
		}
		if a.release(ctx, e.partition, err); err != nil && !errors.Is(err, errOvertaken) {
			failures[i] = fmt.Errorf("expiring the archive of %s: %w", e.key, err)
		}
		return nil
	})
	return cmp.Or(err, cmp.Or(failures...))
}

func (a *Archiver) spares(head *manifest) bool {
	l := head.current()
	return l == nil || !a.retention.Source && !a.retention.PruneCompacted && l.topic(head.Topic).Compacted()
}

// expirables also returns the bytes of each partition that this mirror writes.
func (a *Archiver) expirables(ctx context.Context) (logs []*expirable, own map[partitionKey]int64, err error) {
	a.mu.Lock()
	all := slices.DeleteFunc(slices.Collect(maps.Values(a.states)), func(p *partition) bool { return p.fenced })
	a.mu.Unlock()
	own = map[partitionKey]int64{}
	for _, p := range all {
		n, h, err := a.catalog.load(a.store, p.key, a.id)
		if err != nil {
			return nil, nil, err
		} else if n.Head == nil || !n.Wrote && !a.selection.Takes(p.key.topic, p.key.partition) {
			continue // What was only pulled is its writer's to expire.
		}
		// A partition that the group took away stays ours until another member writes, which for a deleted topic is never.
		if a.isIdle(p) {
			if number, _, err := a.newest(ctx, p.key); err != nil {
				return nil, nil, err
			} else if number != n.Head.Number {
				a.fenceIfIdle(p)
				continue
			}
		}
		if own[p.key] = n.Head.bytes(); a.spares(n.Head) {
			a.warnOnce("the archive's retention leaves topics alone that are compacted, or whose cleanup policy is unknown; --prune-compacted overrides this", "first", p.key.topic)
		} else if i := slices.IndexFunc(h.logs, replica.Log.Current); i >= 0 {
			logs = append(logs, &expirable{partition: p, head: n.Head, sourceStart: h.logs[i].Status.SourceLogStart})
		}
	}
	return logs, own, nil
}

func (a *Archiver) isIdle(p *partition) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.group != nil && !p.mirrored
}

func (a *Archiver) fenceIfIdle(p *partition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p.fenced = p.fenced || p.life == nil && !p.busy && !p.due
}

// planSize takes this mirror's share of the excess from its segments that were stored first.
func (a *Archiver) planSize(ctx context.Context, logs []*expirable, own map[partitionKey]int64) error {
	keys, err := a.partitions(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var total, ours, theirs int64
	for size := range maps.Values(own) {
		total += size
	}
	for _, e := range logs {
		ours += e.head.current().bytes()
	}
	others := slices.DeleteFunc(keys, func(key partitionKey) bool { _, ok := own[key]; return ok })
	if err := task.Each(ctx, others, requestsAtOnce, func(ctx context.Context, key partitionKey) error {
		head, _, err := a.head(ctx, key)
		mu.Lock()
		defer mu.Unlock()
		if head != nil {
			if total += head.bytes(); !a.spares(head) {
				theirs += head.current().bytes()
			}
		}
		if isDamage(err) {
			return nil
		}
		return err
	}); err != nil || total <= a.retention.Bytes || ours == 0 {
		return err
	}
	excess := int64(float64(total-a.retention.Bytes) * float64(ours) / float64(ours+theirs))
	fronts := make([]front, len(logs))
	if err := task.EachIndexed(ctx, logs, requestsAtOnce, func(ctx context.Context, i int, e *expirable) error {
		fronts[i] = front{expirable: e, next: e.head.current().FirstManifest}
		return a.advance(ctx, &fronts[i])
	}); err != nil {
		return err
	}
	fronts = slices.DeleteFunc(fronts, func(f front) bool { return f.Name == "" })
	older := func(a, b front) int { return cmp.Or(a.StoredAt.Compare(b.StoredAt), a.key.compare(b.key)) }
	slices.SortFunc(fronts, older)
	for excess > 0 && len(fronts) > 0 {
		f := fronts[0]
		f.before, excess, fronts = f.End, excess-f.Bytes, fronts[1:]
		if err := a.advance(ctx, &f); err != nil {
			return err
		} else if f.Name != "" {
			i, _ := slices.BinarySearchFunc(fronts, f, older)
			fronts = slices.Insert(fronts, i, f)
		}
	}
	return nil
}

// front is a log's oldest segment that is still to stay. It has no name if there is none.
type front struct {
	*expirable
	segment
	next int64 // The manifest to read next.
}

func (a *Archiver) advance(ctx context.Context, f *front) error {
	l := f.head.current()
	f.segment = segment{}
	for m, err := range a.manifests(ctx, f.head, f.next, l.LastManifest) {
		if isDamage(err) {
			continue
		} else if err != nil {
			return err
		}
		if s, ok := l.segmentIn(m); ok {
			f.segment, f.next = s, m.Number+1
			break
		}
	}
	return nil
}

// segmentIn returns the segment that a manifest added to the log, without any part that was cut.
func (l *archivedLog) segmentIn(m *manifest) (segment, bool) {
	for _, s := range m.Segments {
		if i := slices.IndexFunc(l.Spans, s.overlaps); i >= 0 {
			s.End = min(s.End, l.Spans[i].End)
			return s, true
		}
	}
	return segment{}, false
}

// expireStep writes one manifest that gives up the log's first segments. The caller holds the partition.
func (a *Archiver) expireStep(ctx context.Context, e *expirable, expired func(segment) bool) (more bool, err error) {
	n, h, err := a.catalog.load(a.store, e.key, a.id)
	if err != nil || n.Pending != nil || n.Head == nil || !n.Head.knows(h, n.Since) {
		return false, err
	}
	d := &draft{manifest: n.next(e.key)}
	l := d.current()
	if planned := e.head.current(); l == nil || l.Branch != planned.Branch || len(l.Spans) == 0 || e.oldest.overlaps(l.Spans[0]) && !expired(e.oldest) {
		return false, nil
	}
	start := l.Start
	var passed []*manifest
	for m, err := range a.manifests(ctx, n.Head, l.FirstManifest, l.LastManifest) {
		if isDamage(err) {
			continue // Its offsets go with the next segment's, and its objects stay.
		} else if err != nil {
			return false, err
		}
		s, ok := l.segmentIn(m)
		if passed = append(passed, m); !ok {
			continue
		}
		if e.oldest = s; !expired(s) {
			break
		}
		l.dropFirst(s, m.Number)
		d.giveUp(passed)
		if passed, more = nil, len(d.Obsolete) >= expiredAtOnce; more || len(l.Spans) == 0 {
			break
		}
	}
	if l.Start == start {
		return false, nil
	}
	i := slices.IndexFunc(d.Events, func(e event) bool { return e.Reason == replica.ReasonArchiveRetention && e.Generation == l.Generation })
	if i < 0 {
		d.addEvent(l, replica.EventPrune, replica.ReasonArchiveRetention, start, l.Start)
	} else {
		d.Events[i].EndOffset = l.Start
	}
	return more, a.propose(ctx, e.partition, n, d.manifest, 0, nil)
}

// knows reports whether the manifest has every truncation and generation of the store. Until it does,
// it may take for the current log's what no policy may touch.
func (m *manifest) knows(h holdings, since int64) bool {
	return !slices.ContainsFunc(h.events, func(e event) bool {
		return e.Sequence > since && (e.Kind == replica.EventTruncation || e.Kind == replica.EventGeneration) &&
			!slices.ContainsFunc(m.Events, func(known event) bool { return known.ID == e.ID })
	})
}

// dropFirst moves the log's start past its first segment, which the manifest with that number listed.
func (l *archivedLog) dropFirst(s segment, number int64) {
	l.Spans = l.Spans[slices.IndexFunc(l.Spans, s.overlaps):]
	first := &l.Spans[0]
	if first.Start, first.Bytes = s.End, max(0, first.Bytes-s.Bytes); first.Start >= first.End {
		l.Spans = l.Spans[1:]
	}
	l.Start, l.FirstManifest = s.End, number+1
	// The last epoch and landmark still say where the log goes on.
	l.setEpochs(l.epochs().TruncateFromStart(min(l.Start, l.BatchEnd-1)))
	l.Landmarks = slices.DeleteFunc(l.Landmarks, func(m landmark.Landmark) bool { return m.End < l.Start })
	l.Gaps = slices.DeleteFunc(l.Gaps, func(g gap) bool { return g.EndOffset <= l.Start })
	l.Undecided = slices.DeleteFunc(l.Undecided, func(t transaction) bool { return t.EndOffset < l.Start })
}

// giveUp lists as obsolete those of the manifests, and of their segments, that no log needs.
func (d *draft) giveUp(passed []*manifest) {
	for _, m := range passed {
		for _, s := range m.Segments {
			if !slices.ContainsFunc(d.Logs, func(l *archivedLog) bool { return l.uses(s) }) {
				d.Obsolete = append(d.Obsolete, s.Name)
			}
		}
		if !m.Fence && !slices.ContainsFunc(d.Logs, func(l *archivedLog) bool { return l.needs(m.Number) }) {
			d.Obsolete = append(d.Obsolete, manifestName(m.Number))
		}
	}
}

// needs reports whether a reader of the log will read a manifest, or may once more of the log has been uploaded.
func (l *archivedLog) needs(number int64) bool {
	return l.FirstManifest <= number && (number <= l.LastManifest || l.Partial)
}
