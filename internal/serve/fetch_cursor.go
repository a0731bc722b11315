package serve

import (
	"iter"

	"replicate.example/replicate/internal/replica"
)

const (
	// A cursor holds up to this much, so only a part at least as large gets one.
	cursorMemory = 512 << 10
	// A cursor ends here, before the store takes it for a long read and loads megabytes ahead.
	cursorLife = 12 << 20
)

// cursor is a read that is kept open from one reply to the next. The store loads and checks batches a
// pack at a time, and a new read would do so again for the pack in which the last reply ended.
type cursor struct {
	pull          func() (replica.Batch, error, bool)
	stop          func()
	offset, limit int64         // Of the read that it can go on with. The offset is -1 if there is none.
	untaken       replica.Batch // The batch that did not fit.
	size          int           // Of the batches taken.
}

// resume gives a read ahead its cursor for a partition, which is the last one's if that ended in the right place.
func (f *fetching) resume(last *fetching, sent part) {
	if len(sent.records) < cursorMemory {
		return
	}
	id, limit := sent.log.ID, sent.limit(f.request.IsolationLevel)
	if f.cursors == nil {
		f.cursors = map[replica.LogID]*cursor{}
	}
	if last != nil {
		if c := last.cursors[id]; c != nil && c.offset == sent.next && c.limit == limit && c.size+len(sent.records) <= cursorLife {
			f.cursors[id] = c
			delete(last.cursors, id)
			return
		}
	}
	c := &cursor{offset: sent.next, limit: limit}
	c.pull, c.stop = iter.Pull2(f.now.view.Batches(sent.log, sent.next, limit))
	f.cursors[id] = c
}

func (f *fetching) batches(p partition, offset, limit int64) iter.Seq2[replica.Batch, error] {
	if c := f.cursors[p.log.ID]; c != nil {
		return c.batches
	}
	return f.now.view.Batches(p.log, offset, limit)
}

// batches begins with the batch at which the last iteration stopped.
func (c *cursor) batches(yield func(replica.Batch, error) bool) {
	b, err, ok := c.untaken, error(nil), true
	if b.Data == nil {
		b, err, ok = c.pull()
	}
	for ; ok && yield(b, err) && err == nil; b, err, ok = c.pull() {
		c.offset, c.size = b.EndOffset, c.size+len(b.Data)
	}
	if c.untaken = b; !ok || err != nil || len(b.Data) > cursorMemory/2 || c.size > cursorLife {
		c.stop()
		c.offset, c.untaken = -1, replica.Batch{}
	}
}
