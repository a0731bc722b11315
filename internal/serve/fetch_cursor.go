package serve

import (
	"iter"

	"replicate.example/replicate/internal/replica"
)

const (
	// cursorMemoryBytes is about the most that an open read holds. No reservation counts that memory, so a partition
	// gets a cursor only if its records in the last response were at least as large.
	cursorMemoryBytes = 512 << 10

	// maxPendingBatchBytes keeps a cursor within cursorMemoryBytes: a cursor that stops at a larger batch is ended.
	maxPendingBatchBytes = cursorMemoryBytes / 2

	// A cursor ends after maxCursorBytes, before the store takes the read for a long one and loads megabytes ahead.
	maxCursorBytes = 12 << 20

	// cursorEnded is the nextOffset of a cursor that cannot go on. No fetch offset equals it.
	cursorEnded = -1
)

// cursor is a read of one partition that is kept open from one read-ahead to the next.
//
// The store loads and checks several batches at a time, and a response usually ends in the middle of such a load. A
// new read for each response would load and check those batches again, which took a fifth of the server's CPU time.
type cursor struct {
	pull func() (replica.Batch, error, bool)
	stop func()

	nextOffset int64 // The fetch offset from which the cursor can go on, or cursorEnded.
	readLimit  int64 // The offset at which the read ends.
	takenBytes int   // The size of all batches that responses have taken.

	// pending is the batch that was pulled last, and did not fit into its response. Its Data is nil if there is none,
	// and stays valid until the next pull.
	pending replica.Batch
}

// prepareCursor gives a read-ahead a cursor for the records that follow those last sent, if those were large enough.
// It takes over the cursor of the previous read-ahead, which may be nil, if that cursor stopped in the right place.
func (f *fetchAttempt) prepareCursor(last partitionRecords, previous *fetchAttempt) {
	if len(last.batches) < cursorMemoryBytes {
		return
	}
	log := last.partition.log
	limit := last.partition.readLimit(f.isolation)
	if f.cursors == nil {
		f.cursors = map[replica.LogID]*cursor{}
	}

	if previous != nil {
		open := previous.cursors[log.ID]
		if open != nil && open.canContinue(last.nextOffset, limit, len(last.batches)) {
			f.cursors[log.ID] = open
			delete(previous.cursors, log.ID) // Otherwise releasing the previous read-ahead would stop the cursor.
			return
		}
	}

	pull, stop := iter.Pull2(f.snapshot.reader.Batches(log, last.nextOffset, limit))
	f.cursors[log.ID] = &cursor{pull: pull, stop: stop, nextOffset: last.nextOffset, readLimit: limit}
}

// storedBatches reads a log through the attempt's cursor, if prepareCursor has left one for this read, and otherwise
// starts a new read.
func (f *fetchAttempt) storedBatches(log replica.Log, from, to int64) iter.Seq2[replica.Batch, error] {
	if c := f.cursors[log.ID]; c != nil {
		return c.batches
	}
	return f.snapshot.reader.Batches(log, from, to)
}

// canContinue reports whether the cursor can serve a read of a range, which is expected to take so many bytes.
func (c *cursor) canContinue(from, to int64, expectedBytes int) bool {
	sameRange := c.nextOffset == from && c.readLimit == to
	return sameRange && c.takenBytes+expectedBytes <= maxCursorBytes
}

// batches yields the batches from nextOffset on. A batch at which the caller stops is not taken, and is yielded
// again the next time.
func (c *cursor) batches(yield func(replica.Batch, error) bool) {
	for {
		stored, more, err := c.next()
		if !more {
			c.end()
			return
		}

		taken := yield(stored, err)
		if err != nil {
			c.end()
			return
		}
		if !taken {
			c.pauseAt(stored)
			return
		}
		c.nextOffset = stored.EndOffset
		c.takenBytes += len(stored.Data)
	}
}

func (c *cursor) next() (stored replica.Batch, more bool, err error) {
	if c.pending.Data != nil {
		stored = c.pending
		c.pending = replica.Batch{}
		return stored, true, nil
	}
	stored, err, more = c.pull()
	return stored, more, err
}

// pauseAt keeps a batch for the next response, unless keeping the read open would cost too much memory.
func (c *cursor) pauseAt(stored replica.Batch) {
	if len(stored.Data) > maxPendingBatchBytes || c.takenBytes > maxCursorBytes {
		c.end()
		return
	}
	c.pending = stored
}

func (c *cursor) end() {
	c.stop()
	c.nextOffset = cursorEnded
}
