package follower

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"replicate.example/replicate/internal/faultlog"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
	"replicate.example/replicate/internal/ui/units"
)

// Manager finds the partitions' leaders, and starts, feeds and stops fetchers as the leaders move.
// It runs once: call Follow or CatchUp.
type Manager struct {
	store   *logstore.Store
	config  Config
	source  source
	faults  *faultlog.Log
	quota   quota
	room    *semaphore.Weighted // For replies that may exceed their share.
	started atomic.Bool
	bounded bool

	// Tests replace these.
	now          func() time.Time
	launch       func(context.Context, *fetcher)
	backlogBytes int64
	backlogAfter int64

	stale, change chan struct{}
	running       sync.WaitGroup
	overdue       atomic.Int32 // Requests that are taking too long.
	advancedAt    atomic.Int64 // In nanoseconds since 1970.
	fetcherCount  atomic.Int64
	selected      atomic.Int64

	// Owned by the goroutine that refreshes metadata.
	discovery discovery
	fetchers  map[fetcherKey]*fetcher

	// Taken before a partition's mu, never after.
	mu         sync.Mutex
	partitions map[topicPartition]*partition
	troubles   map[string]error               // About the cluster, or a topic whose partitions are unknown.
	assigned   map[topicPartition]replica.Log // Nil unless partitions are shared with other mirrors.
	firstSeen  map[topicPartition]bool        // Then, those that the first metadata had.
	ready      bool                           // The first metadata has been acted on.

	generations generations
}

// New prepares to mirror into a store. It does not connect yet.
func New(s *logstore.Store, config Config) (*Manager, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	m := &Manager{
		store: s, config: config, faults: faultlog.ForMirror(config.Logger, isRoutine), now: time.Now, backlogBytes: backlogBytes, backlogAfter: backlogAfter,
		room: semaphore.NewWeighted(config.Memory), stale: make(chan struct{}, 1), change: make(chan struct{}, 1),
		fetchers: map[fetcherKey]*fetcher{}, partitions: map[topicPartition]*partition{}, troubles: map[string]error{},
	}
	m.launch = func(ctx context.Context, f *fetcher) { m.running.Go(func() { f.run(ctx) }) }
	return m, nil
}

// Follow mirrors until the context ends, and then returns nil once all that it fetched is durable.
// It retries whatever may pass. It fails if the store does, if the cluster is not the store's
// (*ClusterMismatchError), or if a named topic is in neither the cluster nor the store.
func (m *Manager) Follow(ctx context.Context) error {
	return m.run(ctx, func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
}

// CatchUp mirrors up to the ends that it sees at its start, and returns nil once they are durable.
// It gives up when nothing has advanced for the timeout, or never if that is 0.
func (m *Manager) CatchUp(ctx context.Context, timeout time.Duration) error {
	m.bounded = true
	err := m.run(ctx, func(ctx context.Context) error { return m.awaitTargets(ctx, timeout) })
	// Retention runs even after a failure, because a full disk may be the cause.
	if m.isReady() && ctx.Err() == nil && m.store.Err() == nil {
		if retentionErr := m.retain(ctx); err == nil {
			err = retentionErr
		}
	}
	return err
}

func (m *Manager) run(ctx context.Context, until func(context.Context) error) (err error) {
	if m.started.Swap(true) {
		return errors.New("a Manager runs only once")
	}
	if m.source == nil {
		if m.source, err = newKafkaSource(m.config); err != nil {
			return err
		}
	}
	defer m.source.Close()
	m.advanced(m.now())

	ctx, stop := context.WithCancel(ctx)
	var once sync.Once
	for _, task := range []func(context.Context) error{until, m.watchMetadata, m.watchStore} {
		m.running.Go(func() {
			result := task(ctx)
			once.Do(func() { err = result })
			stop()
		})
	}
	m.running.Wait()
	stop()
	m.release()
	if syncErr := m.store.Sync(); syncErr != nil {
		return syncErr
	}
	return err
}

func (m *Manager) watchMetadata(ctx context.Context) error {
	const minInterval = 200 * time.Millisecond
	for {
		if err := m.refresh(ctx); err != nil && ctx.Err() == nil {
			return err
		}
		wait := m.config.Fetch.MetadataMaxAge
		if m.discovery.unsettled || m.overdue.Load() > 0 {
			wait = min(wait, m.config.Fetch.Backoff)
		}
		if !task.Pause(ctx, min(wait, minInterval)) || !task.PauseUnless(ctx, wait-minInterval, m.stale) {
			return m.interrupted(ctx)
		}
	}
}

// interrupted is the result of a task that was told to stop.
func (m *Manager) interrupted(ctx context.Context) error {
	if m.bounded {
		return ctx.Err()
	}
	return nil
}

// watchStore applies the retention policy, and ends the run if the store fails.
func (m *Manager) watchStore(ctx context.Context) error {
	for {
		// Looking costs a read for each log.
		if !task.PauseUnless(ctx, time.Second+m.heartbeat()/2, m.store.Failed()) {
			return m.interrupted(ctx)
		}
		if err := m.store.Err(); err != nil {
			return err
		}
		if !m.isReady() {
			continue
		}
		if err := m.retain(ctx); err == nil {
			m.faults.Clear("retention")
		} else if ctx.Err() == nil {
			m.faults.Failed("retention", err, m.now())
		}
	}
}

func (m *Manager) retain(ctx context.Context) error {
	plan, err := m.store.ApplyRetention(ctx)
	for _, spared := range plan.Spared {
		m.warnOnce("retention leaves a topic alone; --prune-compacted overrides this", "topic", spared.Topic, spared.Why)
	}
	// A warning that lasts, because every new record may now be dropped as soon as it is stored.
	if limit := m.store.Retention().Bytes; limit > 0 && plan.Protected > limit/2 {
		m.faults.Failed(crowded, fmt.Errorf("old generations, set-aside tails and compacted topics take %s of the %s to retain, "+
			"and the other logs get only what is left: prune them or raise --retain", units.Size(plan.Protected), units.Size(limit)), m.now())
	} else if err == nil {
		m.faults.Clear(crowded)
	}
	return err
}

const crowded = "the size to retain"

func (m *Manager) refreshSoon() { task.Signal(m.stale) }
func (m *Manager) changed()     { task.Signal(m.change) }

func (m *Manager) beginOverdue() {
	m.overdue.Add(1)
	m.refreshSoon()
}

// advanced notes progress, up to the given time.
func (m *Manager) advanced(until time.Time) {
	if until.UnixNano() > m.advancedAt.Load() {
		m.advancedAt.Store(until.UnixNano())
	}
	m.changed()
}

// heartbeat is how often an idle partition's time of contact is saved. It grows with their number,
// so that an idle mirror writes little.
func (m *Manager) heartbeat() time.Duration {
	return min(max(time.Second, time.Duration(m.selected.Load())*20*time.Millisecond), 20*time.Second)
}
