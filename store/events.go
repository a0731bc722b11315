package store

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"time"

	"replicate.example/replicate/internal/logstore/fields"
)

// EventKind says what happened to a log.
type EventKind string

// The kinds of event. All but EventPrune mean that the source lost or replaced something.
const (
	EventTruncation EventKind = "truncation" // A tail was cut and set aside under the event's id.
	EventGap        EventKind = "gap"        // Records in the range could not be copied, or kept.
	EventGeneration EventKind = "generation" // The log began, in place of another history.
	EventUndecided  EventKind = "undecided"  // A transaction's marker is lost, so committed reads hide it.
	EventPrune      EventKind = "prune"      // The range was removed at the user's wish.
)

// Reason says why an event happened. docs/events.md says what to do about each.
type Reason string

// The reasons for events.
const (
	ReasonEpochDiverged   Reason = "epoch_diverged"   // truncation: the leader's epochs end before ours.
	ReasonLeaderBehind    Reason = "leader_behind"    // truncation: the leader's log ends before ours.
	ReasonRecordsDiffer   Reason = "records_differ"   // truncation: the leader has other records at our offsets.
	ReasonSourceRetention Reason = "source_retention" // gap, undecided: the source deleted them before we fetched them.
	ReasonCompaction      Reason = "compaction"       // gap, undecided: the log cleaner ran while we were behind.
	ReasonSourceDeleted   Reason = "source_deleted"   // gap: the partition was deleted or replaced while we were behind.
	ReasonDamage          Reason = "damage"           // gap: damaged here, and the source could not supply them again.
	ReasonTopicRecreated  Reason = "topic_recreated"  // generation: the topic has another id.
	ReasonClusterReplaced Reason = "cluster_replaced" // generation: the cluster has another id.
	ReasonHistoryReplaced Reason = "history_replaced" // generation: the leader's log shares nothing with ours.
	ReasonRetention       Reason = "retention"        // prune: by a retention policy.
	ReasonRequested       Reason = "requested"        // prune: by name or offset.

	ReasonHandedOver       Reason = "handed_over"       // prune, truncation: another member of the group went on with the partition.
	ReasonArchiveRetention Reason = "archive_retention" // prune: by the archive's retention policy.
	ReasonNotArchived      Reason = "not_archived"      // gap, undecided: pruned while the archive was detached.
)

// Event is something that happened to a log. It is stored in the same commit as the change that it describes.
type Event struct {
	ID          string    `json:"id"` // Unique across stores.
	At          time.Time `json:"at"`
	Kind        EventKind `json:"kind"`
	Reason      Reason    `json:"reason"`
	Topic       string    `json:"topic"`
	Partition   int32     `json:"partition"`
	Generation  int32     `json:"generation"`
	StartOffset int64     `json:"start_offset"`
	EndOffset   int64     `json:"end_offset"` // Excluded.
}

type numberedEvent struct {
	number int64
	Event
}

func (e numberedEvent) put(c *change) {
	c.set(extend([]byte{eventKind}, e.number), encodeJSON(e.Event))
}

func newEventID() string {
	var id [8]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// record adds an event to a change. The caller holds mu.
func (s *Store) record(c *change, log Log, kind EventKind, reason Reason, start, end int64) numberedEvent {
	e := s.number(c, Event{
		ID: newEventID(), At: s.volume.Now().UTC().Truncate(time.Millisecond), Kind: kind, Reason: reason,
		Topic: log.Topic, Partition: log.Partition, Generation: log.Generation, StartOffset: start, EndOffset: end,
	})
	c.events = append(c.events, e.Event)
	return e
}

// number adds an event to a change without announcing it.
func (s *Store) number(c *change, event Event) numberedEvent {
	s.counters.events++
	e := numberedEvent{s.counters.events, event}
	e.put(c)
	return e
}

// growingKey names an event that goes on for a while, such as the work of a retention policy.
type growingKey struct {
	log    LogID
	kind   EventKind
	reason Reason
}

// grow is record for such an event: it extends the one already begun, unless that was before since.
func (s *Store) grow(c *change, log Log, kind EventKind, reason Reason, start, end int64, since time.Time) numberedEvent {
	key := growingKey{log.ID, kind, reason}
	e, begun := s.growing[key]
	if begun && e.number > s.settings.ReportedEvents && !e.At.Before(since.Truncate(time.Millisecond)) && start >= e.EndOffset {
		e.EndOffset = end
		e.put(c)
	} else {
		e = s.record(c, log, kind, reason, start, end)
	}
	s.growing[key] = e
	return e
}

// Events returns every event, oldest first.
func (v *View) Events() ([]Event, error) {
	return collect(decoded(v.index, kindSpan(eventKind), decodeJSON[Event]), 0)
}

// ReportLosses passes report the loss events that no earlier call has reported: those of any kind but
// EventPrune. They count as reported once it returns nil.
func (s *Store) ReportLosses(report func([]Event) error) error {
	s.mu.Lock()
	last := s.counters.events
	unreported := span{extend([]byte{eventKind}, s.settings.ReportedEvents+1), extend([]byte{eventKind}, last+1)}
	var events []Event
	err := s.commit(change{})
	if err == nil {
		events, err = collect(decoded(s.index(), unreported, decodeJSON[Event]), 0)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := report(slices.DeleteFunc(events, func(e Event) bool { return e.Kind == EventPrune })); err != nil {
		return err
	}
	return s.changeSettings(func(v *settings) { v.ReportedEvents = last })
}

// Gap is a range of a log in which records are, or may be, missing. Unlike its event, it goes
// when that part of the log is cut or pruned.
type Gap struct {
	StartOffset, EndOffset int64 // The end is excluded.
	Reason                 Reason
}

// gapRow is a gap and the number of its event, which keeps apart gaps with the same start.
type gapRow struct {
	Gap
	event int64
}

func (e numberedEvent) gap() gapRow {
	return gapRow{Gap{e.StartOffset, e.EndOffset, e.Reason}, e.number}
}

func (g gapRow) key(log LogID) []byte { return rowKey(log, gapRows, g.StartOffset, g.event) }

func (g gapRow) put(c *change, log LogID) {
	c.set(g.key(log), fields.Writer(nil).Int(g.EndOffset).Text(string(g.Reason)))
}

func decodeGap(r row) (gapRow, error) {
	in := fields.Read(r.value)
	g := gapRow{Gap{number(r.key, 2), in.Int(), Reason(in.Text())}, number(r.key, 1)}
	return g, in.Close()
}

func (x index) gaps(log LogID) ([]gapRow, error) {
	return collect(decoded(x, rowsFrom(log, gapRows, 0), decodeGap), 0)
}

// Gaps returns a log's gaps that reach into the range from one offset up to another, in order.
func (v *View) Gaps(log Log, from, to int64) ([]Gap, error) {
	rows, err := v.index.gaps(log.ID)
	var gaps []Gap
	for _, g := range rows {
		if g.EndOffset > max(from, log.LogStart) && g.StartOffset < to {
			gaps = append(gaps, g.Gap)
		}
	}
	return gaps, err
}
