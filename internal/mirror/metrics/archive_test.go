package metrics

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/internal/logstore"
)

func TestAnArchiveIsReportedWhileItsStoreIsAttached(t *testing.T) {
	m, s, partitions := New("test"), open(t, t.TempDir(), logstore.Options{}), fixed{following("orders", 0, 0)}
	wantNone := func(when string) {
		t.Helper()
		if n := scrape(t, m).count("archive_"); n > 0 {
			t.Errorf("%s there are %d series of one", when, n)
		}
	}
	detach := must(m.Attach(s, partitions))
	wantNone("without an archive")

	status := Archive{Records: 42, Behind: 90500 * time.Millisecond, Failures: 3}
	m.ReportArchive(func() Archive { return status })
	// Mirroring goes on while the archive is away, so the mirror is still ready.
	scrape(t, m).want(t, samples{"archive_lag_records": 42, "archive_lag_seconds": 90.5, "archive_failures_total": 3, "ready": 1})
	status = Archive{Failures: 3}
	scrape(t, m).want(t, samples{"archive_lag_records": 0, "archive_lag_seconds": 0, "archive_failures_total": 3})

	detach()
	wantNone("with the store closed")
	must(m.Attach(s, partitions))
	wantNone("with the earlier archiver stopped")
}

// unanswered is a manager whose cluster is out of reach.
type unanswered struct{ fixed }

func (unanswered) Ready() error { return errors.New("no broker answers") }

func TestSharingExcusesOnlyHavingNoPartitions(t *testing.T) {
	failing := following("orders", 0, 0)
	failing.Error = "connection reset"
	for name, c := range map[string]struct {
		shared  bool
		manager Manager
		status  int
		answer  string
	}{
		"alone and idle":     {false, fixed{}, http.StatusServiceUnavailable, "no partition is selected"},
		"shared and idle":    {true, fixed{}, http.StatusOK, "ok"},
		"shared and at work": {true, fixed{following("orders", 0, 5)}, http.StatusOK, "ok"},
		"shared and failing": {true, fixed{failing}, http.StatusServiceUnavailable, "connection reset"},
		"shared and cut off": {true, unanswered{}, http.StatusServiceUnavailable, "no broker answers"},
	} {
		t.Run(name, func(t *testing.T) {
			m := New("test")
			m.InGroup = c.shared
			must(m.Attach(open(t, t.TempDir(), logstore.Options{}), c.manager))
			if status, body := get(m, "/readyz"); status != c.status || !strings.Contains(body, c.answer) {
				t.Errorf("/readyz answered %d %q, want %d %q", status, body, c.status, c.answer)
			}
			scrape(t, m).want(t, samples{"ready": map[int]float64{http.StatusOK: 1}[c.status]})
		})
	}
}
