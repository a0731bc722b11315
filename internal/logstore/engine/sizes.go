package engine

import "replicate.example/replicate/internal/logstore/disk"

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// DefaultMemory is the value of Options.Memory for a user who has not chosen one, and for every Reader.
const DefaultMemory = 128 * mib

// Sizes are the thresholds of the write path.
type Sizes struct {
	PackBytes   int // Neighbouring batches should share a pack up to this size.
	RowsPerStep int // A long job, such as pruning, should change no more index rows than this in one commit.

	commitBytes   int   // A commit takes no more changes once its Pebble batch has this size.
	packRowsBytes int64 // Roughly what the index rows of one pack take in the memtable.
	minTableBytes int64
	maxTableBytes int64
	memtableBytes int64
	queueBytes    int64 // The packs that wait for the writer take no more than this.
	cacheBytes    int64
}

func sizesFor(volume disk.Volume, memory int64) Sizes {
	if volume.Miniature {
		return Sizes{
			PackBytes:     256,
			RowsPerStep:   2,
			commitBytes:   2 * kib,
			minTableBytes: 1 * kib,
			maxTableBytes: 4 * kib,
			memtableBytes: 128 * kib,
			queueBytes:    8 * kib,
			cacheBytes:    1 * mib,
		}
	}
	return Sizes{
		PackBytes:     224 * kib, // Pebble allocates anew for each block of over 256 KiB.
		RowsPerStep:   4096,
		commitBytes:   4 * mib,
		packRowsBytes: 512,
		minTableBytes: 2 * mib,
		maxTableBytes: 64 * mib,
		memtableBytes: min(max(memory/4, 4*mib), 64*mib),
		queueBytes:    max(memory/8, 1*mib),
		cacheBytes:    max(memory/16, 1*mib),
	}
}

// tableBytes returns the size at which a table is closed, in a store that holds so many bytes. Tables grow with
// the store, so that a small store has little slack and a large one has few files.
func (z Sizes) tableBytes(heldBytes int64) int64 {
	return min(max(heldBytes/16, z.minTableBytes), z.maxTableBytes)
}
