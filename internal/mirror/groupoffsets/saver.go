// Package groupoffsets saves the committed offsets of a cluster's consumer groups beside a mirror.
package groupoffsets

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

const (
	interval, lookEvery = time.Minute, 4 * time.Second
	// The first save waits this long for partitions that are still being checked against their leaders.
	settleLimit = 5 * time.Second
	// The last save holds up the end of a run, so it has less time than the others.
	saveLimit, lastSaveLimit = 50 * time.Second, 15 * time.Second
)

// Mirror tells which logs are being mirrored. A *fetcher.Manager is one.
type Mirror interface {
	Ready() error
	Progress() []follower.Progress
}

// Saver saves group offsets in the background. Its failures are warnings, and never the mirror's.
type Saver struct {
	store   *logstore.Store
	mirror  Mirror
	cluster *cluster
	logger  *slog.Logger
	cancel  context.CancelFunc
	done    chan struct{}

	denied, failing bool // What has been warned of.
}

// Start saves as soon as the mirror has its logs, and then every minute. It has connections of its
// own, so that it never waits behind a fetch.
func Start(s *logstore.Store, mirror Mirror, options []kgo.Opt, logger *slog.Logger) (*Saver, error) {
	cluster, err := newCluster(options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	saver := &Saver{store: s, mirror: mirror, cluster: cluster, logger: logger, cancel: cancel, done: make(chan struct{})}
	go saver.run(ctx)
	return saver, nil
}

// Finish saves once more, unless the context has ended, and then stops.
func (s *Saver) Finish(ctx context.Context) {
	s.cancel()
	<-s.done
	s.save(ctx, lastSaveLimit)
	s.Stop()
}

// Stop returns once the saver no longer uses the store.
func (s *Saver) Stop() {
	s.cancel()
	<-s.done
	s.cluster.client.Close()
}

func (s *Saver) run(ctx context.Context) {
	defer close(s.done)
	const poll = 100 * time.Millisecond
	for s.mirror.Ready() != nil && task.Pause(ctx, poll) {
	}
	for ctx.Err() == nil {
		for waited := time.Duration(0); waited < settleLimit && slices.ContainsFunc(s.mirror.Progress(), unsettled) && task.Pause(ctx, poll); {
			waited += poll
		}
		started, saved := time.Now(), s.logs()
		s.save(ctx, saveLimit)
		// A new log does not wait for the interval: a member of a group may have it for less than that.
		for time.Since(started) < interval && task.Pause(ctx, min(lookEvery, interval-time.Since(started))) && !s.hasGained(saved) {
		}
	}
}

func (s *Saver) hasGained(before map[topicPartition]replica.Log) bool {
	for tp, log := range s.logs() {
		if before[tp].ID != log.ID {
			return true
		}
	}
	return false
}

// unsettled reports whether the partition has no log yet, or one that may be about to be superseded.
func unsettled(p follower.Progress) bool {
	state := p.Log.Status.State
	return p.Log.ID == 0 || !p.Complete && (state == checkpoint.Checking || state == checkpoint.Stopped)
}

func (s *Saver) logs() map[topicPartition]replica.Log {
	logs := map[topicPartition]replica.Log{}
	for _, p := range s.mirror.Progress() {
		if p.Log.ID != 0 && p.Log.Status.State != checkpoint.Deleted {
			logs[topicPartition{p.Topic, p.Partition}] = p.Log
		}
	}
	return logs
}

func (s *Saver) save(ctx context.Context, limit time.Duration) {
	logs := s.logs()
	if ctx.Err() != nil || s.mirror.Ready() != nil || len(logs) == 0 {
		return
	}
	for backoff := 100 * time.Millisecond; ; backoff *= 2 {
		started := time.Now()
		found := s.cluster.offsets(ctx, logs, limit)
		if found.denied && !s.denied {
			s.denied = true
			s.logger.Warn("group offsets are not saved", "missing_acl", "Describe", "why", "it is needed on each group to save; records are mirrored all the same")
		}
		if s.store.SaveGroupOffsets(found.offsets) != nil || ctx.Err() != nil {
			return // The mirror reports a store that has failed.
		}
		// A coordinator that is loading or has just moved is soon ready.
		code, fromBroker := errors.AsType[*kerr.Error](found.err)
		if limit -= time.Since(started) + backoff; fromBroker && code.Retriable && backoff < 2*time.Second && limit > 0 && task.Pause(ctx, backoff) {
			continue
		}
		if found.err != nil && !s.failing {
			s.logger.Warn("some group offsets could not be read; those saved before are kept", "error", found.err)
		}
		s.failing = found.err != nil
		return
	}
}
