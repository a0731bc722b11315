package serve

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// endlessWaitMillis is a fetch's wait that outlasts the test, so that only a commit can end the fetch in time.
const endlessWaitMillis = int32(2 * testTimeout / time.Millisecond)

func TestALongPollIsWokenByACommit(t *testing.T) {
	f := newFixture(t, data(0, 0, 0, "a")).serveLive()
	client := f.dial()

	needsTwoBatches := fetchRequest(1)
	needsTwoBatches.MaxWaitMillis = endlessWaitMillis
	needsTwoBatches.MinBytes = int32(len(data(0, 1, 1, "b").Bytes()) + 1)
	client.send(needsTwoBatches)
	f.append(data(0, 1, 1, "b"))
	f.append(data(0, 2, 2, "c"))
	equal(t, "batches", countBatches(client.receiveFetch(needsTwoBatches)), 2)

	// With no commit, the fetch lasts its whole wait. Its records are then empty, and not null.
	atEnd := fetchRequest(3)
	atEnd.MaxWaitMillis = 30
	started := time.Now()
	got := client.fetch(atEnd).RecordBatches
	waited := time.Since(started)
	if got == nil || len(got) > 0 || waited < 30*time.Millisecond {
		t.Errorf("got %#v after %s", got, waited)
	}
}

func TestAConsumerFollowsATruncation(t *testing.T) {
	f := newFixture(t, data(1, 0, 1, "kept"), data(1, 2, 3, "cut")).serveLive()
	consumer := f.client(kgo.ConsumeTopics(orders), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	ctx := f.context()

	var values []string
	var reportedLoss *kgo.ErrDataLoss
	consumeUntil := func(lastValue string) {
		for !slices.Contains(values, lastValue) {
			fetches := consumer.PollFetches(ctx)
			if loss, ok := errors.AsType[*kgo.ErrDataLoss](fetches.Err()); ok {
				reportedLoss = loss
			} else {
				must(t, fetches.Err())
			}
			fetches.EachRecord(func(record *kgo.Record) { values = append(values, string(record.Value)) })
		}
	}
	consumeUntil("cut3")

	f.synced(f.store.Truncate(f.log.ID, 2, replica.ReasonEpochDiverged))
	equal(t, "leader epoch", f.dial().metadata().Topics[0].Partitions[0].LeaderEpoch, 2)
	beyondTheCut := fetchRequest(4)
	firstPartition(beyondTheCut).LastFetchedEpoch = 1
	equal(t, "diverging offset", f.dial().fetch(beyondTheCut).DivergingEpoch.EndOffset, 2)

	f.append(data(2, 2, 5, "new"))
	consumeUntil("new5")
	equal(t, "values", strings.Join(values, " "), "kept0 kept1 cut2 cut3 new2 new3 new4 new5")
	if reportedLoss == nil || reportedLoss.ResetTo != 2 {
		t.Errorf("the consumer was told %v", reportedLoss)
	}
}

func TestANewGenerationTakesOver(t *testing.T) {
	f := newFixture(t, data(4, 0, 9, "old")).serveLive()
	f.saveGroupOffsets(replica.GroupOffset{Group: "g", Offset: 5})

	client := f.dial()
	byOldID := fetchRequest(10)
	byOldID.Version = 16
	byOldID.MaxWaitMillis = endlessWaitMillis
	client.send(byOldID)

	newID := checkpoint.TopicID{2}
	f.log = f.createLog(logstore.LogSpec{
		Identity:   checkpoint.Identity{Topic: orders, Generation: 2, TopicID: newID},
		Supersedes: f.log.ID,
	})
	wantCode(t, "the waiting fetch", client.receiveFetch(byOldID).ErrorCode, kerr.UnknownTopicID)

	f.append(data(0, 0, 1, "new"))
	equal(t, "values", f.consume(0, readUncommitted, ampleBytes), "new0 new1")
	equal(t, "topic id", client.metadata().Topics[0].TopicID, newID)
	equal(t, "group offset", client.committed("g"), -1)
}
