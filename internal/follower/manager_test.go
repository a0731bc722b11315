package follower_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/testing/clitest"
)

// wired is a manager with its own goroutines and real connections.
type wired struct {
	*follower.Manager
	t       *testing.T
	cluster *kfake.Cluster
	client  *kgo.Client
	store   *logstore.Store
}

func newWired(t *testing.T, config follower.Config, options ...kfake.Opt) *wired {
	w := &wired{t: t}
	var err error
	w.cluster, err = kfake.NewCluster(options...)
	w.ok(err)
	t.Cleanup(w.cluster.Close)
	config.Client = []kgo.Opt{kgo.SeedBrokers(w.cluster.ListenAddrs()...)}
	w.client, err = kgo.NewClient(config.Client[0], kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond))
	w.ok(err)
	t.Cleanup(w.client.Close)
	w.store, err = logstore.Open(t.TempDir(), logstore.Options{})
	w.ok(err)
	t.Cleanup(func() { w.ok(w.store.Close()) })
	config.Fetch.MaxWait, config.Fetch.Backoff, config.Fetch.MetadataMaxAge = 50*time.Millisecond, 20*time.Millisecond, 100*time.Millisecond
	w.Manager, err = follower.New(w.store, config)
	w.ok(err)
	return w
}

func (w *wired) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *wired) follow() {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- w.Follow(ctx) }()
	w.t.Cleanup(func() {
		stop()
		w.ok(<-done)
	})
}

func (w *wired) produce(topic string) {
	w.t.Helper()
	w.ok(w.client.ProduceSync(w.t.Context(), &kgo.Record{Topic: topic, Value: []byte("v")}).FirstErr())
}

func (w *wired) awaitEnds(want string) {
	w.t.Helper()
	clitest.Await(w.t, "the logs end at "+want, func() bool {
		var got []string
		for _, log := range w.store.Logs() {
			got = append(got, fmt.Sprintf("%s:%d", log.Identity, log.LogEnd))
		}
		return strings.Join(got, " ") == want
	})
}

func TestFollowPicksUpLeadersPartitionsAndTopics(t *testing.T) {
	w := newWired(t, follower.Config{Include: regexp.MustCompile("."), Exclude: regexp.MustCompile("skipped")}, kfake.SeedTopics(1, "a", "skipped", "__internal"))
	w.follow()
	w.produce("a")
	w.awaitEnds("a-0:1")
	w.ok(w.cluster.MoveTopicPartition("a", 0, (w.cluster.LeaderFor("a", 0)+1)%3))
	w.produce("a")
	admin := kadm.NewClient(w.client)
	_, err := admin.CreatePartitions(t.Context(), 1, "a")
	w.ok(err)
	_, err = admin.CreateTopic(t.Context(), 1, 1, nil, "b")
	w.ok(err)
	w.produce("b")
	w.awaitEnds("a-0:2 a-1:0 b-0:1")

	w.cluster.Close()
	clitest.Await(t, "the lag is unknown", func() bool {
		log := w.store.Logs()[0]
		_, known := log.Lag(time.Time{})
		return !known && log.Status.State == checkpoint.Retrying && w.Ready() != nil
	})
}

func TestAResetAndThenAStallAreOutlived(t *testing.T) {
	w := newWired(t, follower.Config{Topics: []string{"a"}, Fetch: follower.FetchConfig{SocketTimeout: time.Second}}, kfake.NumBrokers(1), kfake.SeedTopics(1, "a"))
	w.produce("a")
	var faults atomic.Int32
	w.cluster.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		w.cluster.KeepControl()
		if len(request.(*kmsg.FetchRequest).Topics) == 0 {
			return nil, nil, false
		}
		n := faults.Add(1)
		return nil, map[int32]error{1: context.Canceled}[n], n <= 2 // An error closes the connection, and no reply stalls it.
	})
	w.ok(w.CatchUp(t.Context(), time.Minute))
	if w.awaitEnds("a-0:1"); faults.Load() < 3 {
		t.Errorf("there were only %d fetches", faults.Load())
	}
}

func TestRequestsAreBatchedByBroker(t *testing.T) {
	var topics []string
	for i := range 3000 {
		topics = append(topics, fmt.Sprint("topic-", i))
	}
	w := newWired(t, follower.Config{Topics: topics}, kfake.NumBrokers(1), kfake.SeedTopics(1, topics...))
	var requests atomic.Int32
	w.cluster.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		requests.Add(1)
		return nil, nil, false
	})
	w.ok(w.CatchUp(t.Context(), time.Minute))
	if logs := len(w.store.Logs()); logs != len(topics) || requests.Load() > 40 {
		t.Errorf("%d logs took %d requests", logs, requests.Load())
	}
}
