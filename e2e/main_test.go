//go:build kafka

package e2e

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

// Tests that stop or pause a broker of a shared cluster must not be parallel.
var (
	oneBroker = &sharedCluster{options: kafkatest.Options{SessionTimeout: sessionTimeout, Properties: map[string]string{
		"log.cleaner.backoff.ms": "200",
		"quota.window.num":       "2",
	}}}
	twoBrokers = &sharedCluster{options: kafkatest.Options{SessionTimeout: sessionTimeout, Brokers: 2}}
)

// The binary's exit codes.
const (
	exitOK      = 0
	exitError   = 1
	exitLoss    = 3 // The run succeeded, and found that the source has lost or replaced something.
	exitFinding = 4 // A check such as verify has found something wrong.
)

// sessionTimeout is long enough that a busy machine causes no election of its own.
const sessionTimeout = 9 * time.Second

func TestMain(m *testing.M) {
	code := clitest.Main(m)
	for _, shared := range []*sharedCluster{oneBroker, twoBrokers} {
		shared.close(code != 0)
	}
	os.Exit(code)
}

// sharedCluster starts when a test first wants it, and lasts until all have ended.
type sharedCluster struct {
	options kafkatest.Options

	once    sync.Once
	dir     string
	cluster *kafkatest.Cluster
	err     error
}

func (s *sharedCluster) get(t *testing.T) *kafkatest.Cluster {
	t.Helper()
	s.once.Do(func() {
		s.dir, s.err = os.MkdirTemp("", "replicate-e2e-")
		if s.err == nil {
			s.cluster, s.err = kafkatest.Launch(context.Background(), s.dir, s.options)
		}
	})
	must(t, s.err)
	return s.cluster
}

func (s *sharedCluster) close(keepFiles bool) {
	if s.cluster != nil {
		s.cluster.Close()
	}
	if keepFiles && s.dir != "" {
		fmt.Println("the brokers' logs are in", s.dir)
		return
	}
	_ = os.RemoveAll(s.dir)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// requireEqual compares two lists. It names the first difference, because the lists can be long.
func requireEqual[T any](t *testing.T, what string, got, want []T) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("%s: item %d is %.300s, want %.300s", what, i, fmt.Sprintf("%+v", got[i]), fmt.Sprintf("%+v", want[i]))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d items, want %d\n got: %.500s\nwant: %.500s",
			what, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func requireMentions(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is missing from:\n%s", phrase, text)
		}
	}
}
