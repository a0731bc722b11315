package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

// PullMemory is what a pull needs: its segments, and a store.
const PullMemory = 2*segmentsAtOnce*segmentBytes + 128<<20

// Pull rebuilds a store from the archive, as that was when Prepare read it.
type Pull struct {
	*Archive
	offsets    selection.Range
	partitions []selected
	logger     *slog.Logger

	newestSettings map[topicKey]*archivedLog
	turns          chan struct{}

	store              *logstore.Store
	catalog            catalog
	done, total, bytes atomic.Int64
}

// Pulled is what a pull did for one log.
type Pulled struct {
	checkpoint.Identity
	From, To, Bytes int64
	Err             error
}

// Prepare reads the last manifests of the partitions that a filter takes. It needs no store yet.
func (a *Archive) Prepare(ctx context.Context, filter selection.Filter, offsets selection.Range, logger *slog.Logger) (*Pull, error) {
	all, err := a.selectHeads(ctx, filter)
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("the archive at %s has no partitions yet", a.url)
	}
	for _, s := range all {
		if err == nil && s.head != nil && s.head.Encrypted && len(a.Identities) == 0 && !offsets.AtEnd() {
			err = fmt.Errorf("the archive of %s is encrypted: give its key with --identity", s.partitionKey)
		}
	}
	WarnOfUnlisted(logger, unlisted(all))
	all = slices.DeleteFunc(all, func(s selected) bool { return s.head == nil && s.damage == nil })
	return &Pull{Archive: a, offsets: offsets, partitions: all, logger: logger,
		newestSettings: newestSettings(all), turns: make(chan struct{}, segmentsAtOnce)}, err
}

// Progress may be called while Run is at work.
func (p *Pull) Progress() progress.Sample {
	return progress.Sample{Done: p.done.Load(), Left: max(0, p.total.Load()-p.done.Load()), Bytes: p.bytes.Load(), Partitions: len(p.partitions)}
}

// Run pulls into a store that is empty, or has been filled from this archive. Damage stops only its own log.
func (p *Pull) Run(ctx context.Context, s *logstore.Store) ([]Pulled, error) {
	p.store = s
	var failures []error
	var jobs []*rebuild
	for _, one := range p.partitions {
		if one.damage != nil {
			failures = append(failures, one.damage)
		} else {
			jobs = append(jobs, &rebuild{Archive: p.Archive, store: s, catalog: &p.catalog, head: one.head, pull: p})
		}
	}
	if err := p.adopt(jobs); err != nil {
		return nil, err
	}
	for _, stage := range []func() error{
		func() error { return eachJob(ctx, jobs, requestsAtOnce, (*rebuild).check) },
		func() error { return eachJob(ctx, jobs, 1, (*rebuild).makeWay) },
		func() error { return eachJob(ctx, jobs, 1, (*rebuild).repeatCuts) },
		func() error { return p.addEvents(jobs) },
	} {
		if err := stage(); err != nil {
			return nil, err
		}
	}
	err := eachJob(ctx, jobs, requestsAtOnce, (*rebuild).run)
	var pulled []Pulled
	for _, job := range jobs {
		pulled = append(pulled, job.pulled...)
	}
	for _, one := range pulled {
		if one.Err != nil {
			failures = append(failures, fmt.Errorf("%s, which ends at offset %d: %w", one.Identity, one.To, one.Err))
		}
	}
	if err = cmp.Or(err, s.Sync()); err == nil && len(failures) > 0 {
		err = fmt.Errorf("%s could not be pulled whole; the first: %w", units.Count(len(failures), "log"), failures[0])
		if slices.ContainsFunc(failures, isDamage) {
			err = fmt.Errorf("%w\nreplicate verify --archive lists the damage, and -o pulls what follows it into another store", err)
		}
	}
	return pulled, err
}

func eachJob(ctx context.Context, jobs []*rebuild, atOnce int, stage func(*rebuild, context.Context) error) error {
	return task.Each(ctx, jobs, atOnce, func(ctx context.Context, job *rebuild) error { return stage(job, ctx) })
}

// adopt makes the store one that descends from this archive. It does not attach it: a copy that was
// pulled to look at must not start to write there.
func (p *Pull) adopt(jobs []*rebuild) error {
	link := p.store.ArchiveLink()
	if link.ID != p.id {
		if len(p.store.Logs()) > 0 {
			return fmt.Errorf("the store in %s has logs that are not from this archive: pull into a new or empty directory", p.store.Dir())
		}
		link.URL, link.ID, link.Confirmed = "", p.id, false
		if err := p.store.SetArchiveLink(link); err != nil {
			return err
		}
	}
	var newest source
	cluster := ""
	for _, log := range p.store.Logs() {
		if log.Status.ContactedAt.After(newest.ContactedAt) {
			newest.ContactedAt = log.Status.ContactedAt // An older topic must not take the store back to an older cluster.
		}
	}
	for _, job := range jobs {
		if l := job.head.current(); l != nil && (!l.Source.ContactedAt.Before(newest.ContactedAt) || cluster == "" && p.store.ClusterID() == "") {
			newest, cluster = l.Source, l.ClusterID
		}
	}
	if cluster == "" || cluster == p.store.ClusterID() {
		return nil
	}
	return p.store.SetClusterID(cluster)
}

func (p *Pull) addEvents(jobs []*rebuild) error {
	var events []event
	losses := 0
	for _, job := range jobs {
		events = append(events, job.head.Events...)
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Sequence, b.Sequence)) })
	for _, e := range events {
		if e.Kind != replica.EventPrune {
			losses++
		}
	}
	if losses > 0 {
		p.logger.Warn("the archive has loss events; see replicate events", "count", losses)
	}
	return p.store.ImportEvents(convert(events, func(e event) replica.Event { return e.Event }))
}

var errUnfinished = errors.New("its pull has not finished: run it again")
