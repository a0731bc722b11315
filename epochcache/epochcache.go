// Package epochcache holds a log's leader epochs and the offset at which each begins (KIP-101, KIP-279).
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

// Cache is an immutable list of entries in which both fields rise strictly. The zero value is empty.
type Cache struct {
	entries []Entry
}

// New returns a cache of the entries, which must not be negative and must rise strictly.
func New(entries ...Entry) (Cache, error) {
	last := Entry{Undefined, Undefined}
	for _, e := range entries {
		if e.Epoch <= last.Epoch || e.StartOffset <= last.StartOffset {
			return Cache{}, fmt.Errorf("epoch %d at offset %d cannot follow epoch %d at offset %d",
				e.Epoch, e.StartOffset, last.Epoch, last.StartOffset)
		}
		last = e
	}
	return Cache{slices.Clone(entries)}, nil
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

// Assign notes a batch of the epoch at the offset. An epoch that does not rise changes nothing.
// A broker would erase its higher epochs instead, but those still describe batches that we hold.
func (c Cache) Assign(epoch int32, offset int64) Cache {
	if epoch <= c.LatestEpoch() || offset < 0 {
		return c
	}
	return Cache{append(slices.Clip(c.TruncateFromEnd(offset).entries), Entry{epoch, offset})}
}

// EndOffsetFor answers as a leader answers OffsetsForLeaderEpoch: the greatest epoch not above the
// requested one, and the offset at which it ends. An epoch below all entries is echoed with the first
// entry's start. One above all entries gives Undefined twice.
func (c Cache) EndOffsetFor(epoch int32, logEnd int64) (int32, int64) {
	if epoch < 0 || epoch > c.LatestEpoch() {
		return Undefined, Undefined
	}
	next, found := slices.BinarySearchFunc(c.entries, epoch, func(e Entry, epoch int32) int {
		return cmp.Compare(e.Epoch, epoch)
	})
	if found {
		next++
	}
	switch next {
	case len(c.entries):
		return epoch, logEnd
	case 0:
		return epoch, c.entries[0].StartOffset
	}
	return c.entries[next-1].Epoch, c.entries[next].StartOffset
}

// TruncateFromEnd drops the entries that start at or after the offset.
func (c Cache) TruncateFromEnd(offset int64) Cache {
	return Cache{c.entries[:c.startingBefore(offset)]}
}

// TruncateFromStart drops the entries that end at or before the offset, and starts the one that spans it there.
func (c Cache) TruncateFromStart(offset int64) Cache {
	n := c.startingBefore(offset + 1)
	if n == 0 {
		return c
	}
	entries := slices.Clone(c.entries[n-1:])
	entries[0].StartOffset = offset
	return Cache{entries}
}

func (c Cache) startingBefore(offset int64) int {
	n, _ := slices.BinarySearchFunc(c.entries, offset, func(e Entry, offset int64) int {
		return cmp.Compare(e.StartOffset, offset)
	})
	return n
}
