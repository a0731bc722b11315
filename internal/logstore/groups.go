package logstore

import (
	"cmp"
	"slices"
	"time"

	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

// A log's group offsets lie in two tables, so that reading the latest never passes over the history.
const (
	groupRows        = 'o' // By group: its latest offset.
	groupHistoryRows = 'h' // By group and time: the offsets that it had before.
)

func groupKey(g replica.GroupOffset, log replica.LogID) []byte {
	return append(rowKey(log, groupRows), g.Group...)
}

// historyKey holds the name's length, because any byte may occur in a name.
func groupHistoryKey(g replica.GroupOffset, log replica.LogID, milliseconds int64) []byte {
	return extend(append(rowKey(log, groupHistoryRows, int64(len(g.Group))), g.Group...), milliseconds)
}

// historyUntil spans the group's history up to and including a time.
func groupHistoryUntil(g replica.GroupOffset, log replica.LogID, at time.Time) span {
	return span{groupHistoryKey(g, log, 0), groupHistoryKey(g, log, max(at.UnixMilli(), 0)+1)}
}

func encodeGroupOffset(g replica.GroupOffset) []byte {
	return fields.Writer(nil).Int(g.Offset).Text(g.Metadata).Time(g.At)
}

func decodeGroupOffset(group string, value []byte) (replica.GroupOffset, error) {
	in := fields.Read(value)
	g := replica.GroupOffset{Group: group, Offset: in.Int(), Metadata: in.Text(), At: in.Time()}
	return g, in.Close()
}

func (x index) groupOffsets(log replica.LogID) ([]replica.GroupOffset, error) {
	all := span{rowKey(log, groupRows), rowKey(log, groupRows+1)}
	return collect(decoded(x, all, func(r row) (replica.GroupOffset, error) {
		return decodeGroupOffset(string(r.key[len(all.start):]), r.value)
	}), 0)
}

// GroupOffsets returns each group's newest saved offset at or before a time, in order of group.
// The zero time means the latest. Old history is thinned, so the answer for an old time may be an
// offset that the group had already left, but never one that it had not yet committed.
func (v *View) GroupOffsets(log replica.Log, at time.Time) ([]replica.GroupOffset, error) {
	latest, err := v.index.groupOffsets(log.ID)
	if err != nil || at.IsZero() {
		return latest, err
	}
	var offsets []replica.GroupOffset
	for _, g := range latest {
		if g.At.After(at) {
			r, err := v.index.last(groupHistoryUntil(g, log.ID, at))
			if err != nil {
				return nil, err
			}
			if r.key == nil {
				continue
			}
			if g, err = decodeGroupOffset(g.Group, r.value); err != nil {
				return nil, v.index.malformed(r, err)
			}
		}
		offsets = append(offsets, g)
	}
	return offsets, nil
}

// SaveGroupOffsets saves those of the offsets that differ from their group's latest, and returns once
// they are durable. A zero At means now. A group that is left out keeps what it has, and logs that are
// gone or superseded are passed over.
func (s *Store) SaveGroupOffsets(offsets map[replica.LogID][]replica.GroupOffset) error {
	now, staged := s.volume.Now(), false
	for id, seen := range offsets {
		changed, err := s.stageGroupOffsets(id, seen, now)
		if err != nil {
			return err
		}
		staged = staged || changed
	}
	if !staged {
		return nil
	}
	return s.Sync()
}

func (s *Store) stageGroupOffsets(id replica.LogID, seen []replica.GroupOffset, now time.Time) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false, ErrClosed
	}
	if log, ok := s.logs[id]; !ok || !log.Current() {
		return false, nil
	}
	x := s.index()
	latest, err := x.groupOffsets(id)
	if err != nil {
		return false, err
	}
	var c change
	for _, g := range seen {
		g.At = cmp.Or(g.At, now)
		if i, known := slices.BinarySearchFunc(latest, g, byGroup); known {
			old := latest[i]
			if old.Offset == g.Offset && old.Metadata == g.Metadata {
				continue
			}
			// The history stays in order even if the clock is set back.
			g.At = time.UnixMilli(max(g.At.UnixMilli(), old.At.UnixMilli()+1))
			if err := x.retire(&c, id, old, g.At); err != nil {
				return false, err
			}
		}
		c.set(groupKey(g, id), encodeGroupOffset(g))
	}
	if len(c.edits) == 0 {
		return false, nil
	}
	return true, s.stage(c)
}

func byGroup(a, b replica.GroupOffset) int { return cmp.Compare(a.Group, b.Group) }

// retire moves an offset into its group's history. Once an hour it also thins that history, to the
// first offset ever seen and the last of each period.
func (x index) retire(c *change, log replica.LogID, old replica.GroupOffset, now time.Time) error {
	c.set(groupHistoryKey(old, log, old.At.UnixMilli()), encodeGroupOffset(old))
	if old.At.Truncate(time.Hour).Equal(now.Truncate(time.Hour)) {
		return nil
	}
	times, err := collect(decoded(x, groupHistoryUntil(old, log, old.At), func(r row) (time.Time, error) {
		return time.UnixMilli(number(r.key, 1)), nil
	}), 0)
	times = append(times, old.At)
	for i := 1; i < len(times)-1; i++ {
		period := historyPeriod(now.Sub(times[i]))
		if times[i].Truncate(period).Equal(times[i+1].Truncate(period)) {
			c.delete(groupHistoryKey(old, log, times[i].UnixMilli()))
		}
	}
	return err
}

// historyPeriod is how far apart offsets of a given age are kept. Each period is a multiple of the one before.
func historyPeriod(age time.Duration) time.Duration {
	const day = 24 * time.Hour
	switch {
	case age < 3*time.Hour:
		return time.Millisecond
	case age < day:
		return 10 * time.Minute
	case age < 7*day:
		return time.Hour
	case age < 90*day:
		return day
	}
	return 30 * day
}
