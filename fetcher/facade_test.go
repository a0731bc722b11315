package fetcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// requireSameFields requires that every field of a public struct is set, and equals the internal struct's field
// of the same name. So a field that is added to the public type fails the test until it is passed on.
func requireSameFields(t *testing.T, public, internal any) {
	t.Helper()
	publicValue := reflect.ValueOf(public)
	internalValue := reflect.ValueOf(internal)

	for i := range publicValue.NumField() {
		name := publicValue.Type().Field(i).Name
		publicField := publicValue.Field(i)
		internalField := internalValue.FieldByName(name)

		// The fields' types differ, so their printed forms are compared. A function prints as its address.
		if publicField.IsZero() {
			t.Errorf("%s is not set", name)
		} else if got, want := fmt.Sprint(publicField), fmt.Sprint(internalField); got != want {
			t.Errorf("%s is %s in this package, and %s in the follower", name, got, want)
		}
	}
}

func TestEveryConfigFieldReachesTheFollower(t *testing.T) {
	config := Config{
		Client:           []kgo.Opt{kgo.ClientID("test")},
		Topics:           []string{"orders"},
		Include:          regexp.MustCompile("in"),
		Exclude:          regexp.MustCompile("out"),
		Partitions:       []int32{1},
		Start:            Start{Offset: 2, FromEnd: true, Time: time.Unix(3, 0)},
		Retention:        &store.Retention{Bytes: 4 << 20},
		AcceptNewCluster: true,
		Fetch: FetchConfig{
			MaxBytes: 5, ResponseMaxBytes: 6, MinBytes: 7,
			MaxWait: 8, Backoff: 9, SocketTimeout: 10, MetadataMaxAge: 11, Fetchers: 12,
		},
		Memory:    13,
		RateLimit: 14,
		Logger:    slog.Default(),
		Observer:  Observer{Fetched: func(int64, time.Duration) {}, Failed: func(string) {}},
		Explain:   errors.Unwrap,
	}
	requireSameFields(t, config, config.internal())
}

func TestEveryProgressFieldComesBack(t *testing.T) {
	internal := follower.Progress{
		Topic:     "orders",
		Partition: 1,
		Log: replica.Log{
			ID:         2,
			Identity:   checkpoint.Identity{Topic: "orders", Partition: 1, Generation: 3},
			Checkpoint: checkpoint.Checkpoint{LogEnd: 4},
			Epochs:     epochcache.Cache{}.Assign(5, 0),
		},
		From:     6,
		Target:   7,
		Bytes:    8,
		Complete: true,
		Error:    "refused",
	}
	public := publicProgress(internal)
	requireSameFields(t, public, internal)
	requireSameFields(t, public.Log, internal.Log)
}

func openStore(t *testing.T) *store.Store {
	s, err := store.Open(t.TempDir(), store.Options{})
	must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // One test has closed the store already.
	return s
}

// managerFor starts a cluster with the given id, and returns a manager that mirrors its one topic.
func managerFor(t *testing.T, s *store.Store, clusterID string) *Manager {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID(clusterID), kfake.SeedTopics(1, "orders"))
	must(t, err)
	t.Cleanup(cluster.Close)

	m, err := New(s, Config{Client: []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}, Topics: []string{"orders"}})
	must(t, err)
	return m
}

// runs are the two ways to run a manager.
var runs = map[string]func(*testing.T, *Manager) error{
	"Follow":  func(t *testing.T, m *Manager) error { return m.Follow(t.Context()) },
	"CatchUp": func(t *testing.T, m *Manager) error { return m.CatchUp(t.Context(), time.Minute) },
}

func TestProgressAndReadyBeforeAndAfterARun(t *testing.T) {
	m := managerFor(t, openStore(t), "first")
	if m.Progress() != nil || m.Ready() == nil {
		t.Errorf("before the run, the progress is %+v and Ready gives %v", m.Progress(), m.Ready())
	}

	must(t, m.CatchUp(t.Context(), time.Minute))
	must(t, m.Ready())
	if all := m.Progress(); len(all) != 1 || !all[0].Complete || all[0].Log.ClusterID != "first" {
		t.Errorf("after the run, the progress is %+v", all)
	}
}

func TestAnotherClusterGivesThePublicError(t *testing.T) {
	s := openStore(t)
	must(t, managerFor(t, s, "first").CatchUp(t.Context(), time.Minute))

	for name, run := range runs {
		err := run(t, managerFor(t, s, "second"))
		mismatch, ok := errors.AsType[*ClusterMismatchError](err)
		if !ok || mismatch.Stored != "first" || mismatch.Found != "second" {
			t.Errorf("%s gave %#v", name, err)
		}
	}
}

func TestAClosedStoreGivesTheStoresError(t *testing.T) {
	for name, run := range runs {
		s := openStore(t)
		m := managerFor(t, s, "first")
		must(t, s.Close())
		if err := run(t, m); !errors.Is(err, store.ErrClosed) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestOnePartitionsTroubleIsNotTheCauseOfCatchUp(t *testing.T) {
	incomplete := &follower.IncompleteError{Incomplete: 1, Total: 2, Cause: context.DeadlineExceeded}

	err := publicError(incomplete)
	if errors.Is(err, context.DeadlineExceeded) || err.Error() != incomplete.Error() {
		t.Errorf("got %#v, want only the text %q", err, incomplete)
	}
}

// CatchUp ends by applying retention, which returns any damage that it meets.
func TestDamageGivesTheStoresPublicType(t *testing.T) {
	cause := errors.New("bad block")
	damage := &replica.DamageError{StartOffset: 3, EndOffset: 5, Cause: cause}

	for _, internal := range []error{damage, fmt.Errorf("retention: %w", damage)} {
		err := publicError(internal)
		public, ok := errors.AsType[*store.DamageError](err)
		if !ok || public.StartOffset != 3 || !errors.Is(err, cause) || err.Error() != internal.Error() {
			t.Errorf("%q became %#v", internal, err)
		}
	}
}
