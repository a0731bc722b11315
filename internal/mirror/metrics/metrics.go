// Package metrics shows a running mirror to Prometheus and to health probes.
//
// The names, labels and meanings of the metrics are promised for good. docs/operating.md lists them.
package metrics

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// Manager is the part of a *fetcher.Manager that the metrics read.
type Manager interface {
	Progress() []follower.Progress
	Ready() error
}

// Metrics outlives any one opening of the store, so that it goes on answering while the disk is full.
type Metrics struct {
	// InGroup says that a group hands out the partitions, so that having none is no fault. Set it before Listen.
	InGroup bool

	registry *prometheus.Registry
	started  time.Time

	fetchedBytes   prometheus.Counter
	fetchDuration  prometheus.Histogram
	commitDuration prometheus.Histogram
	errors         *prometheus.CounterVec

	mu      sync.Mutex
	store   *logstore.Store // Nil while the store is closed, as is manager.
	manager Manager
	archive func() Archive              // Nil without one.
	events  map[replica.EventKind]tally // Nil until the store has been read.
}

type tally struct {
	count int
	last  time.Time
}

func (t tally) plus(e replica.Event) tally {
	if t.count++; e.At.After(t.last) {
		t.last = e.At
	}
	return t
}

var (
	eventKinds = []replica.EventKind{replica.EventTruncation, replica.EventGap, replica.EventGeneration, replica.EventUndecided, replica.EventPrune}

	latencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

	readyDesc     = describe("ready", "1 while /readyz answers 200, and otherwise 0.")
	eventsDesc    = describe("events_total", "Events in the store, from every run.", "kind")
	lastEventDesc = describe("last_event_timestamp_seconds", "When the latest event of a kind began.", "kind")
	storeSizeDesc = describe("store_size_bytes", "Size of the files in the store's directory.")
	diskFreeDesc  = describe("disk_free_bytes", "Space available on the store's disk.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("replicate_"+name, help, labels, nil)
}

// New returns the metrics of a mirror that has not opened its store yet.
func New(version string) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		started:  time.Now(),
		fetchedBytes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "replicate_fetched_bytes_total", Help: "Bytes of batches received from leaders.",
		}),
		fetchDuration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "replicate_fetch_duration_seconds", Help: "Time from a fetch to its reply, the leader's wait for records included.", Buckets: latencyBuckets,
		}),
		commitDuration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "replicate_commit_duration_seconds", Help: "Time taken to make one commit durable.", Buckets: latencyBuckets,
		}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "replicate_errors_total", Help: "Failed attempts, by Kafka's name for the error, or NETWORK, BAD_BATCH, LOW_SPACE or OTHER.",
		}, []string{"code"}),
	}
	// rate() misses the first rise of a series that did not start at 0.
	for _, code := range []string{"NETWORK", "BAD_BATCH", "LOW_SPACE", "OTHER"} {
		m.errors.WithLabelValues(code)
	}
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "replicate_build_info", Help: "Always 1; the label gives the version.", ConstLabels: prometheus.Labels{"version": labelValue(version)},
	})
	build.Set(1)
	m.registry.MustRegister(build, m.fetchedBytes, m.fetchDuration, m.commitDuration, m.errors, collector(m.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Observe adds the metrics' hooks to those that are already set.
func (m *Metrics) Observe(options *logstore.Options, observer *follower.Observer) {
	options.OnCommit = chain(options.OnCommit, func(took time.Duration) { m.commitDuration.Observe(took.Seconds()) })
	options.OnEvent = chain(options.OnEvent, m.count)
	// The fetcher takes codes from a fixed table and never from a broker's text, which bounds the label.
	observer.Failed = chain(observer.Failed, func(code string) { m.errors.WithLabelValues(code).Inc() })
	earlier := observer.Fetched
	observer.Fetched = func(bytes int64, took time.Duration) {
		if earlier != nil {
			earlier(bytes, took)
		}
		m.fetchedBytes.Add(float64(bytes))
		m.fetchDuration.Observe(took.Seconds())
	}
}

func chain[T any](first, second func(T)) func(T) {
	if first == nil {
		return second
	}
	return func(value T) {
		first(value)
		second(value)
	}
}

func (m *Metrics) count(e replica.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.events != nil {
		m.events[e.Kind] = m.events[e.Kind].plus(e)
	}
}

// Attach reports on a store and its manager until detach is called. Call it before the manager runs.
func (m *Metrics) Attach(s *logstore.Store, manager Manager) (detach func(), err error) {
	view, err := s.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	events, err := view.Events()
	if err != nil {
		return nil, fmt.Errorf("count the store's events: %w", err)
	}
	tallies := map[replica.EventKind]tally{}
	for _, kind := range eventKinds {
		tallies[kind] = tally{}
	}
	for _, e := range events {
		tallies[e.Kind] = tallies[e.Kind].plus(e)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.store, m.manager, m.events = s, manager, tallies
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.store, m.manager, m.archive = nil, nil, nil
	}, nil
}

// look returns the store if it is open, its partitions, and why the mirror is not ready, if it is not.
func (m *Metrics) look() (s *logstore.Store, partitions []partition, notReady error) {
	m.mu.Lock()
	s, manager := m.store, m.manager
	m.mu.Unlock()
	if s == nil {
		return nil, nil, errors.New("the store is not open")
	}
	all := manager.Progress()
	now := time.Now()
	for _, p := range all {
		partitions = append(partitions, judge(p, m.started, now))
	}
	for _, err := range []error{s.Err(), manager.Ready(), checkFollowing(partitions, m.InGroup)} {
		if err != nil {
			return s, partitions, err
		}
	}
	return s, partitions, nil
}

// collector describes nothing, which lets its metrics come and go.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (m *Metrics) collect(out chan<- prometheus.Metric) {
	for _, metric := range m.eventMetrics() {
		out <- metric
	}
	s, partitions, notReady := m.look()
	if notReady == nil {
		out <- gauge(readyDesc, 1)
	} else {
		out <- gauge(readyDesc, 0)
	}
	collectPartitions(out, partitions)
	if s == nil {
		return
	}
	m.mu.Lock()
	look := m.archive
	m.mu.Unlock()
	if look != nil {
		look().collect(out)
	}
	out <- gauge(storeSizeDesc, float64(directorySize(s.Dir())))
	if free := s.FreeSpace(); free >= 0 {
		out <- gauge(diskFreeDesc, float64(free))
	}
}

func (m *Metrics) eventMetrics() (all []prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for kind, t := range m.events {
		all = append(all, prometheus.MustNewConstMetric(eventsDesc, prometheus.CounterValue, float64(t.count), string(kind)))
		if t.count > 0 {
			all = append(all, gauge(lastEventDesc, float64(t.last.UnixMilli())/1000, string(kind)))
		}
	}
	return all
}

// directorySize passes over errors, because compactions remove files while it looks.
func directorySize(dir string) (size int64) {
	// The separator makes Walk enter a directory that is named by a symbolic link.
	_ = filepath.Walk(dir+string(filepath.Separator), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}
