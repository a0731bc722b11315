package follower

import (
	"context"
	"sync"
	"time"
)

const (
	// A backlog's replies are at least half full and at least this large, and come after so much of being behind.
	backlogBytes = 128 << 10
	backlogAfter = 2 << 20
	// So many fetchers at once may ask for partitions whose batches could be of any size.
	blindFetches = 8
	// A broker that takes longer to answer keeps no other's fetcher waiting.
	roomPatience = time.Second
)

// pace is what a fetcher's last replies say of its next.
type pace struct {
	blind, behind bool  // The broker has not told of some partition, or has told of more than we have.
	behindBytes   int64 // Fetched since neither was so.
	oversize      int64 // The largest reply since then that a batch made more than was asked for.
}

// look must come before the session takes the request in.
func (p *pace) look(errands []errand, told map[topicPartition]bounds) {
	p.blind, p.behind = false, false
	for _, e := range errands {
		b, known := told[e.topicPartition]
		p.blind, p.behind = p.blind || !known, p.behind || b.highWatermark > e.offset
	}
	if !p.blind && !p.behind {
		p.behindBytes, p.oversize = 0, 0
	}
}

// noteReply reports whether a reply is part of a backlog. Its size alone would not tell that from a live
// partition's large batch, which is not to wait for a table.
func (f *fetcher) noteReply(size int64, asked int32) (backlog bool) {
	p, m := &f.pace, f.manager
	if p.blind || p.behind {
		p.behindBytes += size
	}
	if size > int64(asked) {
		p.oversize = max(p.oversize, size)
	}
	return size >= max(m.backlogBytes, int64(min(asked, m.config.Fetch.MaxBytes)/2)) && p.behindBytes >= m.backlogAfter
}

// roomNeeded is the memory to set aside for a reply that may exceed the fetcher's share, since a broker sends
// the first batch whole. It is 0 for a fetcher that has caught up, which must be free to wait for records.
func (f *fetcher) roomNeeded() int64 {
	memory := f.manager.config.Memory
	if f.pace.blind {
		return min(max(f.pace.oversize, memory/blindFetches), memory)
	}
	return min(f.pace.oversize, memory)
}

// takeRoom waits for that memory. The caller says when the reply has come, and when it is stored.
func (m *Manager) takeRoom(ctx context.Context, size int64) (answered, stored func(), err error) {
	if size == 0 {
		return func() {}, func() {}, nil
	}
	if err := m.room.Acquire(ctx, size); err != nil {
		return nil, nil, err
	}
	release := sync.OnceFunc(func() { m.room.Release(size) })
	overdue := time.AfterFunc(roomPatience, release)
	return func() { overdue.Stop() }, release, nil
}

// replyBytes is what the round trip calls for, within the fetcher's share. From a broker nearby, larger
// replies would only wait for the writer, in memory that is costly to touch.
func (f *fetcher) replyBytes() int32 {
	const least, perMillisecond, most = 4 << 20, 512 << 10, 12 << 20
	wanted := int64(f.manager.config.Fetch.ResponseMaxBytes)
	if wanted == 0 {
		wanted = min(max(f.roundTrip.Milliseconds()*perMillisecond, least), most)
	}
	return int32(min(wanted, f.manager.replyShare()))
}

// replyShare is one fetcher's share of the memory, and of a quarter of a second at the rate limit.
func (m *Manager) replyShare() int64 {
	total := m.config.Memory
	if m.config.RateLimit > 0 {
		total = min(total, m.config.RateLimit/4)
	}
	return max(total/max(1, m.fetcherCount.Load()), 16<<10)
}

// quota is Kafka's ReplicaQuota. A reply is paid for after it has come, when its size is known, and
// the fetchers pay in turn.
type quota struct {
	mu     sync.Mutex
	paidAt time.Time // When all that was fetched so far will be within the limit.
}

// limit charges a reply that was asked for at the given time, and returns how long its fetcher must wait.
func (m *Manager) limit(bytes int64, asked time.Time) time.Duration {
	if m.config.RateLimit == 0 || bytes == 0 {
		return 0
	}
	q := &m.quota
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.paidAt.Before(asked) {
		q.paidAt = asked
	}
	q.paidAt = q.paidAt.Add(time.Duration(float64(bytes) / float64(m.config.RateLimit) * float64(time.Second)))
	m.advanced(q.paidAt)
	return q.paidAt.Sub(m.now())
}
