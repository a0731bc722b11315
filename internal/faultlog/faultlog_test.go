package faultlog

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"
)

// transcript collects the lines of a logger, without their times.
type transcript struct {
	t     *testing.T
	lines strings.Builder
}

func (tr *transcript) logger() *slog.Logger {
	replace := func(_ []string, attr slog.Attr) slog.Attr {
		if _, isError := attr.Value.Any().(error); attr.Key == "error" && !isError {
			tr.t.Errorf("%v was logged as text, and not as an error", attr)
		}
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	return slog.New(slog.NewTextHandler(&tr.lines, &slog.HandlerOptions{ReplaceAttr: replace}))
}

// want checks the lines that were logged since its last call.
func (tr *transcript) want(lines ...string) {
	tr.t.Helper()
	got := strings.TrimSpace(tr.lines.String())
	if want := strings.Join(lines, "\n"); got != want {
		tr.t.Errorf("the log has\n%s\nwant\n%s", got, want)
	}
	tr.lines.Reset()
}

func at(elapsed time.Duration) time.Time { return time.Unix(0, 0).Add(elapsed) }

var errElection = errors.New("election")

func isElection(err error) bool { return errors.Is(err, errElection) }

func TestOneCauseOnManyPartitionsIsOneFault(t *testing.T) {
	out := &transcript{t: t}
	log := ForMirror(out.logger(), isElection)

	log.Failed("a-0", errors.New("port 9092"), at(0))
	log.Failed("a-1", errors.New("port 9093"), at(time.Second))
	log.Failed("a-1", errors.New("port 9093"), at(5*time.Minute-1))
	out.want(`level=WARN msg="cannot mirror for now" what=a-0 error="port 9092"`)

	log.Failed("a-1", errors.New("port 9094"), at(5*time.Minute))
	log.Failed("a-1", errors.New("port 9094"), at(6*time.Minute))
	out.want(`level=WARN msg="still cannot mirror" affected=2 tries=4 for=5m0s error="port 9094"`)

	log.Clear("a-0")
	log.Clear("never-failed")
	out.want()
	log.Clear("a-1")
	out.want(`level=INFO msg=recovered tries=5 from="port 9092"`)
}

func TestDifferentCausesAreDifferentFaults(t *testing.T) {
	out := &transcript{t: t}
	log := ForMirror(out.logger(), isElection)

	log.Failed("a-0", errors.New("refused"), at(0))
	log.Failed("a-1", errors.New("denied"), at(0))
	log.Clear("a-1")
	out.want(
		`level=WARN msg="cannot mirror for now" what=a-0 error=refused`,
		`level=WARN msg="cannot mirror for now" what=a-1 error=denied`,
		`level=INFO msg=recovered tries=1 from=denied`,
	)
}

func TestARoutineFaultWarnsOnlyIfItLasts(t *testing.T) {
	out := &transcript{t: t}
	log := ForMirror(out.logger(), isElection)

	log.Failed("a-0", errElection, at(0))
	log.Failed("a-0", errElection, at(14*time.Second))
	out.want(`level=INFO msg="cannot mirror for now" what=a-0 error=election`)

	log.Failed("a-0", errElection, at(15*time.Second))
	log.Failed("a-0", errElection, at(time.Minute))
	out.want(`level=WARN msg="still cannot mirror" affected=1 tries=3 for=15s error=election`)
}

func TestAllErrorsOfAnArchiveAreOneFault(t *testing.T) {
	out := &transcript{t: t}
	log := ForArchive(out.logger(), "s3://backup")

	log.Failed("a-0", errors.New("refused"), at(0))
	log.Failed("a-1", errors.New("denied"), at(time.Minute))
	log.Failed("a-1", errors.New("slow"), at(6*time.Minute))
	log.Clear("a-1")
	out.want(
		`level=WARN msg="cannot archive for now" url=s3://backup error=refused`,
		`level=WARN msg="still cannot archive" tries=2 for=6m0s error=slow`,
	)
	if log.IsClear() {
		t.Error("the fault has ended while a-0 is still failing")
	}

	log.Clear("a-0")
	out.want(`level=INFO msg="archiving again" tries=3`)
	if !log.IsClear() {
		t.Error("the fault goes on after every subject has succeeded")
	}

	log.Failed("a-0", errors.New("again"), at(time.Hour))
	out.want(`level=WARN msg="cannot archive for now" url=s3://backup error=again`)
}
