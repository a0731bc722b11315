package archive

import (
	"context"
	"fmt"
	"slices"

	"replicate.example/replicate/internal/replica"
)

// The stages here ready a store that already has logs of a partition for a pull. None may cost it a record.

const pullAfresh = "pull into a new or empty directory"

// check refuses a partition in which the store has gone its own way.
func (r *rebuild) check(ctx context.Context) error {
	n, h, err := r.catalog.load(r.store, r.head.key(), r.id)
	r.earlier = n.Head
	if r.upToDate = n.Head.id() == r.head.ID; err != nil || r.upToDate {
		return err
	}
	if descends, err := r.descendsFrom(ctx, n.Head); err != nil {
		return err
	} else if !descends {
		return fmt.Errorf("the archive has lost manifests of %s that this store knows, so the store may have the last copy of some records: keep it, and %s", r.head.key(), pullAfresh)
	}
	for _, log := range h.logs {
		if r.begunApart(n, log) {
			continue
		}
		if err := r.checkLog(log, h); err != nil {
			return err
		}
	}
	return nil
}

// descendsFrom reports whether nothing shows an earlier head to be of another chain. It may have expired.
func (r *rebuild) descendsFrom(ctx context.Context, earlier *manifest) (bool, error) {
	if earlier == nil || earlier.Number >= r.head.Number {
		return earlier == nil, nil
	}
	found, err := r.manifest(ctx, r.head.key(), earlier.Number)
	if isDamage(err) {
		return true, nil
	}
	return found.id() == earlier.ID, err
}

// begunApart reports whether the store's mirror began a log without knowing that its archive had the
// partition, as it does after the log before was pruned whole.
func (r *rebuild) begunApart(n note, log replica.Log) bool {
	link := r.store.ArchiveLink()
	return link.URL != "" && link.Confirmed && n.Head == nil && n.Pending == nil && log.ArchivedOffset == 0
}

func (r *rebuild) checkLog(log replica.Log, h holdings) error {
	own := fmt.Errorf("the store has its own records of %s, which the archive may lack: %s", log.Identity, pullAfresh)
	expired := fmt.Errorf("the archive has expired what follows the store's %s: %s", log.Identity, pullAfresh)
	l := r.head.log(log.Generation, log.SetAside)
	if l == nil && slices.ContainsFunc(r.head.Events, func(e event) bool { return e.ID == log.SetAside }) {
		return nil // The archive had expired all of this tail before the cut.
	} else if l == nil || log.ArchivedOffset < log.LogEnd && log.Bytes > 0 {
		return own
	}
	end := log.LogEnd
	for _, e := range r.cutsSince(log, h) {
		if tail := r.head.log(log.Generation, e.ID); tail != nil && tail.Start > end && log.Bytes > 0 {
			return expired
		}
		if end = e.StartOffset; end <= log.LogStart {
			return nil
		}
	}
	if end < l.Start {
		return expired
	}
	end = min(end, log.BatchEnd, l.BatchEnd)
	if log.Bytes > 0 && end > l.Start && l.epochs().TruncateFromEnd(end).LatestEpoch() != log.Epochs.TruncateFromEnd(end).LatestEpoch() {
		return own
	}
	return nil
}

// makeWay sets aside the logs that were begun apart from the archive, whose own then take their place.
func (r *rebuild) makeWay(ctx context.Context) error {
	n, h, err := r.catalog.load(r.store, r.head.key(), r.id)
	archiving := r.store
	for _, log := range h.logs {
		switch {
		case err != nil || log.SetAside != "" || !r.begunApart(n, log):
		case log.Bytes == 0:
			err = archiving.DropArchived(ctx, log.ID, replica.ReasonHandedOver)
		default:
			r.pull.logger.Warn("a log that does not descend from the archive's is set aside; see replicate events", "log", log.String())
			err = archiving.SetAsideUnarchived(ctx, log)
		}
	}
	if err != nil {
		return err
	}
	return r.store.Sync()
}

// cutsSince returns, in order, the archive's truncations that are new to a log and shorten it.
func (r *rebuild) cutsSince(log replica.Log, h holdings) (cuts []replica.Event) {
	end := log.BatchEnd
	for _, e := range r.head.Events {
		if log.Current() && e.Cut && e.Generation == log.Generation && e.StartOffset < end &&
			!slices.ContainsFunc(h.events, func(known event) bool { return known.ID == e.ID }) {
			cuts, end = append(cuts, e.Event), e.StartOffset
		}
	}
	return cuts
}

// repeatCuts brings logs that an earlier pull left into line with the truncations since.
func (r *rebuild) repeatCuts(ctx context.Context) error {
	_, h, err := r.catalog.load(r.store, r.head.key(), r.id)
	i := slices.IndexFunc(h.logs, replica.Log.Current)
	if err != nil || r.upToDate || i < 0 {
		return err
	}
	log, archiving := h.logs[i], r.store
	// The archive may have batches where it had a gap at the end.
	if log, err = r.store.Truncate(log.ID, log.BatchEnd, ""); err != nil {
		return err
	}
	for _, e := range r.cutsSince(log, h) {
		if log, err = archiving.ImportTruncation(log, e); err != nil {
			return err
		}
		if e.StartOffset <= log.LogStart {
			// Its batches are in the tail now, and the log is to begin again.
			return archiving.DropArchived(context.WithoutCancel(ctx), log.ID, replica.ReasonHandedOver)
		}
	}
	return nil
}

// resume moves back a start that was counted from the end, so that a log which is new since the last pull
// lacks nothing that came in between.
func (r *rebuild) resume(l *archivedLog, from int64) int64 {
	switch {
	case r.earlier == nil || !r.pull.offsets.Relative():
	case r.earlier.log(l.Generation, l.SetAside) == nil:
		return l.Start
	case l.SetAside == "":
		for _, e := range r.head.Events {
			if e.Cut && e.Generation == l.Generation && !slices.ContainsFunc(r.earlier.Events, func(known event) bool { return known.ID == e.ID }) {
				from = min(from, e.StartOffset)
			}
		}
		return max(from, l.Start)
	}
	return from
}

// startsEarlierByCut reports whether a truncation, and not the user, may be why a range starts before the store's log.
// A mirror may also upload as a tail what the archive had expired before this store began.
func (r *rebuild) startsEarlierByCut(l *archivedLog) bool {
	return l.SetAside != "" || r.pull.offsets.Relative() &&
		slices.ContainsFunc(r.head.Events, func(e event) bool { return e.Cut && e.Generation == l.Generation })
}
