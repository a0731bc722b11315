package groupoffsets

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/clitest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is three fake brokers with the topics orders and other, and a mirror of orders-0.
type rig struct {
	t       *testing.T
	cluster *kfake.Cluster
	admin   *kadm.Client
	store   *logstore.Store
	log     replica.Log
	logged  bytes.Buffer
	saver   *Saver // Not running.
}

func (r *rig) Ready() error { return nil }

func (r *rig) Progress() []follower.Progress {
	return []follower.Progress{{Topic: "orders", Log: r.log, Complete: true}}
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t}
	var err error
	r.cluster, err = kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(1, "orders", "other"))
	must(t, err)
	t.Cleanup(r.cluster.Close)
	source, err := newCluster(r.options())
	must(t, err)
	t.Cleanup(source.client.Close)
	client, err := kgo.NewClient(r.options()...)
	must(t, err)
	t.Cleanup(client.Close)
	r.admin = kadm.NewClient(client)
	metadata, err := r.admin.Metadata(t.Context())
	must(t, err)
	r.store, err = logstore.Open(t.TempDir(), logstore.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, r.store.Close()) })
	r.log, err = r.store.Create(logstore.LogSpec{Identity: checkpoint.Identity{
		Topic: "orders", Generation: 1, ClusterID: metadata.Cluster, TopicID: checkpoint.TopicID(metadata.Topics["orders"].ID),
	}})
	must(t, err)
	r.saver = &Saver{store: r.store, mirror: r, cluster: source, logger: slog.New(slog.NewTextHandler(&r.logged, nil))}
	return r
}

func (r *rig) options() []kgo.Opt { return []kgo.Opt{kgo.SeedBrokers(r.cluster.ListenAddrs()...)} }

func (r *rig) commit(group, topic string, offset int64) {
	r.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: -1, Metadata: "m"})
	must(r.t, r.admin.CommitAllOffsets(r.t.Context(), group, offsets))
}

func (r *rig) saved() string {
	r.t.Helper()
	view, err := r.store.View()
	must(r.t, err)
	offsets, err := view.GroupOffsets(r.log, time.Time{})
	must(r.t, errors.Join(err, view.Close()))
	var all []string
	for _, g := range offsets {
		all = append(all, fmt.Sprint(g.Group, "=", g.Offset))
	}
	return strings.Join(all, " ")
}

func (r *rig) saveAndWant(want string, warnings int) {
	r.t.Helper()
	r.saver.save(r.t.Context(), saveLimit)
	if got := r.saved(); got != want || strings.Count(r.logged.String(), "WARN") != warnings {
		r.t.Fatalf("saved %q, want %q and %d warnings in:\n%s", got, want, warnings, &r.logged)
	}
}

// listGroups has every broker answer ListGroups with no groups and the error that problem returns, while it says so.
func (r *rig) listGroups(problem func() (code int16, intercept bool)) {
	r.cluster.ControlKey(kmsg.ListGroups.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.ListGroupsResponse)
		code, intercept := problem()
		response.ErrorCode = code
		return response, nil, intercept
	})
}

func TestEachCoordinatorIsAskedOnce(t *testing.T) {
	r := newRig(t)
	var want []string
	for i := range 12 {
		r.commit(fmt.Sprintf("g%02d", i), "orders", int64(i))
		want = append(want, fmt.Sprintf("g%02d=%d", i, i))
	}
	r.commit("elsewhere", "other", 1)
	var requests atomic.Int32
	r.cluster.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		if key := kmsg.Key(request.Key()); key == kmsg.OffsetFetch || key == kmsg.FindCoordinator {
			requests.Add(1)
		}
		return nil, nil, false
	})
	r.saveAndWant(strings.Join(want, " "), 0)
	if n := requests.Load(); n < 1 || n > 3 {
		t.Errorf("%d requests to 3 brokers", n)
	}

	r.listGroups(func() (int16, bool) { return 0, true })
	r.saveAndWant(strings.Join(want, " "), 0)
}

func TestALoadingCoordinatorIsAskedAgain(t *testing.T) {
	r, calls := newRig(t), 0
	r.commit("g", "orders", 4)
	r.listGroups(func() (int16, bool) {
		calls++
		return kerr.CoordinatorLoadInProgress.Code, calls <= 3
	})
	r.saveAndWant("g=4", 0)
}

func TestASilentBrokerCostsOnlyItsOwnGroups(t *testing.T) {
	r := newRig(t)
	r.commit("g", "orders", 4)
	silent := (r.cluster.CoordinatorFor("g") + 1) % 3
	r.cluster.ControlKey(kmsg.ListGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		return nil, nil, r.cluster.CurrentNode() == silent
	})
	r.saver.save(t.Context(), 3*time.Second)
	if r.saved() != "g=4" || !strings.Contains(r.logged.String(), fmt.Sprint("broker ", silent)) {
		t.Errorf("saved %q, and logged:\n%s", r.saved(), &r.logged)
	}
}

func TestALastingProblemIsOneWarning(t *testing.T) {
	for _, problem := range []*kerr.Error{kerr.ClusterAuthorizationFailed, kerr.UnknownServerError} {
		r := newRig(t)
		r.listGroups(func() (int16, bool) { return problem.Code, true })
		r.saveAndWant("", 1)
		r.saveAndWant("", 1)
	}
}

func TestOffsetsOfAnotherIncarnationAreNotSaved(t *testing.T) {
	r := newRig(t)
	r.commit("g", "orders", 4)
	ours := r.log
	r.log.TopicID[0]++
	r.saveAndWant("", 0)
	r.log, r.log.ClusterID = ours, "former"
	r.saveAndWant("", 0)
	r.log = ours
	r.saveAndWant("g=4", 0)
}

func TestSavesAtTheStartAndAtTheEnd(t *testing.T) {
	r := newRig(t)
	r.commit("g", "orders", 4)
	saver, err := Start(r.store, r, r.options(), slog.New(slog.DiscardHandler))
	must(t, err)
	clitest.Await(t, "the first save", func() bool { return r.saved() == "g=4" })
	r.commit("g", "orders", 9)
	if saver.Finish(t.Context()); r.saved() != "g=9" {
		t.Errorf("saved %q", r.saved())
	}
}
