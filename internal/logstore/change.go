package logstore

import (
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

// change is one step from a consistent state to the next. It is never split between commits.
type change struct {
	edits   []edit          // Applied first, in order.
	packs   []pack          // Then these are added.
	logs    []replica.Log   // The logs' new state.
	removed []replica.LogID // Logs that are no more.
	erased  []place         // Heap values to delete.
	events  []replica.Event // To announce once they are durable.

	bulk       bool // The packs go straight into a table, past the write-ahead log.
	newSegment bool // The packs must not join the segment in use.
	counters   counters
	done       chan struct{} // If set, the commit is not delayed, and this is closed after it.
	patient    bool          // The commit may be delayed, though done is set.
}

// edit sets an index key, or deletes it (no value), or deletes from it up to end.
type edit struct{ key, value, end []byte }

func (c *change) set(key, value []byte) { c.edits = append(c.edits, edit{key: key, value: value}) }
func (c *change) delete(key []byte)     { c.edits = append(c.edits, edit{key: key}) }
func (c *change) deleteRange(s span)    { c.edits = append(c.edits, edit{key: s.start, end: s.end}) }

func (c *change) size() (n int64) {
	for _, p := range c.packs {
		n += p.size
	}
	return n
}

// discard notes that no log refers to a pack's bytes any longer, so that Reclaim frees them.
func (s *Store) discard(c *change, e entry) {
	c.set(e.place.garbageKey(), fields.Writer(nil).Int(e.size))
	s.counters.garbage += e.size
}
