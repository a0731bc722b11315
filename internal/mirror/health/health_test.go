package health

import (
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

const (
	maxLag = 10
	maxAge = time.Minute
)

var now = time.Date(2026, time.March, 1, 3, 0, 0, 0, time.UTC)

// logOf returns a log of orders that has just caught up at offset 100, and then applies the changes.
func logOf(partition int32, changes ...func(*replica.Log)) replica.Log {
	log := replica.Log{ID: replica.LogID(partition + 1)}
	log.Identity = checkpoint.Identity{Topic: "orders", Partition: partition, Generation: 1}
	log.LogEnd = 100
	log.Status = checkpoint.Status{State: checkpoint.Fetching, SourceHighWatermark: 100, ContactedAt: now}
	for _, change := range changes {
		change(&log)
	}
	return log
}

func behind(offsets int64) func(*replica.Log) {
	return func(log *replica.Log) { log.Status.SourceHighWatermark = log.LogEnd + offsets }
}

func silentFor(silence time.Duration) func(*replica.Log) {
	return func(log *replica.Log) { log.Status.ContactedAt = now.Add(-silence) }
}

func inState(state checkpoint.State) func(*replica.Log) {
	return func(log *replica.Log) { log.Status.State = state }
}

func failing(log *replica.Log) {
	log.Status.State = checkpoint.Retrying
	log.Status.Error = "connection reset"
}

func neverFetched(log *replica.Log) { log.Status.ContactedAt = time.Time{} }

func setAside(log *replica.Log) { log.SetAside = "5f3a9c0e17b2d864" }

// verdict returns the text of Check's error, or "" if the logs pass.
func verdict(logs ...replica.Log) string {
	if err := Check(logs, maxLag, maxAge, now); err != nil {
		return err.Error()
	}
	return ""
}

func TestTheVerdictOnOneLog(t *testing.T) {
	const prefix = "1 of 1 partitions are not keeping up; orders-0 "
	for name, c := range map[string]struct {
		log  replica.Log
		want string
	}{
		"caught up":         {log: logOf(0)},
		"at both limits":    {log: logOf(0, behind(maxLag), silentFor(maxAge))},
		"ahead":             {log: logOf(0, behind(-5))},
		"stopped just now":  {log: logOf(0, inState(checkpoint.Stopped))},
		"one offset beyond": {log: logOf(0, behind(maxLag+1)), want: prefix + "is 11 offsets behind"},
		"never fetched":     {log: logOf(0, neverFetched), want: prefix + "has never been fetched"},
		"silence comes before lag": {
			log:  logOf(0, behind(500), silentFor(maxAge+time.Second)),
			want: prefix + "has not heard from its leader for 1m1s",
		},
		"an error comes before silence": {
			log:  logOf(0, failing, silentFor(time.Hour)),
			want: prefix + "is retrying: connection reset",
		},
	} {
		if got := verdict(c.log); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAllUnhealthyLogsAreCountedAndTheFirstIsNamed(t *testing.T) {
	got := verdict(logOf(0), logOf(1, behind(50)), logOf(2, failing), logOf(3, inState(checkpoint.Deleted)))
	if want := "2 of 3 partitions are not keeping up; orders-1 is 50 offsets behind"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALogThatRightlyStandsStillNeitherFailsNorPasses(t *testing.T) {
	const nothingMirrored = "no partition is being mirrored"
	if got := verdict(); got != nothingMirrored {
		t.Errorf("with no logs: got %q", got)
	}

	for name, end := range map[string]func(*replica.Log){
		"an old generation":       inState(checkpoint.Superseded),
		"a deleted topic":         inState(checkpoint.Deleted),
		"a handed over partition": inState(checkpoint.HandedOver),
		"a set-aside tail":        setAside,
	} {
		ended := logOf(1, end, behind(500), silentFor(time.Hour))
		if got := verdict(logOf(0), ended); got != "" {
			t.Errorf("%s beside a healthy log: got %q", name, got)
		}
		if got := verdict(ended); got != nothingMirrored {
			t.Errorf("%s alone: got %q", name, got)
		}
	}
}
