package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/semaphore"

	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/logstore/retention"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
	"replicate.example/replicate/internal/ui/units"
)

// Detach is the URL that parts a store from its archive.
const Detach = "none"

// Config says how to archive. What it leaves out stays as the store remembers it.
type Config struct {
	URL        string   // As bucket.Parse returned it, or Detach.
	Recipients []string // As ParseRecipients returned them.
	Plain      bool     // Stop encrypting.

	Retain         string // As store.ParseRetention reads it.
	PruneCompacted bool

	Interval  time.Duration
	Selection selection.Filter // What the mirror follows.
	Group     *Group           // Nil for a mirror that works alone.
	Logger    *slog.Logger

	// Fail is told why the mirror must not go on.
	Fail func(error)

	// Tests replace these.
	bucket       bucket.Bucket
	segmentBytes int64
}

// Archiver uploads a store's logs in the background.
type Archiver struct {
	*Archive
	store        *logstore.Store
	link         landmark.Link
	recipients   []age.Recipient
	retention    retention.Policy
	interval     time.Duration
	selection    selection.Filter
	group        *member
	logger       *slog.Logger
	fail         func(error)
	segmentBytes int64
	inherited    replica.LogID // The last log that the store had at the start.

	catalog   catalog
	memory    *semaphore.Weighted
	sent      atomic.Int64 // Rises with any progress.
	connected atomic.Bool
	nudged    atomic.Bool
	expiring  sync.Mutex
	wake      chan struct{}
	cancel    context.CancelFunc
	running   sync.WaitGroup

	mu      sync.Mutex
	states  map[partitionKey]*partition
	started time.Time
	trouble trouble
	warned  map[string]time.Time
}

// firstContact is how long a mirror waits to hear from an archive that is new to its store.
const firstContact = 10 * time.Second

// Start returns nil if the store has no archive. It fails on what it can tell at once will never work,
// and leaves an object store that is only out of reach to be tried in the background.
func Start(ctx context.Context, s *logstore.Store, config Config) (*Archiver, error) {
	a, err := newArchiver(ctx, s, config)
	if a == nil {
		return nil, err
	}
	if !a.link.Confirmed {
		attempt, cancel := context.WithTimeout(ctx, firstContact)
		err = a.connect(attempt)
		cancel()
		if a.connected.Store(err == nil); isRefusal(err) || ctx.Err() != nil {
			return nil, errors.Join(cmp.Or(ctx.Err(), err), a.Close())
		}
	}
	if err := s.SetArchiveLink(a.link); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	a.logger.Info("archiving", "url", a.url, "encrypted", len(a.recipients) > 0, "interval", a.interval, "retain", a.retention.String())
	if err != nil {
		a.failed(err)
	}
	ctx, a.cancel = context.WithCancel(context.WithoutCancel(ctx))
	a.running.Go(func() { a.run(ctx) })
	return a, nil
}

func newArchiver(ctx context.Context, s *logstore.Store, config Config) (a *Archiver, err error) {
	link := s.ArchiveLink()
	if config.URL == Detach {
		if link.URL != "" {
			config.Logger.Warn("the archive is detached: nothing more is uploaded, and retention no longer waits for it", "url", link.URL)
		}
		link.URL, link.Confirmed = "", false
		return nil, s.SetArchiveLink(link)
	}
	if config.URL != "" && config.URL != link.URL {
		// A policy that was meant for one archive must not expire another.
		link.URL, link.Confirmed, link.Retain = config.URL, false, ""
	}
	link.Writer = cmp.Or(link.Writer, newID())
	if link.URL == "" {
		if config.Group != nil || config.Retain != "" || config.Recipients != nil {
			return nil, ErrNoURL
		}
		return nil, nil
	}
	if config.Recipients != nil || config.Plain {
		link.Recipients, link.Plain = config.Recipients, config.Plain
	}
	if config.Retain != "" {
		link.Retain, link.PruneCompacted = config.Retain, config.PruneCompacted
	}
	a = &Archiver{
		Archive: &Archive{bucket: config.bucket, url: link.URL}, store: s, link: link, interval: config.Interval,
		selection: config.Selection, logger: config.Logger, fail: config.Fail, segmentBytes: cmp.Or(config.segmentBytes, segmentBytes),
		memory: semaphore.NewWeighted(Memory), wake: make(chan struct{}, 1), states: map[partitionKey]*partition{}, started: time.Now(),
		warned: map[string]time.Time{},
	}
	for _, log := range s.Logs() {
		a.inherited = max(a.inherited, log.ID)
	}
	if config.Group != nil {
		a.group = &member{Group: *config.Group, Archiver: a}
	}
	if a.recipients, err = recipientsOf(link.Recipients); err != nil {
		return nil, err
	}
	if a.retention, err = retention.Parse(cmp.Or(link.Retain, "forever")); err != nil {
		return nil, err
	}
	if a.retention.PruneCompacted = link.PruneCompacted; a.bucket == nil {
		if a.bucket, err = bucket.Open(ctx, link.URL); err != nil {
			return nil, fmt.Errorf("cannot open the archive at %s: %w", link.URL, err)
		}
	}
	return a, nil
}

// ErrNoURL means that settings for an archive were given to a store that has none.
var ErrNoURL = errors.New("--group, --archive-retain and --archive-recipient need --archive URL")

// Flush uploads all that the store has. It gives up when nothing has moved for the timeout, or never if that is 0.
func (a *Archiver) Flush(ctx context.Context, timeout time.Duration) error {
	if err := a.store.Sync(); err != nil {
		return err
	}
	keys := convert(a.store.Logs(), func(log replica.Log) partitionKey { return partitionKey{log.Topic, log.Partition} })
	return a.flush(ctx, slices.Compact(keys), timeout)
}

func (a *Archiver) flush(ctx context.Context, keys []partitionKey, timeout time.Duration) error {
	since := time.Now()
	for sent, movedAt := a.sent.Load(), since; ; {
		behind, err := a.hurry(keys, since)
		if isRefusal(err) {
			return err
		}
		if behind == 0 && (a.connected.Load() || len(keys) == 0) {
			return nil
		}
		if now := a.sent.Load(); now > sent {
			sent, movedAt = now, time.Now()
		} else if timeout > 0 && time.Since(movedAt) > timeout {
			return a.shortfall(behind, cmp.Or(err, errSilent))
		}
		if !task.Pause(ctx, 10*time.Millisecond) {
			return a.shortfall(behind, cmp.Or(err, errors.New("there was no time left")))
		}
	}
}

func (a *Archiver) shortfall(behind int, cause error) error {
	return fmt.Errorf("the store has its records, but the archive at %s is behind for %s: %w", a.url, units.Count(behind, "partition"), cause)
}

// Stop ends the uploads where they are. The store can then be closed.
func (a *Archiver) Stop() {
	a.cancel()
	a.running.Wait()
	_ = a.Close()
}

func (a *Archiver) warnOnce(message, key, value string) {
	a.warnEvery(math.MaxInt64, message, key, value)
}

func (a *Archiver) warnEvery(period time.Duration, message, key, value string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if last, again := a.warned[message]; !again || time.Since(last) > period {
		a.warned[message] = time.Now()
		a.logger.Warn(message, key, value)
	}
}
