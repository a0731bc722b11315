package archive

import (
	"cmp"
	"context"
	"slices"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// draft is the next manifest, on its way from the head to what a view of the store shows.
type draft struct {
	*manifest
	archiver *Archiver
	view     *logstore.View
	local    []replica.Log
	more     bool // A log has batches beyond the segment that this manifest adds.
}

func findLog(logs []replica.Log, generation int32, setAside string) (replica.Log, bool) {
	i := slices.IndexFunc(logs, func(log replica.Log) bool { return log.Generation == generation && log.SetAside == setAside })
	if i < 0 {
		return replica.Log{}, false
	}
	return logs[i], true
}

func (m *manifest) newBranch() int {
	m.Branches++
	return m.Branches
}

// catchUp takes in the store's events, in their order, and then its logs.
func (d *draft) catchUp(ctx context.Context, events []event, since int64) error {
	for _, e := range events {
		if err := d.takeEvent(ctx, e, e.Sequence > since); err != nil {
			return err
		}
	}
	// The current log goes last: it may never run dry, and would keep the others waiting.
	if i := slices.IndexFunc(d.local, replica.Log.Current); i >= 0 {
		d.local = append(slices.Concat(d.local[:i], d.local[i+1:]), d.local[i])
	}
	var newest int32
	for _, log := range d.local {
		l := d.log(log.Generation, log.SetAside)
		if l == nil {
			l = &archivedLog{
				Generation: log.Generation, SetAside: log.SetAside, ClusterID: log.ClusterID,
				Start: log.LogStart, BatchEnd: log.LogStart, End: log.LogStart, LastEpoch: checkpoint.Unknown,
				Branch: d.newBranch(), FirstManifest: d.Number, LastManifest: d.Number,
			}
			d.Logs = append(d.Logs, l)
		}
		if err := d.takeLog(ctx, l, log); err != nil {
			return err
		}
		if log.SetAside == "" {
			newest = max(newest, log.Generation)
		}
	}
	for _, l := range d.Logs {
		if l.Generation < newest {
			l.State = checkpoint.Superseded
		}
	}
	slices.SortStableFunc(d.Logs, func(a, b *archivedLog) int { return cmp.Compare(a.Generation, b.Generation) })
	return nil
}

func (d *draft) takeEvent(ctx context.Context, e event, sinceHead bool) error {
	if i := slices.IndexFunc(d.Events, func(known event) bool { return known.ID == e.ID }); i >= 0 {
		d.Events[i].EndOffset = max(d.Events[i].EndOffset, e.EndOffset)
		return nil
	}
	l := d.log(e.Generation, "")
	_, hasTail := findLog(d.local, e.Generation, e.ID)
	switch {
	case !sinceHead && !hasTail:
		return nil // It is about a stretch that another member has since mirrored.
	case e.Reason == replica.ReasonDamage && l != nil && e.EndOffset <= l.BatchEnd:
		return nil // The archive has what the store lost.
	}
	var err error
	if sinceHead && e.Kind == replica.EventTruncation && l != nil {
		e.Cut = e.StartOffset < l.BatchEnd
		err = d.cut(ctx, l, e.Event)
	}
	d.Events = append(d.Events, e)
	return err
}

func (d *draft) addEvent(l *archivedLog, kind replica.EventKind, reason replica.Reason, start, end int64) {
	d.Events = append(d.Events, event{Event: replica.Event{
		ID: newID(), At: now(), Kind: kind, Reason: reason,
		Topic: d.Topic, Partition: d.Partition, Generation: l.Generation, StartOffset: start, EndOffset: end,
	}})
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

func (d *draft) takeLog(ctx context.Context, l *archivedLog, log replica.Log) error {
	if log.LogEnd < l.BatchEnd {
		return nil // Only a part of it was pulled.
	}
	if log.LogStart > l.End {
		d.skipPruned(l, log.LogStart)
	}
	archivedBefore := l.BatchEnd
	if err := d.resume(l, log); err != nil {
		return err
	}
	if err := d.upload(ctx, l, log); err != nil {
		return err
	}
	status := log.Status
	// Beyond the last batch there may be a gap, unless the store has since cut it.
	l.End = max(l.BatchEnd, log.LogStart, min(l.End, log.ArchivedOffset))
	l.TopicID, l.State = log.TopicID, checkpoint.Stopped
	if status.State == checkpoint.Deleted || status.State == checkpoint.Superseded {
		l.State = status.State
	}
	l.Source = source{status.SourceLogStart, status.SourceHighWatermark, status.ContactedAt.UTC(), l.Source.CaughtUpAt}
	if l.Partial = l.BatchEnd < log.BatchEnd && log.Bytes > 0; !l.Partial {
		l.End, l.Source.CaughtUpAt = log.LogEnd, status.CaughtUpAt.UTC()
		l.setOpen(log.Open)
	} else if d.more = true; l.Source.CaughtUpAt.IsZero() {
		l.Source.CaughtUpAt = status.CaughtUpAt.UTC()
	}
	epochs := l.epochs()
	for _, e := range log.Epochs.TruncateFromStart(l.Start).TruncateFromEnd(l.BatchEnd).Entries() {
		epochs = epochs.Assign(e.Epoch, e.StartOffset)
	}
	l.setEpochs(epochs)
	if topic, err := d.view.Topic(log.Identity); err != nil {
		return err
	} else if topic.Partitions > 0 && (topic.CleanupPolicy != "" || l.Settings.CleanupPolicy == "") {
		l.Settings = settingsOf(topic)
	}
	if err := d.takeLosses(l, log, archivedBefore); err != nil {
		return err
	}
	return d.takeGroups(l, log)
}

// skipPruned records what a store dropped while it was detached, and so can no longer upload.
func (d *draft) skipPruned(l *archivedLog, start int64) {
	d.addEvent(l, replica.EventGap, replica.ReasonNotArchived, l.End, start)
	l.Gaps = append(l.Gaps, gap{l.End, start, replica.ReasonNotArchived})
	for _, t := range l.Open {
		d.addEvent(l, replica.EventUndecided, replica.ReasonNotArchived, t.FirstOffset, l.End)
		l.Undecided = append(l.Undecided, transaction{t.ProducerID, t.FirstOffset, l.End})
		l.Landmarks.GiveUp(t.ProducerID, l.End)
	}
	l.Open, l.End = nil, start
}

// takeLosses copies the gaps and the undecided transactions that lie beyond what was archived before.
func (d *draft) takeLosses(l *archivedLog, log replica.Log, from int64) error {
	gaps, err := d.view.Gaps(log, from, l.End)
	if err != nil {
		return err
	}
	// A gap after the last batch can be cut with no event to say so.
	l.Gaps = slices.DeleteFunc(l.Gaps, func(g gap) bool { return g.StartOffset >= from && g.EndOffset > log.LogStart })
	for _, g := range gaps {
		l.Gaps = slices.DeleteFunc(l.Gaps, func(known gap) bool { return known.StartOffset == g.StartOffset && known.Reason == g.Reason })
		l.Gaps = append(l.Gaps, gap(g))
	}
	slices.SortFunc(l.Gaps, func(a, b gap) int {
		return cmp.Or(cmp.Compare(a.StartOffset, b.StartOffset), cmp.Compare(a.Reason, b.Reason))
	})
	undecided, err := d.view.UndecidedTransactions(log, from, l.End)
	for _, t := range undecided {
		if !slices.ContainsFunc(l.Undecided, func(u transaction) bool { return u.ProducerID == t.ProducerID && u.EndOffset == t.EndOffset }) {
			l.Undecided = append(l.Undecided, transaction{t.ProducerID, t.FirstOffset, t.EndOffset})
		}
		l.Landmarks.GiveUp(t.ProducerID, t.EndOffset)
		l.Open = slices.DeleteFunc(l.Open, func(o transaction) bool { return o.ProducerID == t.ProducerID && o.FirstOffset < t.EndOffset })
	}
	return err
}

func (d *draft) takeGroups(l *archivedLog, log replica.Log) error {
	latest, err := d.view.GroupOffsets(log, time.Time{})
	for _, g := range latest {
		i, known := slices.BinarySearchFunc(l.Groups, g.Group, func(g groupOffset, name string) int { return cmp.Compare(g.Group, name) })
		if !known {
			l.Groups = slices.Insert(l.Groups, i, groupOffset{})
		} else if !g.At.After(l.Groups[i].At) {
			continue
		}
		passed, err := d.view.GroupHistory(log, g, l.Groups[i].At)
		if err != nil {
			return err
		}
		l.PassedGroups = append(l.PassedGroups, convert(passed, func(g replica.GroupOffset) groupOffset { return groupOffset(g) })...)
		l.Groups[i], l.LastManifest = groupOffset(g), d.Number
	}
	return err
}
