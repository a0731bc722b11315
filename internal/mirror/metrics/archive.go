package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Archive is how far a store's archive is behind it.
type Archive struct {
	Records  int64
	Behind   time.Duration
	Failures int64
}

var (
	archiveRecordsDesc  = describe("archive_lag_records", "Offsets that the store has and the archive lacks.")
	archiveSecondsDesc  = describe("archive_lag_seconds", "Time since the archive last had all of the log that has waited longest; 0 while it lacks nothing.")
	archiveFailuresDesc = describe("archive_failures_total", "Failed attempts to reach or to write the archive.")
)

func (a Archive) collect(out chan<- prometheus.Metric) {
	out <- gauge(archiveRecordsDesc, float64(a.Records))
	out <- gauge(archiveSecondsDesc, a.Behind.Seconds())
	out <- prometheus.MustNewConstMetric(archiveFailuresDesc, prometheus.CounterValue, float64(a.Failures))
}

// ReportArchive adds the archive's metrics until the store is detached.
func (m *Metrics) ReportArchive(look func() Archive) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.archive = look
}
