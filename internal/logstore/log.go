package logstore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

func sortLogs(logs []replica.Log) []replica.Log {
	slices.SortFunc(logs, func(a, b replica.Log) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition),
			cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.ID, b.ID))
	})
	return logs
}

// Log returns a log's staged state.
func (s *Store) Log(id replica.LogID) (replica.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log(id)
}

func (s *Store) log(id replica.LogID) (replica.Log, error) {
	log, ok := s.logs[id]
	if !ok {
		return log, fmt.Errorf("%w: id %d", replica.ErrNoLog, id)
	}
	return log, nil
}

// Logs returns the durable state of every log, as View.Logs does, without reading the disk.
func (s *Store) Logs() []replica.Log {
	s.writer.mu.Lock()
	logs := slices.Collect(maps.Values(s.writer.durable))
	s.writer.mu.Unlock()
	return sortLogs(logs)
}

// LogSpec describes a log to create.
type LogSpec struct {
	checkpoint.Identity
	Start      int64          // The offset at which it starts.
	Supersedes replica.LogID  // The partition's log until now, or 0.
	Reason     replica.Reason // Why a generation after the first begins.
}

// Create adds an empty log.
func (s *Store) Create(n LogSpec) (replica.Log, error) {
	if n.Start < 0 || n.Generation < 1 || n.Partition < 0 || n.Topic == "" || n.SetAside != "" {
		return replica.Log{}, fmt.Errorf("cannot create %s at offset %d", n.Identity, n.Start)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	log := replica.Log{ID: s.newLogID(), Identity: n.Identity, Checkpoint: checkpoint.Checkpoint{
		LogStart: n.Start, BatchEnd: n.Start, LogEnd: n.Start, LastEpoch: checkpoint.Unknown, MaxTimestamp: checkpoint.Unknown,
		Status: checkpoint.Status{
			State: checkpoint.Checking, SourceLogStart: checkpoint.Unknown, SourceHighWatermark: checkpoint.Unknown,
			CaughtUpAt: s.volume.Now(),
		},
	}}
	c := change{logs: []replica.Log{log}}
	if old, ok := s.logs[n.Supersedes]; ok {
		s.abandon(&c, old)
		old.Status.State, old.Status.Error = checkpoint.Superseded, ""
		c.logs = append(c.logs, old)
	}
	if n.Generation > 1 {
		s.record(&c, log, replica.EventGeneration, n.Reason, n.Start, n.Start)
	}
	return log, s.stage(c)
}

// abandon records what the source was known to have and can no longer send. The range lies past the
// log's end, so there is no gap for a reader to cross.
func (s *Store) abandon(c *change, log replica.Log) {
	if end := log.Status.SourceHighWatermark; end > log.LogEnd {
		s.record(c, log, replica.EventGap, replica.ReasonSourceDeleted, log.LogEnd, end)
	}
}

func (s *Store) newLogID() replica.LogID {
	s.counters.logs++
	return replica.LogID(s.counters.logs)
}

// SetStatus replaces a log's status. A superseded log keeps its own.
func (s *Store) SetStatus(id replica.LogID, status checkpoint.Status) error {
	return s.update(id, func(c *change, log *replica.Log) {
		if !log.Current() {
			return
		}
		if status.State == checkpoint.Deleted && log.Status.State != checkpoint.Deleted {
			s.abandon(c, *log)
		}
		log.Status = status
	})
}

// SetTopicID gives a log the id that its topic gained when the cluster was upgraded.
func (s *Store) SetTopicID(id replica.LogID, topicID checkpoint.TopicID) error {
	return s.update(id, func(_ *change, log *replica.Log) { log.TopicID = topicID })
}

func (s *Store) update(id replica.LogID, edit func(*change, *replica.Log)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(id)
	if err != nil {
		return err
	}
	c := change{logs: []replica.Log{log}}
	edit(&c, &c.logs[0])
	return s.stage(c)
}

func (x index) logs() ([]replica.Log, error) { return x.logsBetween(0, 1<<62) }

func (x index) logsBetween(first, end replica.LogID) ([]replica.Log, error) {
	byID := map[replica.LogID]*replica.Log{}
	parts := map[replica.LogID]int{}
	for _, kind := range []byte{identityKind, checkpointKind, epochsKind} {
		for r, err := range x.rows(span{logKey(kind, first), logKey(kind, end)}) {
			if err != nil {
				return nil, err
			}
			id := replica.LogID(number(r.key, 1))
			if byID[id] == nil {
				byID[id] = &replica.Log{ID: id}
			}
			switch log := byID[id]; kind {
			case identityKind:
				parts[id]++
				err = log.Identity.UnmarshalBinary(r.value)
			case checkpointKind:
				parts[id]++
				err = log.Checkpoint.UnmarshalBinary(r.value)
			default:
				log.Epochs, err = decodeEpochs(r.value)
			}
			if err != nil {
				return nil, x.malformed(r, err)
			}
		}
	}
	logs := make([]replica.Log, 0, len(byID))
	for id, log := range byID {
		if parts[id] != 2 {
			return nil, x.malformed(row{key: logKey(identityKind, id)}, errors.New("a log lacks its identity or its checkpoint"))
		}
		logs = append(logs, *log)
	}
	return sortLogs(logs), nil
}

func encodeEpochs(cache epochcache.Cache) []byte {
	entries := cache.Entries()
	w := fields.Writer(nil).Int(int64(len(entries)))
	for _, e := range entries {
		w = w.Int(int64(e.Epoch), e.StartOffset)
	}
	return w
}

func decodeEpochs(value []byte) (epochcache.Cache, error) {
	r := fields.Read(value)
	entries := make([]epochcache.Entry, r.Count())
	for i := range entries {
		entries[i] = epochcache.Entry{Epoch: r.Int32(), StartOffset: r.Int()}
	}
	if err := r.Close(); err != nil {
		return epochcache.Cache{}, err
	}
	return epochcache.New(entries...)
}

// counters are the store-wide numbers that staging moves.
type counters struct {
	logs, events int64 // How many were ever made.
	garbage      int64 // Bytes in the heap that no log refers to.
}

func (c counters) encode() []byte { return fields.Writer(nil).Int(c.logs, c.events, c.garbage) }

func (c *counters) decode(value []byte) error {
	r := fields.Read(value)
	*c = counters{logs: r.Int(), events: r.Int(), garbage: r.Int()}
	return r.Close()
}
