package serve

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// Source is what a server shows: a store as it stood once, or one that is being written.
type Source struct {
	view     logread.Reader // Of a fixed source.
	groupsAt time.Time

	store   *logstore.Store // Of a live one.
	commits *Commits

	mu      sync.Mutex
	catalog *catalog
	until   <-chan struct{} // The commit that makes a live catalog stale.
}

// Selection is the part of a store that a fixed source shows.
type Selection struct {
	Logs     []replica.Log // At most one for each partition.
	Range    selection.Range
	GroupsAt time.Time // If set, groups start from the offsets that they had then.
}

// Fixed shows a view, which must stay open as long as the server. It warns of what is missing or hidden.
func Fixed(view logread.Reader, selected Selection, logger *slog.Logger) (*Source, error) {
	if len(selected.Logs) == 0 {
		return nil, errors.New("the store holds no partitions yet: run replicate mirror first")
	}
	clusterID, err := view.ClusterID()
	if err != nil {
		return nil, err
	}
	var partitions []partition
	for _, log := range selected.Logs {
		from, to, err := selected.Range.Resolve(view, log, replica.ReadCommitted)
		if err != nil {
			return nil, err
		}
		p := fixedPartition(log, from, to)
		if selected.Range.Outside(log) {
			logger.Warn("-o starts outside the log", "topic", log.Topic, "partition", log.Partition, "start_offset", p.start, "end_offset", p.end)
		}
		gaps, err := view.Gaps(log, from, to)
		if err != nil {
			return nil, err
		}
		for _, gap := range gaps {
			logger.Warn(gapMessage, gapAttributes(log, gap)...)
		}
		for _, open := range log.Open {
			if open.FirstOffset < p.end {
				logger.Warn(unfinishedMessage, unfinishedAttributes(log, open.ProducerID, open.FirstOffset)...)
			}
		}
		partitions = append(partitions, p)
	}
	return &Source{view: view, groupsAt: selected.GroupsAt, catalog: newCatalog(clusterID, partitions)}, nil
}

const (
	gapMessage        = "consumers pass over a gap; see replicate events"
	unfinishedMessage = "a transaction is unfinished at the end of the selection, and counts as aborted"
)

func gapAttributes(log replica.Log, gap replica.Gap) []any {
	return []any{"topic", log.Topic, "partition", log.Partition, "start_offset", gap.StartOffset, "end_offset", gap.EndOffset, "reason", gap.Reason}
}

func unfinishedAttributes(log replica.Log, producerID, firstOffset int64) []any {
	return []any{"topic", log.Topic, "partition", log.Partition, "producer_id", producerID, "first_offset", firstOffset}
}

// Live shows the newest generation of everything in a store, whose OnCommit must call commits.Notify.
func Live(s *logstore.Store, commits *Commits) *Source { return &Source{store: s, commits: commits} }

// Commits wakes the fetches that wait for a live store. The zero value is ready.
type Commits struct {
	mu   sync.Mutex
	wait chan struct{}
}

// Notify says that the store has changed. It does not block.
func (c *Commits) Notify() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wait != nil {
		close(c.wait)
		c.wait = nil
	}
}

func (c *Commits) next() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wait == nil {
		c.wait = make(chan struct{})
	}
	return c.wait
}

// snapshot must be closed before any wait, since a live view pins disk space.
func (s *Source) snapshot() (*snapshot, error) {
	if s.store == nil {
		return &snapshot{catalog: s.catalog, view: s.view, groupsAt: s.groupsAt}, nil
	}
	// In this order the view is never older than the catalog, and no commit is missed.
	catalog, until := s.liveCatalog()
	view, err := s.store.View()
	return &snapshot{catalog: catalog, view: view, changed: until}, err
}

// liveCatalog is made from memory, at most once for each commit and only if a client asks.
func (s *Source) liveCatalog() (*catalog, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.commits.next()
	if next == s.until {
		return s.catalog, next
	}
	logs := s.store.Logs()
	type incarnation struct {
		topicPartition
		generation int32
	}
	floors := map[incarnation]int32{}
	for _, tail := range logs {
		if key := (incarnation{keyOf(tail), tail.Generation}); tail.SetAside != "" {
			floors[key] = max(floors[key], tail.Epochs.LatestEpoch()+1)
		}
	}
	newest, _ := selection.Filter{}.Newest(logs) // Only a filter that names something can fail.
	partitions := make([]partition, len(newest))
	for i, log := range newest {
		partitions[i] = livePartition(log, floors[incarnation{keyOf(log), log.Generation}])
	}
	s.catalog, s.until = newCatalog(s.store.ClusterID(), partitions), next
	return s.catalog, next
}
