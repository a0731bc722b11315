package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/clitest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func get(m *Metrics, path string) (status int, body string) {
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil))
	return recorder.Code, recorder.Body.String()
}

// samples are the values of a scrape, by name and labels as they are printed.
type samples map[string]float64

func scrape(t *testing.T, m *Metrics) samples {
	t.Helper()
	status, body := get(m, "/metrics")
	if status != http.StatusOK {
		t.Fatalf("/metrics answered %d: %s", status, body)
	}
	found := samples{}
	for line := range strings.Lines(body) {
		if name, ours := strings.CutPrefix(line, "replicate_"); ours {
			var value float64
			last := strings.LastIndexByte(name, ' ')
			must(fmt.Sscan(name[last:], &value))
			found[name[:last]] = value
		}
	}
	return found
}

func (s samples) want(t *testing.T, want samples) {
	t.Helper()
	for name, value := range want {
		if got, found := s[name]; !found || got != value {
			t.Errorf("%s is %v (present: %t), want %v", name, got, found, value)
		}
	}
}

func (s samples) wantPositive(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if s[name] <= 0 {
			t.Errorf("%s is %v, want more than 0", name, s[name])
		}
	}
}

func (s samples) count(prefix string) (n int) {
	for name := range s {
		if strings.HasPrefix(name, prefix) {
			n++
		}
	}
	return n
}

// fixed is a manager whose partitions stand still.
type fixed []follower.Progress

func (f fixed) Progress() []follower.Progress { return f }
func (fixed) Ready() error                    { return nil }

// following is a partition at offset 100 of a source that starts at 30, with its last contact 5 s ago.
func following(topic string, number int32, lag int64) follower.Progress {
	contact := time.Now().Add(-5 * time.Second)
	status := checkpoint.Status{State: checkpoint.Fetching, SourceLogStart: 30, SourceHighWatermark: 100 + lag, ContactedAt: contact, CaughtUpAt: contact}
	return follower.Progress{Topic: topic, Partition: number, Log: replica.Log{ID: 1, Checkpoint: checkpoint.Checkpoint{LogEnd: 100, Bytes: 1000, Status: status}}}
}

func open(t *testing.T, dir string, options logstore.Options) *logstore.Store {
	s := must(logstore.Open(dir, options))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func attached(t *testing.T, partitions ...follower.Progress) *Metrics {
	m := New("test")
	must(m.Attach(open(t, t.TempDir(), logstore.Options{}), fixed(partitions)))
	return m
}

func makeGap(t *testing.T, s *logstore.Store, topic string) {
	log := must(s.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: topic, Generation: 1}}))
	must(s.RestartAt(log.ID, 10))
	if err := s.Sync(); err != nil {
		t.Fatal(err)
	}
}

const orders0 = `{partition="0",topic="orders"}`

func TestAMirrorFromItsStartToTheLossOfItsCluster(t *testing.T) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders")))
	defer cluster.Close()
	seeds := kgo.SeedBrokers(cluster.ListenAddrs()...)
	producer := must(kgo.NewClient(seeds, kgo.DefaultProduceTopic("orders")))
	defer producer.Close()
	if err := producer.ProduceSync(t.Context(), kgo.StringRecord("a"), kgo.StringRecord("b")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	var commits, fetches, failures atomic.Int64
	options := logstore.Options{OnCommit: func(time.Duration) { commits.Add(1) }}
	config := follower.Config{Client: []kgo.Opt{seeds}, Topics: []string{"orders"}, Observer: follower.Observer{
		Fetched: func(int64, time.Duration) { fetches.Add(1) }, Failed: func(string) { failures.Add(1) },
	}}
	m := New("1.2.3")
	m.Observe(&options, &config.Observer)
	wantProbes := func(status int, reason string) {
		t.Helper()
		if got, body := get(m, "/readyz"); got != status || !strings.Contains(body, reason) {
			t.Errorf("/readyz answered %d %q, want %d %q", got, body, status, reason)
		}
		if got, _ := get(m, "/healthz"); got != http.StatusOK {
			t.Errorf("/healthz answered %d", got)
		}
	}
	wantProbes(http.StatusServiceUnavailable, "not open")

	s := open(t, t.TempDir(), options)
	manager := must(follower.New(s, config))
	detach := must(m.Attach(s, manager))
	wantProbes(http.StatusServiceUnavailable, "has not answered yet")

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- manager.Follow(ctx) }()
	defer func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	}()
	clitest.Await(t, "both records are durable", func() bool { return scrape(t, m)["source_headroom_records"+orders0] == 2 })
	wantProbes(http.StatusOK, "ok")
	got := scrape(t, m)
	got.want(t, samples{
		"ready": 1, `build_info{version="1.2.3"}`: 1, `partitions{state="fetching"}`: 1, `partitions{state="failed"}`: 0,
		"lag_records" + orders0: 0, "lag_seconds" + orders0: 0, "log_size_bytes" + orders0: float64(s.Logs()[0].Bytes),
	})
	got.wantPositive(t, "fetched_bytes_total", "fetch_duration_seconds_count", "commit_duration_seconds_count", "store_size_bytes", "disk_free_bytes")

	cluster.Close()
	clitest.Await(t, "the lag is unknown", func() bool { return scrape(t, m)["unknown_lag_partitions"+orders0] == 1 })
	wantProbes(http.StatusServiceUnavailable, "")
	got = scrape(t, m)
	got.want(t, samples{"ready": 0, `partitions{state="retrying"}`: 1})
	got.wantPositive(t, "lag_seconds"+orders0, `errors_total{code="NETWORK"}`)
	if commits.Load() == 0 || fetches.Load() == 0 || failures.Load() == 0 {
		t.Errorf("earlier hooks saw %d commits, %d fetches and %d failures", commits.Load(), fetches.Load(), failures.Load())
	}

	detach()
	wantProbes(http.StatusServiceUnavailable, "not open")
	if n := scrape(t, m).count("lag_"); n > 0 {
		t.Errorf("a closed store has %d series of lag", n)
	}
}

func TestATroubledPartitionNeverReadsAsCaughtUp(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*follower.Progress)
		state string
	}{
		"stale":           {func(p *follower.Progress) { p.Log.Status.ContactedAt = time.Now().Add(-maxSilence) }, "fetching"},
		"failed":          {func(p *follower.Progress) { p.Log.Status.State, p.Log.Status.Error = checkpoint.Failed, "damage" }, "failed"},
		"paused":          {func(p *follower.Progress) { p.Log.Status.State, p.Error = checkpoint.Paused, "no space" }, "paused"},
		"error not saved": {func(p *follower.Progress) { p.Error = "connection reset" }, "retrying"},
		"just restarted":  {func(p *follower.Progress) { p.Log.Status.State = checkpoint.Stopped }, "checking"},
		"no log yet":      {func(p *follower.Progress) { p.Log = replica.Log{} }, "checking"},
		"clock set back":  {func(p *follower.Progress) { p.Error, p.Log.Status.CaughtUpAt = "timeout", time.Now().Add(time.Hour) }, "retrying"},
	} {
		t.Run(name, func(t *testing.T) {
			p := following("orders", 0, 0)
			c.spoil(&p)
			m := attached(t, p)
			got := scrape(t, m)
			got.want(t, samples{"ready": 0, "unknown_lag_partitions" + orders0: 1, `partitions{state="` + c.state + `"}`: 1})
			got.wantPositive(t, "lag_seconds"+orders0, "leader_contact_age_seconds"+orders0)
			if got.count("lag_records")+got.count("source_headroom") > 0 {
				t.Error("an unknown lag or headroom has a value")
			}
			if status, body := get(m, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "orders-0") {
				t.Errorf("/readyz answered %d %q", status, body)
			}
		})
	}
}

func TestLagAndDeletedPartitionsLeaveAMirrorReady(t *testing.T) {
	behind, deleted := following("orders", 0, 25), following("gone", 0, 0)
	behind.Log.Status.CaughtUpAt, deleted.Log.Status.State = time.Now().Add(-time.Hour), checkpoint.Deleted
	got := scrape(t, attached(t, behind, deleted))
	got.want(t, samples{"ready": 1, "lag_records" + orders0: 25, "source_headroom_records" + orders0: 70, `partitions{state="deleted"}`: 1})
	if got["lag_seconds"+orders0] < 3600 || got.count("lag_seconds") != 1 {
		t.Errorf("lag in seconds is %v, in %d series", got["lag_seconds"+orders0], got.count("lag_seconds"))
	}
	scrape(t, attached(t, deleted)).want(t, samples{"ready": 0})
}

func TestPastTheBoundSeriesAreJoinedAndTroubleStillShows(t *testing.T) {
	spread := func(topics, each int) (all []follower.Progress) {
		for i := range topics * each {
			all = append(all, following(fmt.Sprint("t", i/each), int32(i%each), 2))
		}
		return all
	}
	if n := scrape(t, attached(t, spread(2, maxSeries/2)...)).count("lag_records"); n != maxSeries {
		t.Errorf("%d series at the bound", n)
	}

	const each = maxSeries/2 + 1
	partitions := spread(2, each)
	partitions[7].Log.Status.SourceLogStart = 99
	partitions[each+7].Error, partitions[each+7].Log.Status.CaughtUpAt = "timeout", time.Now().Add(-time.Hour)
	got := scrape(t, attached(t, partitions...))
	const t0, t1 = `{partition="",topic="t0"}`, `{partition="",topic="t1"}`
	got.want(t, samples{"lag_records" + t0: 2 * each, "source_headroom_records" + t0: 1, "log_size_bytes" + t1: 1000 * each, "unknown_lag_partitions" + t1: 1})
	if got.count("lag_seconds") != 2 || got.count("lag_records") != 1 || got["lag_seconds"+t1] < 3600 {
		t.Errorf("by topic: %v", got)
	}

	got = scrape(t, attached(t, spread(maxSeries+1, 1)...))
	got.want(t, samples{`lag_records{partition="",topic=""}`: 2 * (maxSeries + 1)})
}

func TestABrokersTextStaysText(t *testing.T) {
	failing := following("b\xfe", 0, 0)
	failing.Error = "\x1b[2J\n<script>"
	m := attached(t, following("a\"} 1\nreplicate_ready 1", 0, 3), following("b\xff", 0, 0), failing)
	scrape(t, m).want(t, samples{
		"ready": 0, `lag_records{partition="0",topic="a\"} 1\nreplicate_ready 1"}`: 3, "unknown_lag_partitions{partition=\"0\",topic=\"b\uFFFD\"}": 1,
	})
	if _, body := get(m, "/readyz"); !strings.HasSuffix(body, `\x1b[2J\n<script>`+"\n") {
		t.Errorf("/readyz answered %q", body)
	}
}

func TestEventsAreCountedAcrossRestarts(t *testing.T) {
	dir := t.TempDir()
	for run := 1; run <= 2; run++ {
		m, seen := New("test"), 0
		options := logstore.Options{OnEvent: func(replica.Event) { seen++ }}
		m.Observe(&options, &follower.Observer{})
		s := must(logstore.Open(dir, options))
		must(m.Attach(s, fixed{}))
		scrape(t, m).want(t, samples{`events_total{kind="gap"}`: float64(run - 1)})
		makeGap(t, s, fmt.Sprint("t", run))
		view := must(s.View())
		latest := must(view.Events())[run-1].At
		scrape(t, m).want(t, samples{
			`events_total{kind="gap"}`: float64(run), `events_total{kind="truncation"}`: 0,
			`last_event_timestamp_seconds{kind="gap"}`: float64(latest.UnixMilli()) / 1000,
		})
		if err := errors.Join(view.Close(), s.Close()); err != nil || seen != 1 {
			t.Fatalf("the earlier hook saw %d events: %v", seen, err)
		}
	}
}

// exposition is a scrape in which every metric is present.
func exposition(t *testing.T) string {
	m, s := New("test"), open(t, t.TempDir(), logstore.Options{})
	makeGap(t, s, "orders")
	must(m.Attach(s, fixed{following("orders", 0, 1)}))
	m.count(replica.Event{Kind: replica.EventPrune, At: time.Now()})
	m.ReportArchive(func() Archive { return Archive{} })
	_, body := get(m, "/metrics")
	return body
}

func TestMetricsPassTheLint(t *testing.T) {
	for _, problem := range must(promlint.New(strings.NewReader(exposition(t))).Lint()) {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"9310": "127.0.0.1:9310", ":9310": "127.0.0.1:9310", "0.0.0.0:9310": "0.0.0.0:9310", "[::1]:0": "[::1]:0", "localhost:1": "localhost:1",
		"localhost": "", "65536": "", "-1": "", ":": "", "::1": "", "http://localhost:9310": "",
	} {
		if got, err := ParseAddress(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}
