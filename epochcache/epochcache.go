// Package epochcache holds a log's leader epochs and the offset at which each begins (KIP-101, KIP-279).
//
// It is a broker's LeaderEpochFileCache as an immutable value, with no file. Two logs that have the same epoch
// at an offset agree up to that offset, so a follower finds where it has diverged by asking where its epochs end
// at the leader. Start at [Cache.EndOffsetFor].
package epochcache

import (
	"cmp"
	"fmt"
	"slices"
)

// Undefined stands for an epoch or an offset that is not known.
const Undefined = -1

// Entry says that the batches of Epoch begin at StartOffset.
type Entry struct {
	Epoch       int32
	StartOffset int64
}

// Cache is an immutable list of entries in which both fields rise strictly. Methods that change it return a new
// Cache. The zero value is empty.
type Cache struct {
	entries []Entry
}

// New returns a cache of the entries, which must not be negative and must rise strictly.
func New(entries ...Entry) (Cache, error) {
	last := Entry{Epoch: Undefined, StartOffset: Undefined}
	for _, e := range entries {
		if e.Epoch <= last.Epoch || e.StartOffset <= last.StartOffset {
			return Cache{}, fmt.Errorf("epoch %d at offset %d cannot follow epoch %d at offset %d",
				e.Epoch, e.StartOffset, last.Epoch, last.StartOffset)
		}
		last = e
	}
	return Cache{entries: slices.Clone(entries)}, nil
}

// Entries returns a copy of the entries, oldest first.
func (c Cache) Entries() []Entry { return slices.Clone(c.entries) }

// Equal reports whether both caches hold the same entries.
func (c Cache) Equal(other Cache) bool { return slices.Equal(c.entries, other.entries) }

// LatestEpoch returns the newest epoch, or Undefined for an empty cache.
func (c Cache) LatestEpoch() int32 {
	if len(c.entries) == 0 {
		return Undefined
	}
	return c.entries[len(c.entries)-1].Epoch
}

// Assign returns the cache after a batch of the epoch has been appended at the offset. An epoch that does not
// rise changes nothing. A broker would erase its higher epochs instead, but those still describe batches that
// the log holds.
func (c Cache) Assign(epoch int32, offset int64) Cache {
	if epoch <= c.LatestEpoch() || offset < 0 {
		return c
	}

	// An epoch that starts at or after the offset has no batches. Clipping makes append copy the entries, which
	// other caches share.
	earlier := slices.Clip(c.TruncateFromEnd(offset).entries)
	return Cache{entries: append(earlier, Entry{Epoch: epoch, StartOffset: offset})}
}

// EndOffsetFor answers as a leader answers OffsetsForLeaderEpoch. It returns the greatest epoch that is not
// above the requested one, and the offset at which that epoch ends.
//
// An epoch below all entries is returned as it is, with the first entry's start offset. An epoch above all
// entries gives Undefined for both results.
func (c Cache) EndOffsetFor(epoch int32, logEnd int64) (int32, int64) {
	if epoch < 0 || epoch > c.LatestEpoch() {
		return Undefined, Undefined
	}

	// The requested epoch ends where the next entry starts.
	next, found := slices.BinarySearchFunc(c.entries, epoch, func(e Entry, epoch int32) int {
		return cmp.Compare(e.Epoch, epoch)
	})
	if found {
		next++
	}

	switch next {
	case len(c.entries): // The latest epoch is still being written.
		return epoch, logEnd
	case 0: // The epoch is older than every entry.
		return epoch, c.entries[0].StartOffset
	}
	return c.entries[next-1].Epoch, c.entries[next].StartOffset
}

// TruncateFromEnd returns the cache of a log that has been truncated to the offset. It lacks the entries that
// start at or after the offset.
func (c Cache) TruncateFromEnd(offset int64) Cache {
	return Cache{entries: c.entries[:c.countStartingBefore(offset)]}
}

// TruncateFromStart returns the cache of a log whose start has been raised to the offset. It lacks the entries
// that end at or before the offset, and the entry that spans the offset starts there.
func (c Cache) TruncateFromStart(offset int64) Cache {
	spanning := c.countStartingBefore(offset+1) - 1
	if spanning < 0 {
		return c
	}
	entries := slices.Clone(c.entries[spanning:])
	entries[0].StartOffset = offset
	return Cache{entries: entries}
}

func (c Cache) countStartingBefore(offset int64) int {
	n, _ := slices.BinarySearchFunc(c.entries, offset, func(e Entry, offset int64) int {
		return cmp.Compare(e.StartOffset, offset)
	})
	return n
}
