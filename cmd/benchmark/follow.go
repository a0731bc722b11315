//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/fetcher"
	"replicate.example/replicate/store"
)

const followRate = 10 << 20

// milestone is when a partition was seen to end at an offset.
type milestone struct {
	end int64
	at  time.Time
}

// traffic is what a paced producer got acknowledged.
type traffic struct {
	acknowledged [][]milestone // By partition.
	ends         []int64
	bytes        int64
	took         time.Duration
}

// pace produces at followRate for the window, a few partitions at a time.
func (b *bench) pace(ctx context.Context, t loaded) (traffic, error) {
	const batchesPerRequest = 4
	p, err := b.newProducer(t, t.pool())
	if err != nil {
		return traffic{}, err
	}
	defer p.client.Close()
	sent := traffic{acknowledged: make([][]milestone, t.partitions), ends: p.ends}
	started := time.Now()
	for next := 0; sent.took < b.window; sent.took = time.Since(started) {
		var partitions []int
		for range batchesPerRequest {
			partitions, next = append(partitions, next), (next+1)%t.partitions
		}
		bytes, err := p.produce(ctx, partitions)
		if err != nil {
			return sent, err
		}
		for _, partition := range partitions {
			sent.acknowledged[partition] = append(sent.acknowledged[partition], milestone{p.ends[partition], time.Now()})
		}
		sent.bytes += bytes
		due := started.Add(time.Duration(float64(sent.bytes) / followRate * float64(time.Second)))
		if err := sleep(ctx, time.Until(due)); err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// follow runs a mirror for the length of work, which starts once the mirror has caught up.
func (b *bench) follow(ctx context.Context, t loaded, work func(*process) error) error {
	p, err := start(ctx, nil, b.binary, b.mirrorArgs(t, b.Leader, "-o", "end")...)
	if err != nil {
		return err
	}
	if err = b.awaitEnds(ctx, p, t.ends); err == nil {
		err = work(p)
	}
	_, stopErr := p.stop()
	return cmp.Or(stopErr, err)
}

func (b *bench) awaitEnds(ctx context.Context, mirror *process, ends []int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return await(ctx, 200*time.Millisecond, func() error {
		select {
		case <-mirror.exited:
			cancel()
		default:
		}
		logs, err := b.storedLogs(ctx)
		if err == nil && (len(logs) < len(ends) || slices.ContainsFunc(logs, func(log storedLog) bool {
			return log.End < ends[log.Partition] || log.State != string(checkpoint.Fetching)
		})) {
			return errors.New("the mirror has not caught up")
		}
		return err
	})
}

func (b *bench) measureFollowing(ctx context.Context) error {
	t, err := b.load(ctx, live, 1)
	if err = errors.Join(err, os.RemoveAll(b.storeDir())); err != nil {
		return err
	}
	return b.followWrites(ctx, t)
}

// followWrites counts up to the mirror's exit, so that what it puts off until then counts too.
func (b *bench) followWrites(ctx context.Context, t loaded) error {
	return b.follow(ctx, t, func(mirror *process) error {
		before, err := mirror.soFar()
		if err != nil {
			return err
		}
		sent, err := b.pace(ctx, t)
		if err != nil {
			return err
		}
		if err := b.awaitEnds(ctx, mirror, sent.ends); err != nil {
			return err
		}
		after, err := mirror.stop()
		if err == nil {
			b.figures.add(t.name, followWrites, float64(after.written-before.written)/float64(sent.bytes))
		}
		return err
	})
}

func (b *bench) measureIdle(ctx context.Context) error {
	t, err := b.load(ctx, wide, b.scale)
	if err != nil {
		return err
	}
	if _, err := b.catchUp(ctx, t, b.Leader); err != nil {
		return err
	}
	return b.follow(ctx, t, func(mirror *process) error {
		before, err := mirror.soFar()
		if err = errors.Join(err, sleep(ctx, 4*b.window)); err != nil {
			return err
		}
		after, err := mirror.soFar()
		if err != nil {
			return err
		}
		took := after.took - before.took
		b.figures.add(t.name, idleCPU, 100*(after.cpu-before.cpu).Seconds()/took.Seconds())
		b.figures.add(t.name, idleWrites, mebibytes(after.written-before.written)/took.Minutes())
		return nil
	})
}

// measureLatency embeds the mirror, because no output of the binary says when each commit ended.
func (b *bench) measureLatency(ctx context.Context) error {
	t, err := b.load(ctx, live, 1)
	if err = errors.Join(err, os.RemoveAll(b.storeDir())); err != nil {
		return err
	}
	committed := make(chan struct{}, 1)
	s, err := store.Open(b.storeDir(), store.Options{OnCommit: func(time.Duration) {
		select {
		case committed <- struct{}{}:
		default:
		}
	}})
	if err != nil {
		return err
	}
	defer s.Close()
	manager, err := fetcher.New(s, fetcher.Config{
		Client: []kgo.Opt{kgo.SeedBrokers(b.Leader)}, Topics: []string{t.topic}, Start: fetcher.Start{FromEnd: true},
	})
	if err != nil {
		return err
	}
	durable := &timeline{partitions: make([][]milestone, t.partitions)}
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel(nil)
	running.Go(func() { cancel(manager.Follow(ctx)) })
	running.Go(func() { durable.record(ctx, s, committed) })

	var sent traffic
	if err = durable.await(ctx, t.ends); err == nil {
		sent, err = b.pace(ctx, t)
	}
	if err == nil {
		err = durable.await(ctx, sent.ends)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	delays := durable.delays(sent.acknowledged)
	b.figures.add(t.name, producedSpeed, speed(sent.bytes, sent.took))
	b.figures.add(t.name, medianLatency, percentile(delays, 50))
	b.figures.add(t.name, tailLatency, percentile(delays, 99))
	return nil
}

// timeline is when each partition's durable end moved.
type timeline struct {
	mu         sync.Mutex
	partitions [][]milestone
}

// record reads the clock after the store, so that it can only overstate a delay.
func (l *timeline) record(ctx context.Context, s *store.Store, committed <-chan struct{}) {
	for {
		select {
		case <-committed:
		case <-ctx.Done():
			return
		}
		logs := s.Logs()
		now := time.Now()
		l.mu.Lock()
		for _, log := range logs {
			if log.Status.State == checkpoint.Fetching {
				l.partitions[log.Partition] = append(l.partitions[log.Partition], milestone{log.LogEnd, now})
			}
		}
		l.mu.Unlock()
	}
}

func (l *timeline) await(ctx context.Context, ends []int64) error {
	return await(ctx, 50*time.Millisecond, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for partition, seen := range l.partitions {
			if len(seen) == 0 || seen[len(seen)-1].end < ends[partition] {
				return fmt.Errorf("partition %d has not reached offset %d", partition, ends[partition])
			}
		}
		return nil
	})
}

// delays returns the milliseconds from each acknowledgement to the first commit that held its batch,
// which the timeline must have reached.
func (l *timeline) delays(acknowledged [][]milestone) (delays []float64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for partition, acknowledgements := range acknowledged {
		seen := l.partitions[partition]
		for _, a := range acknowledgements {
			for seen[0].end < a.end {
				seen = seen[1:]
			}
			delays = append(delays, 1000*max(0, seen[0].at.Sub(a.at)).Seconds())
		}
	}
	return delays
}
