package logstore

import (
	"cmp"
	"fmt"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

// Log returns a log's staged state. After Close it returns the last state.
func (s *Store) Log(id replica.LogID) (replica.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findLog(id)
}

// stagedLog is Log for a caller that holds mu and means to change the log, so it fails after Close.
func (s *Store) stagedLog(id replica.LogID) (replica.Log, error) {
	if s.closed {
		return replica.Log{}, ErrClosed
	}
	return s.findLog(id)
}

func (s *Store) findLog(id replica.LogID) (replica.Log, error) {
	log, ok := s.logs[id]
	if !ok {
		return replica.Log{}, noSuchLog(id)
	}
	return log, nil
}

func noSuchLog(id replica.LogID) error {
	return fmt.Errorf("%w: id %d", replica.ErrNoLog, id)
}

// Logs returns the durable state of every log, as View.Logs does, without reading the disk.
func (s *Store) Logs() []replica.Log {
	logs := s.durable.all()
	sortLogs(logs)
	return logs
}

func sortLogs(logs []replica.Log) {
	slices.SortFunc(logs, func(a, b replica.Log) int {
		return cmp.Or(
			cmp.Compare(a.Topic, b.Topic),
			cmp.Compare(a.Partition, b.Partition),
			cmp.Compare(a.Generation, b.Generation),
			cmp.Compare(a.ID, b.ID),
		)
	})
}

// LogSpec describes a log to create.
type LogSpec struct {
	checkpoint.Identity
	Start      int64          // The offset at which the log starts.
	Supersedes replica.LogID  // The partition's log until now, or 0.
	Reason     replica.Reason // Why a generation after the first begins.
}

// Create adds an empty log. The log that it supersedes is closed in the same commit.
func (s *Store) Create(spec LogSpec) (replica.Log, error) {
	namesPartition := spec.Topic != "" && spec.Partition >= 0
	isGeneration := spec.Generation >= 1 && spec.SetAside == ""
	if !namesPartition || !isGeneration || spec.Start < 0 {
		return replica.Log{}, fmt.Errorf("cannot create %s at offset %d", spec.Identity, spec.Start)
	}
	s.lockAllLogs()
	defer s.mu.Unlock()

	log := emptyLog(s.takeLogID(), spec.Identity, spec.Start)
	log.Status = checkpoint.Status{
		State:               checkpoint.Checking,
		SourceLogStart:      checkpoint.Unknown,
		SourceHighWatermark: checkpoint.Unknown,
		CaughtUpAt:          s.now(),
	}
	var c change
	c.logs = []replica.Log{log}

	if old, ok := s.logs[spec.Supersedes]; ok {
		s.recordUnfetched(&c, old)
		markSuperseded(&old)
		c.logs = append(c.logs, old)
	}
	if spec.Generation > 1 {
		s.recordEvent(&c, newEvent(log, replica.EventGeneration, spec.Reason, spec.Start, spec.Start))
	}
	return log, s.stage(c)
}

func emptyLog(id replica.LogID, identity checkpoint.Identity, start int64) replica.Log {
	return replica.Log{
		ID:       id,
		Identity: identity,
		Checkpoint: checkpoint.Checkpoint{
			LogStart:     start,
			BatchEnd:     start,
			LogEnd:       start,
			LastEpoch:    checkpoint.Unknown,
			MaxTimestamp: checkpoint.Unknown,
		},
	}
}

func markSuperseded(log *replica.Log) {
	log.Status.State = checkpoint.Superseded
	log.Status.Error = ""
}

// recordUnfetched records the offsets that the source was known to have, and can no longer send. They lie past the
// log's end, so they get an event but no gap for a reader to cross. The caller holds mu.
func (s *Store) recordUnfetched(c *change, log replica.Log) {
	if sourceEnd := log.Status.SourceHighWatermark; sourceEnd > log.LogEnd {
		s.recordEvent(c, newEvent(log, replica.EventGap, replica.ReasonSourceDeleted, log.LogEnd, sourceEnd))
	}
}

// nextLogID returns the id that takeLogID will return. The caller holds mu.
func (s *Store) nextLogID() replica.LogID {
	return replica.LogID(s.counters.logs + 1)
}

// takeLogID returns an id that no log has ever had. The caller has called lockAllLogs, or is the truncation.
func (s *Store) takeLogID() replica.LogID {
	id := s.nextLogID()
	s.counters.logs++
	return id
}

// SetStatus replaces a log's status. A superseded log keeps its own.
func (s *Store) SetStatus(id replica.LogID, status checkpoint.Status) error {
	return s.updateLog(id, func(c *change, log *replica.Log) {
		if !log.Current() {
			return
		}
		justDeleted := status.State == checkpoint.Deleted && log.Status.State != checkpoint.Deleted
		if justDeleted {
			s.recordUnfetched(c, *log)
		}
		log.Status = status
	})
}

// SetTopicID gives a log the id that its topic gained when the source cluster was upgraded (KIP-516).
func (s *Store) SetTopicID(id replica.LogID, topicID checkpoint.TopicID) error {
	return s.updateLog(id, func(_ *change, log *replica.Log) { log.TopicID = topicID })
}

// updateLog stages a change to one log. It calls edit with mu held.
func (s *Store) updateLog(id replica.LogID, edit func(*change, *replica.Log)) error {
	s.lockLog(id)
	defer s.mu.Unlock()
	log, err := s.stagedLog(id)
	if err != nil {
		return err
	}

	var c change
	c.logs = []replica.Log{log}
	edit(&c, &c.logs[0])
	return s.stage(c)
}
