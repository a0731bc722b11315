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

// The peers are the other ways to copy a topic, which the mirror is compared with: a follower broker, a plain
// file, and kcat.

// warmFollower gives the follower's JVM three untimed runs, and at least one on each topic. An empty file for each
// topic, in the cluster's directory, tells later invocations what has been done.
func (b *bench) warmFollower(ctx context.Context, topic loadedTopic) error {
	const runsForColdJVM, filePrefix = 3, "warm-"
	warmFile := filepath.Join(b.cluster.Dir, filePrefix+topic.topicName)
	if _, err := os.Stat(warmFile); err == nil {
		return nil
	}

	runs := runsForColdJVM
	if otherTopics, _ := filepath.Glob(filepath.Join(b.cluster.Dir, filePrefix+"*")); len(otherTopics) > 0 {
		runs = 1
	}
	for range runs {
		took, err := b.timeFollower(ctx, topic)
		if err != nil {
			return err
		}
		log.Printf("warmed the follower on %s in %s", topic.topicName, took.Round(time.Millisecond))
	}
	return os.WriteFile(warmFile, nil, 0o600)
}

// timeFollower adds the second broker as a replica, times it until it is in sync, and takes it away again.
func (b *bench) timeFollower(ctx context.Context, topic loadedTopic) (time.Duration, error) {
	// An interrupted invocation may have left the follower among the replicas.
	if err := b.cluster.dropFollower(ctx, topic); err != nil {
		return 0, err
	}
	took, err := b.timeUntilSynced(func() error { return b.cluster.reassign(ctx, topic, leaderID, followerID) })
	if err != nil {
		return 0, err
	}
	checkErr := b.cluster.checkFollowerHolds(ctx, topic)
	return took, errors.Join(checkErr, b.cluster.dropFollower(ctx, topic))
}

func (c *cluster) checkFollowerHolds(ctx context.Context, topic loadedTopic) error {
	logDirs, err := c.admin.DescribeBrokerLogDirs(ctx, followerID, topic.allPartitions())
	if err != nil {
		return err
	}
	if logDirs.Size() != topic.bytes {
		return fmt.Errorf("the follower holds %d bytes of %d", logDirs.Size(), topic.bytes)
	}
	return nil
}

// dropFollower leaves the leader as the only replica, and waits until the follower has deleted its copy.
func (c *cluster) dropFollower(ctx context.Context, topic loadedTopic) error {
	if err := c.reassign(ctx, topic, leaderID); err != nil {
		return err
	}
	return poll(ctx, 50*time.Millisecond, func() error {
		remaining, err := filepath.Glob(filepath.Join(c.FollowerData, topic.partitionDirPattern()))
		if len(remaining) > 0 {
			return fmt.Errorf("the follower has not deleted %s", remaining[0])
		}
		return err
	})
}

// reassign returns once the controller has no reassignment left, which is when the replicas are in sync.
func (c *cluster) reassign(ctx context.Context, topic loadedTopic, replicas ...int32) error {
	var request kadm.AlterPartitionAssignmentsReq
	for partition := range int32(topic.partitions) {
		request.Assign(topic.topicName, partition, replicas)
	}
	partitions := topic.allPartitions()
	responses, err := c.admin.AlterPartitionAssignments(ctx, request)
	if err := errors.Join(err, responses.Error()); err != nil {
		return fmt.Errorf("reassign %s: %w", topic.topicName, err)
	}

	// Asking about many partitions takes CPU from the follower, so it is done less often.
	interval := 25*time.Millisecond + time.Duration(topic.partitions)*75*time.Microsecond
	return poll(ctx, interval, func() error {
		ongoing, err := c.admin.ListPartitionReassignments(ctx, partitions)
		if count := len(ongoing[topic.topicName]); count > 0 {
			return fmt.Errorf("%d partitions of %s are still being reassigned", count, topic.topicName)
		}
		return err
	})
}

// fetchedBatches is one fetch response: for each partition that had any, its whole batches, back to back.
type fetchedBatches [][]byte

// timePlainFile times the least work that a copy can be: one goroutine fetches, and another checks CRCs and
// appends to one file.
func (b *bench) timePlainFile(ctx context.Context, topic loadedTopic) (time.Duration, error) {
	return b.timeWritingFile(func(file *os.File) error {
		responses := make(chan fetchedBatches, 2)
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			defer close(responses)
			return b.cluster.fetchAll(ctx, topic, responses)
		})
		group.Go(func() error { return appendAll(file, responses, topic.bytes) })
		return group.Wait()
	})
}

func appendAll(file *os.File, responses <-chan fetchedBatches, wantBytes int64) error {
	var writtenBytes int64
	for response := range responses {
		for _, batches := range response {
			for one := range batch.All(batches) {
				if err := one.Check(); err != nil {
					return err
				}
			}
			if _, err := file.Write(batches); err != nil {
				return err
			}
			writtenBytes += int64(len(batches))
		}
	}
	if writtenBytes != wantBytes {
		return fmt.Errorf("the plain file holds %d bytes of %d", writtenBytes, wantBytes)
	}
	return nil
}

// fetchAll fetches the whole topic over one connection.
func (c *cluster) fetchAll(ctx context.Context, topic loadedTopic, responses chan<- fetchedBatches) error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	defer client.Close()

	fetchOffsets := make([]int64, topic.partitions)
	for {
		request, anyLeft := nextFetchRequest(topic, fetchOffsets)
		if !anyLeft {
			return nil
		}
		response, err := request.RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return err
		}

		var fetched fetchedBatches
		for _, partition := range response.Topics[0].Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return fmt.Errorf("fetch %s-%d: %w", topic.topicName, partition.Partition, err)
			}
			// The broker may cut the last batch short. The next request asks for that batch again.
			wholeBytes := 0
			for one := range batch.All(partition.RecordBatches) {
				wholeBytes += len(one)
				fetchOffsets[partition.Partition] = one.End()
			}
			if wholeBytes > 0 {
				fetched = append(fetched, partition.RecordBatches[:wholeBytes])
			}
		}

		select {
		case responses <- fetched:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// nextFetchRequest asks for the partitions that have not been fetched to their end.
func nextFetchRequest(topic loadedTopic, fetchOffsets []int64) (request *kmsg.FetchRequest, anyLeft bool) {
	const maxResponseBytes, consumerReplicaID = 8 << 20, -1
	wanted := kmsg.FetchRequestTopic{Topic: topic.topicName, TopicID: topic.topicID}
	for partition, offset := range fetchOffsets {
		if offset >= topic.logEnds[partition] {
			continue
		}
		wantedPartition := kmsg.NewFetchRequestTopicPartition()
		wantedPartition.Partition = int32(partition)
		wantedPartition.FetchOffset = offset
		wantedPartition.PartitionMaxBytes = maxResponseBytes
		wanted.Partitions = append(wanted.Partitions, wantedPartition)
	}

	request = kmsg.NewPtrFetchRequest()
	request.ReplicaID = consumerReplicaID
	request.MaxBytes = maxResponseBytes
	request.Topics = []kmsg.FetchRequestTopic{wanted}
	return request, len(wanted.Partitions) > 0
}

// recordsToDecode returns how many records, at the end of each partition, kcat and dump decode, and how many bytes
// of the leader's log those are in all. The whole of events would take kcat most of a minute for each turn, so
// there the two read only the last quarter.
func recordsToDecode(topic loadedTopic) (recordsPerPartition, bytes int64) {
	logEnd := topic.logEnds[0]
	if topic.name != events.name {
		return logEnd, topic.bytes
	}
	recordsPerPartition = max(1, logEnd/4)
	return recordsPerPartition, int64(float64(topic.bytes) * float64(recordsPerPartition) / float64(logEnd))
}

func (b *bench) timeKcat(ctx context.Context, topic loadedTopic) (time.Duration, error) {
	recordsPerPartition, _ := recordsToDecode(topic)
	args := []string{
		"-C", "-b", b.cluster.Leader, "-t", topic.topicName, "-q",
		"-o", fmt.Sprint(topic.logEnds[0] - recordsPerPartition),
		"-c", fmt.Sprint(recordsPerPartition * int64(topic.partitions)),
		// With its default queue, kcat spends most of its time backing off.
		"-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000",
	}
	return b.timeWritingFile(func(file *os.File) error {
		_, err := execute(ctx, file, "kcat", args...)
		return err
	})
}
