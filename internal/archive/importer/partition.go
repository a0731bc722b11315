package archive

import (
	"context"
	"errors"
	"fmt"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// rebuild puts one partition into a store.
type rebuild struct {
	*Archive
	store   *logstore.Store
	catalog *catalog
	head    *manifest
	pull    *Pull

	earlier  *manifest // The head that the store descended from before.
	upToDate bool
	pulled   []Pulled
}

// run pulls the partition's logs, oldest generation first.
func (r *rebuild) run(ctx context.Context) error {
	if err := r.store.Sync(); err != nil {
		return err
	}
	_, h, err := r.catalog.load(r.store, r.head.key(), r.id)
	if err != nil {
		return err
	}
	descends := true
	for _, l := range r.head.Logs {
		log, _ := findLog(h.logs, l.Generation, l.SetAside)
		result, err := r.pullLog(ctx, l, log)
		if result.Topic != "" {
			r.pulled = append(r.pulled, result)
		}
		if err != nil {
			return err
		}
		descends = descends && !isDamage(result.Err) && (l != r.head.current() || result.To == l.End)
	}
	if r.upToDate || !descends {
		return nil
	}
	return r.takeHead(false)
}

// takeHead notes that the store descends from the head.
func (r *rebuild) takeHead(wrote bool) error {
	cuts := r.store.TruncationCount()
	if err := r.store.Sync(); err != nil {
		return err
	}
	_, h, err := r.catalog.load(r.store, r.head.key(), r.id)
	if err != nil {
		return err
	}
	return note{Head: r.head, Wrote: wrote, Since: h.lastEvent}.save(r.store, r.head.key(), cuts, r.head.reach(h.logs))
}

// pullLog goes on with a log, or begins it if its id is 0. It returns no result for one that the range leaves out.
func (r *rebuild) pullLog(ctx context.Context, l *archivedLog, log replica.Log) (result Pulled, err error) {
	archived := r.head.describe(l)
	from, to, err := r.pull.offsets.ResolveOffsets(archived, func(timestamp int64) (int64, error) {
		defer r.pull.takeTurn()()
		return r.offsetForTime(ctx, r.head, l, timestamp)
	})
	if log.ID == 0 {
		from = r.resume(l, from)
	}
	if isDamage(err) {
		return Pulled{Identity: archived.Identity, From: log.LogEnd, To: log.LogEnd, Err: err}, nil
	} else if err != nil || log.ID == 0 && from == to && l.Start < l.End && l != r.head.current() {
		return result, err
	}
	// A store that descends from the head has all of it, and may have gone on by itself.
	done := r.upToDate && log.ID != 0 && (l == r.head.current() || log.LogEnd >= l.End)
	if from = min(from, l.BatchEnd); log.ID == 0 {
		if log, err = r.begin(l, from); err != nil {
			return result, err
		}
	}
	result = Pulled{Identity: archived.Identity, From: log.LogEnd, To: log.LogEnd}
	if !done {
		err = r.fill(ctx, l, log, to, &result)
	}
	if backwards := result.Err == nil && from < min(log.LogStart, to); backwards && r.startsEarlierByCut(l) {
		r.pull.logger.Warn("after a truncation the range starts before the store's log; a pull into a new directory has all of it", "log", log.String())
	} else if backwards {
		result.Err = fmt.Errorf("it starts at offset %d here, and cannot be extended backwards: pull into a new directory", log.LogStart)
	}
	return result, err
}

// fill extends a log up to an offset. Damage is the result's error, and not its own.
func (r *rebuild) fill(ctx context.Context, l *archivedLog, log replica.Log, to int64, result *Pulled) (err error) {
	var c contents
	if result.Err = errUnfinished; !r.pull.offsets.AtEnd() || log.LogEnd < l.BatchEnd {
		if c, err = r.contents(ctx, r.head, l, highest{Offset: log.LogEnd}); err != nil {
			return err
		}
	}
	// These come first, because a pull that is run again does not read these manifests again.
	if err := r.setGroups(log.ID, append(c.groups, l.Groups...)); err != nil {
		return err
	}
	r.pull.total.Add(max(0, to-log.LogEnd))
	for _, p := range c.pieces {
		if p.from, p.to = max(p.from, result.To), min(p.to, to); p.from < p.to && err == nil {
			err = r.pullPiece(ctx, l, log.ID, c, p, result)
		}
	}
	if err != nil && !isDamage(err) {
		return err
	}
	if result.Err = err; c.damage != nil && err == nil {
		r.pull.logger.Warn("a manifest that lists no selected records cannot be read, so some old group offsets may be lacking", "error", c.damage.Error())
	}
	if err := r.finish(l, log.ID, result.Err); err != nil {
		return err
	}
	log, err = r.store.Log(log.ID)
	r.pull.done.Add(max(0, to-result.To))
	result.To = log.LogEnd
	return err
}

func (r *rebuild) pullPiece(ctx context.Context, l *archivedLog, id replica.LogID, c contents, p piece, result *Pulled) error {
	defer r.pull.takeTurn()()
	data, err := r.batches(ctx, r.head.key(), c, p)
	if err != nil || len(data) == 0 {
		return err
	}
	log, err := r.store.ImportBatches(id, data, p.StoredAt, convert(l.Gaps, gap.inStore), convert(l.Undecided, transaction.undecided))
	if errors.Is(err, logstore.ErrBadBatch) {
		return damageError{r.head.key().object(p.Name), err}
	} else if err != nil {
		return err
	}
	r.pull.done.Add(min(log.LogEnd, p.to) - result.To)
	r.pull.bytes.Add(int64(len(data)))
	result.To, result.Bytes = log.LogEnd, result.Bytes+int64(len(data))
	return nil
}

// takeTurn waits until another segment may be held in memory.
func (p *Pull) takeTurn() (end func()) {
	p.turns <- struct{}{}
	return func() { <-p.turns }
}

func (r *rebuild) begin(l *archivedLog, start int64) (replica.Log, error) {
	like := r.head.describe(l)
	like.LogStart, like.Status.Error = start, errUnfinished.Error()
	return r.store.BeginImport(like)
}

func (r *rebuild) setGroups(id replica.LogID, groups []groupOffset) error {
	return r.store.ImportGroupOffsets(id, convert(groups, groupOffset.inStore))
}

// finish gives a log the state and the settings that the archive has for it.
func (r *rebuild) finish(l *archivedLog, id replica.LogID, failure error) error {
	archived, archiving := r.head.describe(l), r.store
	if failure != nil {
		archived.Status.Error = "its pull stopped at damage: " + failure.Error()
	}
	if err := r.addTopic(l); err != nil {
		return err
	}
	return archiving.FinishImport(id, archived, convert(l.Gaps, gap.inStore), convert(l.Undecided, transaction.undecided))
}

// addTopic saves a log's topic settings. A member reads them from the cluster, and keeps those.
func (r *rebuild) addTopic(l *archivedLog) error {
	if l.Settings.Partitions == 0 || r.pull == nil || r.pull.newestSettings[topicKey{r.head.Topic, l.TopicID}] != l {
		return nil
	}
	return r.store.SetTopic(l.topic(r.head.Topic))
}

type topicKey struct {
	name string
	id   checkpoint.TopicID
}

// newestSettings picks, for each incarnation of a topic, the log whose settings were seen last.
func newestSettings(all []selected) map[topicKey]*archivedLog {
	newest := map[topicKey]*archivedLog{}
	for _, s := range all {
		if s.head == nil {
			continue
		}
		for _, l := range s.head.Logs {
			key := topicKey{s.topic, l.TopicID}
			if known := newest[key]; l.SetAside == "" && (known == nil || l.Source.ContactedAt.After(known.Source.ContactedAt)) {
				newest[key] = l
			}
		}
	}
	return newest
}
