package logstore

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"time"

	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

type numberedEvent struct {
	number int64
	replica.Event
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
func (s *Store) record(c *change, log replica.Log, kind replica.EventKind, reason replica.Reason, start, end int64) numberedEvent {
	e := s.number(c, replica.Event{
		ID: newEventID(), At: s.volume.Now().UTC().Truncate(time.Millisecond), Kind: kind, Reason: reason,
		Topic: log.Topic, Partition: log.Partition, Generation: log.Generation, StartOffset: start, EndOffset: end,
	})
	c.events = append(c.events, e.Event)
	return e
}

// number adds an event to a change without announcing it.
func (s *Store) number(c *change, event replica.Event) numberedEvent {
	s.counters.events++
	e := numberedEvent{s.counters.events, event}
	e.put(c)
	return e
}

// growingKey names an event that goes on for a while, such as the work of a retention policy.
type growingKey struct {
	log    replica.LogID
	kind   replica.EventKind
	reason replica.Reason
}

// grow is record for such an event: it extends the one already begun, unless that was before since.
func (s *Store) grow(c *change, log replica.Log, kind replica.EventKind, reason replica.Reason, start, end int64, since time.Time) numberedEvent {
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
func (v *View) Events() ([]replica.Event, error) {
	return collect(decoded(v.index, kindSpan(eventKind), decodeJSON[replica.Event]), 0)
}

// ReportLosses passes report the loss events that no earlier call has reported: those of any kind but
// EventPrune. They count as reported once it returns nil.
func (s *Store) ReportLosses(report func([]replica.Event) error) error {
	s.mu.Lock()
	last := s.counters.events
	unreported := span{extend([]byte{eventKind}, s.settings.ReportedEvents+1), extend([]byte{eventKind}, last+1)}
	var events []replica.Event
	err := s.commit(change{})
	if err == nil {
		events, err = collect(decoded(s.index(), unreported, decodeJSON[replica.Event]), 0)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := report(slices.DeleteFunc(events, func(e replica.Event) bool { return e.Kind == replica.EventPrune })); err != nil {
		return err
	}
	return s.changeSettings(func(v *settings) { v.ReportedEvents = last })
}

// gapRow is a gap and the number of its event, which keeps apart gaps with the same start.
type gapRow struct {
	replica.Gap
	event int64
}

func (e numberedEvent) gap() gapRow {
	return gapRow{replica.Gap{StartOffset: e.StartOffset, EndOffset: e.EndOffset, Reason: e.Reason}, e.number}
}

func (g gapRow) key(log replica.LogID) []byte { return rowKey(log, gapRows, g.StartOffset, g.event) }

func (g gapRow) put(c *change, log replica.LogID) {
	c.set(g.key(log), fields.Writer(nil).Int(g.EndOffset).Text(string(g.Reason)))
}

func decodeGap(r row) (gapRow, error) {
	in := fields.Read(r.value)
	g := gapRow{replica.Gap{StartOffset: number(r.key, 2), EndOffset: in.Int(), Reason: replica.Reason(in.Text())}, number(r.key, 1)}
	return g, in.Close()
}

func (x index) gaps(log replica.LogID) ([]gapRow, error) {
	return collect(decoded(x, rowsFrom(log, gapRows, 0), decodeGap), 0)
}

// Gaps returns a log's gaps that reach into the range from one offset up to another, in order.
func (v *View) Gaps(log replica.Log, from, to int64) ([]replica.Gap, error) {
	rows, err := v.index.gaps(log.ID)
	var gaps []replica.Gap
	for _, g := range rows {
		if g.EndOffset > max(from, log.LogStart) && g.StartOffset < to {
			gaps = append(gaps, g.Gap)
		}
	}
	return gaps, err
}
