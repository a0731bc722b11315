package archive

import (
	"context"
	"errors"
	"time"

	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

// Memory is what the uploads in flight share. An object store's SDK holds up to 32 MiB of each.
const Memory = 96 << 20

const (
	leastWeight, mostWeight = Memory / 32, Memory / 3
	maxBackoff              = 30 * time.Second
)

// partition is the archiver's state for one.
type partition struct {
	key partitionKey

	// Guarded by the archiver's mu.
	busy      bool      // One goroutine at a time holds it.
	fenced    bool      // Another writer has it.
	eager     bool      // A new log is not to wait for the interval.
	due       bool      // All of it is to be uploaded, however little.
	checkedAt time.Time // The archive has all that the store had then.
	notBefore time.Time
	backoff   time.Duration
	backlog   backlog
	assignment

	// Owned by the holder.
	strays []string // Segments that no manifest will list.
	unsure bool     // An upload that failed may have left another.
	oldest segment  // The current log's, if its start is the log's.
}

// backlog counts the current log's bytes that are not archived, without going over any twice.
type backlog struct {
	log              replica.LogID
	from, end, bytes int64
}

func (a *Archiver) partition(key partitionKey) *partition {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state(key)
}

func (a *Archiver) state(key partitionKey) *partition {
	if a.states[key] == nil {
		a.states[key] = &partition{key: key}
	}
	return a.states[key]
}

func (a *Archiver) run(ctx context.Context) {
	if a.group != nil {
		a.running.Go(func() { a.group.run(ctx) })
	}
	for backoff := time.Second; !a.connected.Load(); backoff = min(2*backoff, 5*time.Second) {
		err := a.connect(ctx)
		if a.connected.Store(err == nil); err == nil {
			break
		}
		if ctx.Err() == nil {
			a.failed(err)
		}
		if isRefusal(err) || !task.Pause(ctx, backoff) {
			return
		}
	}
	a.recovered()
	a.running.Go(func() {
		for wait := a.interval; task.Pause(ctx, wait); wait = min(12*a.interval, time.Hour) {
			if err := a.Expire(ctx); err != nil && ctx.Err() == nil {
				a.failed(err)
			}
		}
	})
	// What an earlier run left is uploaded at once: a mirror that keeps restarting would never reach its interval.
	var roundAt time.Time
	for held, wait := int64(0), time.Duration(0); task.PauseUnless(ctx, wait, a.wake); {
		round := !time.Now().Before(roundAt)
		before := held
		if held = a.survey(round, roundAt.IsZero()); round {
			roundAt = time.Now().Add(a.interval)
		}
		a.dispatch(ctx)
		// Looking costs a pass over the logs, so it is frequent only while they grow fast.
		if wait = min(time.Second, time.Until(roundAt)); held-before > a.segmentBytes/16 || time.Since(a.started) < time.Second {
			wait = min(wait, 50*time.Millisecond)
		}
	}
}

// survey notes which partitions have work, and returns the bytes that the store holds.
func (a *Archiver) survey(round, first bool) (held int64) {
	logs := a.store.Logs()
	view, err := a.store.View()
	if err != nil {
		return 0 // The mirror reports a store that has failed.
	}
	defer view.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, log := range logs {
		p := a.state(partitionKey{log.Topic, log.Partition})
		held, p.due = held+log.Bytes, p.due || round && (!first || log.ID <= a.inherited)
		if !log.Current() || p.fenced {
			continue
		}
		b, from := &p.backlog, landmark.Unarchived(log.Checkpoint)
		// A member's new log is noted at once, or the next member would not know where it was to start.
		if p.due = p.due || (a.group != nil || p.eager) && b.log != log.ID; b.log != log.ID || b.from != from || b.end > log.LogEnd {
			*b = backlog{log.ID, from, from, 0}
		}
		if b.end < log.BatchEnd && b.bytes < a.segmentBytes {
			end, size, _, err := view.SizeFromOffset(log, b.end, a.segmentBytes-b.bytes)
			if err == nil {
				b.end, b.bytes = end, b.bytes+size
			}
		}
	}
	return held
}

// dispatch starts the work that is due, as far as the memory goes.
func (a *Archiver) dispatch(ctx context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	for _, p := range a.states {
		if p.busy || p.fenced || p.life != nil && !p.mirrored || now.Before(p.notBefore) || !p.due && p.backlog.bytes < a.segmentBytes {
			continue
		}
		whole, weight := p.due, min(max(2*p.backlog.bytes, leastWeight), mostWeight)
		p.busy, p.due = true, false
		a.running.Go(func() { a.release(ctx, p, a.work(ctx, p, whole, weight)) })
	}
}

// work uploads one segment, or the whole backlog. The caller holds the partition.
func (a *Archiver) work(ctx context.Context, p *partition, whole bool, weight int64) error {
	for ; ; weight = mostWeight {
		// Taken anew for each segment, so that the partitions go in turn.
		if err := a.memory.Acquire(ctx, weight); err != nil {
			return err
		}
		started := time.Now()
		more, err := a.step(ctx, p)
		a.memory.Release(weight)
		if err != nil {
			return err
		}
		a.mu.Lock()
		if p.backlog = (backlog{log: p.backlog.log, from: -1}); !more {
			p.checkedAt = started
		}
		a.mu.Unlock()
		if !more || !whole {
			return nil
		}
	}
}

// hold waits for its turn at a partition.
func (a *Archiver) hold(ctx context.Context, p *partition) error {
	for {
		a.mu.Lock()
		free := !p.busy
		p.busy = true
		a.mu.Unlock()
		if free {
			return nil
		}
		if !task.Pause(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// release lets go of a partition, and acts on how the work on it went.
func (a *Archiver) release(ctx context.Context, p *partition, err error) {
	if errors.Is(err, errOvertaken) {
		if err = a.overtaken(p); a.group != nil {
			a.group.overtaken(p)
		}
	}
	a.mu.Lock()
	if p.busy = false; err == nil {
		p.backoff = 0
	} else {
		p.backoff = min(max(2*p.backoff, time.Second), maxBackoff)
		p.due, p.notBefore = true, time.Now().Add(p.backoff)
	}
	a.trouble.affect(p.key, err != nil)
	a.mu.Unlock()
	if err == nil {
		a.recovered()
	} else if ctx.Err() == nil {
		a.failed(inPartition(p.key, err))
	}
	a.nudge()
}

// nudge has the logs looked at again soon, but not once for each of a thousand partitions.
func (a *Archiver) nudge() {
	if !a.nudged.Swap(true) {
		time.AfterFunc(20*time.Millisecond, func() {
			a.nudged.Store(false)
			task.Signal(a.wake)
		})
	}
}

// hurry makes due every partition that has not been checked since a time. It returns how many there are, and the last error.
func (a *Archiver) hurry(keys []partitionKey, since time.Time) (behind int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, key := range keys {
		p := a.state(key)
		if p.fenced || p.checkedAt.After(since) {
			continue
		}
		if behind++; !p.busy && !p.due {
			p.due = true
			task.Signal(a.wake)
		}
		if soon := time.Now().Add(time.Second); p.notBefore.After(soon) {
			p.notBefore = soon
		}
	}
	return behind, a.trouble.last
}
