package retention

import (
	"cmp"
	"container/heap"
	"time"
)

// Limits is what a policy's age and size demand at one instant. The zero value demands nothing.
type Limits struct {
	StoredBefore time.Time // What was stored before this time must go. It is zero if the policy has no age.
	ExcessBytes  int64     // At least this many bytes must go.
}

// Expired reports whether data that was stored at a time is too old to keep. Age goes by the time of storing,
// because a record's own timestamp is whatever its producer chose.
func (l Limits) Expired(storedAt time.Time) bool {
	return !l.StoredBefore.IsZero() && storedAt.Before(l.StoredBefore)
}

// Unit is the least that can be dropped from a log: a pack in a store, or a segment in an archive.
type Unit struct {
	StoredAt time.Time
	Bytes    int64
	Rank     int // Of two units that were stored at the same time, the one with the lower rank goes first.
}

// Cursor walks over the units of one log, from the log's start.
type Cursor interface {
	// Oldest returns the first unit that has not been dropped, or false if the log has no more that may go.
	Oldest() (Unit, bool)

	// Drop gives up the unit that Oldest returned, and moves on to the next.
	Drop() error
}

// DropOldest drops units from the starts of the logs, those stored first before the others, until both
// limits are met or nothing more may go.
func DropOldest[C Cursor](logs []C, limits Limits) error {
	var queue oldestFirst
	for _, log := range logs {
		if unit, ok := log.Oldest(); ok {
			queue = append(queue, candidate{log: log, unit: unit})
		}
	}
	heap.Init(&queue)

	for len(queue) > 0 {
		oldest := &queue[0]
		if limits.ExcessBytes <= 0 && !limits.Expired(oldest.unit.StoredAt) {
			break
		}
		if err := oldest.log.Drop(); err != nil {
			return err
		}
		limits.ExcessBytes -= oldest.unit.Bytes

		if next, ok := oldest.log.Oldest(); ok {
			oldest.unit = next
			heap.Fix(&queue, 0)
		} else {
			heap.Pop(&queue)
		}
	}
	return nil
}

// candidate is a log and its oldest unit.
type candidate struct {
	log  Cursor
	unit Unit
}

// oldestFirst implements heap.Interface.
type oldestFirst []candidate

func (q oldestFirst) Len() int      { return len(q) }
func (q oldestFirst) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *oldestFirst) Push(c any)   { *q = append(*q, c.(candidate)) }

func (q oldestFirst) Less(i, j int) bool {
	a, b := q[i].unit, q[j].unit
	return cmp.Or(a.StoredAt.Compare(b.StoredAt), cmp.Compare(a.Rank, b.Rank)) < 0
}

func (q *oldestFirst) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
