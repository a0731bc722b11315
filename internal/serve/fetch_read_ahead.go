package serve

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
)

// A broker sends straight from its files, while we must read and check every batch first. So that a
// consumer need not wait for that, its next reply is read while the last is being sent. Only a fixed
// source is read ahead: a live one could be truncated in between.

// part is what one reply holds of one partition.
type part struct {
	partition
	offset, next int64
	maxBytes     int
	records      []byte
	aborted      []kmsg.FetchResponseTopicPartitionAbortedTransaction
}

// readAhead guesses that each partition of a reply will be fetched again from where that ended.
// It returns nil if there is nothing to guess, or no memory to spare.
func (c *connection) readAhead(last *fetching) *fetching {
	// After a full reply, clients ask for other partitions first.
	if last.now.live() || last.size == 0 || last.full() {
		return nil
	}
	f := &fetching{connection: c, now: last.now, room: last.size + last.room,
		request: &kmsg.FetchRequest{Version: last.request.Version, IsolationLevel: last.request.IsolationLevel}}
	if f.charge(f.room) > replyMemory/2 {
		f.release()
		return nil
	}
	for _, sent := range last.parts {
		if sent.next < sent.end && !f.full() {
			f.resume(c.ahead, sent)
			// A problem leaves no part, so the client's own fetch meets it.
			_ = f.read(sent.partition, sent.next, sent.maxBytes, new(kmsg.FetchResponseTopicPartition))
		}
	}
	f.charge(f.size)
	return f
}

// guessed returns what was read ahead from an offset, if it is what this fetch asks for and fits.
func (f *fetching) guessed(log replica.LogID, offset int64, maxBytes int) (part, bool) {
	guess := f.guess
	if guess == nil || guess.request.Version != f.request.Version || guess.request.IsolationLevel != f.request.IsolationLevel {
		return part{}, false
	}
	p, ok := guess.parts[log]
	if !ok || p.offset != offset || len(p.records) > min(maxBytes, f.room) {
		return part{}, false
	}
	guess.charge(max(0, int(guess.charged)-len(p.records))) // They count towards f from now on.
	return p, true
}

func (c *connection) dropAhead() {
	if c.ahead != nil {
		c.ahead.release()
		c.ahead = nil
	}
}
