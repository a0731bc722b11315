//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/internal/kafka/batch"
)

// warmFollower gives the JVM three untimed runs, and at least one on each topic. Files in the
// cluster's directory remember that for later invocations.
func (b *bench) warmFollower(ctx context.Context, t loaded) error {
	marker := filepath.Join(b.Dir, "warm-"+t.topic)
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	runs := 3
	if others, _ := filepath.Glob(filepath.Join(b.Dir, "warm-*")); len(others) > 0 {
		runs = 1
	}
	for range runs {
		took, err := b.timeFollower(ctx, t)
		if err != nil {
			return err
		}
		log.Printf("warmed the follower on %s in %s", t.topic, took.Round(time.Millisecond))
	}
	return os.WriteFile(marker, nil, 0o600)
}

// timeFollower adds the second broker as a replica, and takes it away again.
func (b *bench) timeFollower(ctx context.Context, t loaded) (time.Duration, error) {
	if err := b.dropFollower(ctx, t); err != nil { // An interrupted run may have left it there.
		return 0, err
	}
	took, err := b.timed(func() error { return b.reassign(ctx, t, leaderID, followerID) })
	if err != nil {
		return 0, err
	}
	var all kadm.TopicsSet
	for p := range int32(t.partitions) {
		all.Add(t.topic, p)
	}
	copied, err := b.admin.DescribeBrokerLogDirs(ctx, followerID, all)
	if err == nil && copied.Size() != t.bytes {
		err = fmt.Errorf("the follower holds %d bytes of %d", copied.Size(), t.bytes)
	}
	return took, errors.Join(err, b.dropFollower(ctx, t))
}

func (c *cluster) dropFollower(ctx context.Context, t loaded) error {
	if err := c.reassign(ctx, t, leaderID); err != nil {
		return err
	}
	return await(ctx, 50*time.Millisecond, func() error {
		left, err := filepath.Glob(filepath.Join(c.FollowerData, t.topic+"-[0-9]*"))
		if len(left) > 0 {
			return fmt.Errorf("the follower has not deleted %s", left[0])
		}
		return err
	})
}

// reassign returns once the controller has no reassignment left, which is when the replicas are in sync.
func (c *cluster) reassign(ctx context.Context, t loaded, replicas ...int32) error {
	var request kadm.AlterPartitionAssignmentsReq
	var all kadm.TopicsSet
	for p := range int32(t.partitions) {
		request.Assign(t.topic, p, replicas)
		all.Add(t.topic, p)
	}
	responses, err := c.admin.AlterPartitionAssignments(ctx, request)
	if err = errors.Join(err, responses.Error()); err != nil {
		return fmt.Errorf("reassign %s: %w", t.topic, err)
	}
	// Asking about many partitions takes CPU from the follower, so it is done less often.
	return await(ctx, 25*time.Millisecond+time.Duration(t.partitions)*75*time.Microsecond, func() error {
		moving, err := c.admin.ListPartitionReassignments(ctx, all)
		if n := len(moving[t.topic]); n > 0 {
			return fmt.Errorf("%d partitions of %s are still being reassigned", n, t.topic)
		}
		return err
	})
}

// timePlainFile is the limit: one goroutine fetches, and another checks CRCs and appends to a file.
func (b *bench) timePlainFile(ctx context.Context, t loaded) (time.Duration, error) {
	return b.timedToFile(func(file *os.File) error {
		fetched := make(chan [][]byte, 2)
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			defer close(fetched)
			return b.fetchAll(ctx, t, fetched)
		})
		group.Go(func() error { return appendAll(file, fetched, t.bytes) })
		return group.Wait()
	})
}

func appendAll(file *os.File, fetched <-chan [][]byte, want int64) error {
	var written int64
	for reply := range fetched {
		for _, batches := range reply {
			for one := range batch.All(batches) {
				if err := one.Check(); err != nil {
					return err
				}
			}
			if _, err := file.Write(batches); err != nil {
				return err
			}
			written += int64(len(batches))
		}
	}
	if written != want {
		return fmt.Errorf("the plain file holds %d bytes of %d", written, want)
	}
	return nil
}

func (c *cluster) fetchAll(ctx context.Context, t loaded, fetched chan<- [][]byte) error {
	const replyBytes = 8 << 20
	client, err := c.client()
	if err != nil {
		return err
	}
	defer client.Close()
	next := make([]int64, t.partitions)
	for {
		topic := kmsg.FetchRequestTopic{Topic: t.topic, TopicID: t.id}
		for partition, offset := range next {
			if offset < t.ends[partition] {
				p := kmsg.NewFetchRequestTopicPartition()
				p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(partition), offset, replyBytes
				topic.Partitions = append(topic.Partitions, p)
			}
		}
		if len(topic.Partitions) == 0 {
			return nil
		}
		request := kmsg.NewPtrFetchRequest()
		request.ReplicaID, request.MaxBytes, request.Topics = -1, replyBytes, []kmsg.FetchRequestTopic{topic}
		response, err := request.RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return err
		}
		var reply [][]byte
		for _, p := range response.Topics[0].Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("fetch %s-%d: %w", t.topic, p.Partition, err)
			}
			whole := 0
			for one := range batch.All(p.RecordBatches) {
				whole, next[p.Partition] = whole+len(one), one.End()
			}
			if whole > 0 {
				reply = append(reply, p.RecordBatches[:whole])
			}
		}
		select {
		case fetched <- reply:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// decodedTail returns how many records of each partition kcat and dump decode, and their bytes in the log.
// All of events would take kcat most of a minute a turn, so they read its last quarter.
func decodedTail(t loaded) (records, bytes int64) {
	if t.name != events.name {
		return t.ends[0], t.bytes
	}
	records = max(1, t.ends[0]/4)
	return records, int64(float64(t.bytes) * float64(records) / float64(t.ends[0]))
}

func (b *bench) timeKcat(ctx context.Context, t loaded) (time.Duration, error) {
	records, _ := decodedTail(t)
	return b.timedToFile(func(file *os.File) error {
		// With its default queue kcat spends most of its time backing off.
		_, err := execute(ctx, file, "kcat", "-C", "-b", b.Leader, "-t", t.topic, "-q", "-o", fmt.Sprint(t.ends[0]-records),
			"-c", fmt.Sprint(records*int64(t.partitions)), "-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000")
		return err
	})
}
