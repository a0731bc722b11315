package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/follower"
)

const (
	// maxSeries bounds each metric that is labelled by topic and partition.
	maxSeries = 1000

	// maxSilence is the default of offsets --max-age. It must exceed the 20 s for which a quiet
	// partition may put off saving its latest contact.
	maxSilence = time.Minute
)

var (
	states = []checkpoint.State{checkpoint.Checking, checkpoint.Fetching, checkpoint.Retrying, checkpoint.Paused, checkpoint.Failed, checkpoint.Deleted}

	partitionsDesc = describe("partitions", "Selected partitions in each state.", "state")
	lagRecordsDesc = describe("lag_records", "Offsets between the durable log end and the leader's high watermark. Absent while unknown.", "topic", "partition")
	lagSecondsDesc = describe("lag_seconds", "Time since the log last held all that the leader had; 0 only while it is known to.", "topic", "partition")
	unknownLagDesc = describe("unknown_lag_partitions", "Partitions that are not fetching, or whose leader has not answered for a minute.", "topic", "partition")
	contactDesc    = describe("leader_contact_age_seconds", "Time since the leader's last good answer was saved.", "topic", "partition")
	headroomDesc   = describe("source_headroom_records", "Offsets between the leader's log start and the durable log end. Absent while unknown.", "topic", "partition")
	logSizeDesc    = describe("log_size_bytes", "Bytes of batches in the newest generation.", "topic", "partition")
)

// partition is what the metrics say about one partition.
type partition struct {
	topic   string
	number  int32
	state   checkpoint.State
	problem string // Why its lag is unknown, or empty.
	reading
}

// reading is of one partition, or of several taken together.
type reading struct {
	unknown         int   // How many have unknown lag. Unless this is 0, lag and headroom mean nothing.
	lag, headroom   int64 // In offsets.
	behind, silence time.Duration
	bytes           int64
}

// plus adds up amounts, and takes the worse of the rest.
func (r reading) plus(other reading) reading {
	return reading{
		unknown: r.unknown + other.unknown, lag: r.lag + other.lag, headroom: min(r.headroom, other.headroom),
		behind: max(r.behind, other.behind), silence: max(r.silence, other.silence), bytes: r.bytes + other.bytes,
	}
}

// judge reads a partition's durable state. What has never happened counts from when the process started.
func judge(progress follower.Progress, started, now time.Time) partition {
	log, status := progress.Log, progress.Log.Status
	since := func(t time.Time) time.Duration { return max(now.Sub(cmp.Or(t, started)), time.Millisecond) }
	p := partition{
		topic: progress.Topic, number: progress.Partition, state: status.State,
		reading: reading{behind: since(status.CaughtUpAt), silence: since(status.ContactedAt), bytes: log.Bytes},
	}
	// The saved state trails the fetcher's, and there is none before the log exists.
	if progress.Error != "" && p.state != checkpoint.Paused && p.state != checkpoint.Failed {
		p.state = checkpoint.Retrying
	} else if !slices.Contains(states, p.state) {
		p.state = checkpoint.Checking
	}
	lag, known := log.Lag(now.Add(-maxSilence))
	switch cause := cmp.Or(progress.Error, status.Error); {
	case cause != "":
		p.unknown, p.problem = 1, fmt.Sprintf("is %s: %s", p.state, cause)
	case p.state != checkpoint.Fetching:
		p.unknown, p.problem = 1, "is "+string(p.state)
	case !known:
		p.unknown, p.problem = 1, fmt.Sprintf("has not heard from its leader for %s", p.silence.Round(time.Second))
	default:
		p.lag, p.headroom = lag, log.LogEnd-max(0, status.SourceLogStart)
		if lag == 0 {
			p.behind = 0
		}
	}
	return p
}

// checkFollowing fails unless there are partitions to follow and the lag of each is known.
func checkFollowing(partitions []partition, mayBeIdle bool) error {
	var first string
	var followed, troubled int
	for _, p := range partitions {
		if p.state == checkpoint.Deleted {
			continue
		}
		if followed, troubled = followed+1, troubled+p.unknown; first == "" && p.problem != "" {
			first = fmt.Sprintf("%s-%d %s", p.topic, p.number, p.problem)
		}
	}
	switch {
	case followed == 0 && !mayBeIdle:
		return errors.New("no partition is selected")
	case troubled > 0:
		return fmt.Errorf("%d of %d partitions have unknown lag; %s", troubled, followed, first)
	}
	return nil
}

// series is a pair of label values. To Prometheus an empty label is no label.
type series struct{ topic, partition string }

// labelValue keeps a broker's bytes from making the whole scrape invalid.
func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// group keeps as much detail as maxSeries allows: partitions, or else topics, or else one total.
// No partition is ever left out, so an alert on the worst of them still fires.
func group(partitions []partition) (groups map[series]reading) {
	for _, seriesOf := range []func(partition) series{
		func(p partition) series { return series{labelValue(p.topic), strconv.Itoa(int(p.number))} },
		func(p partition) series { return series{topic: labelValue(p.topic)} },
		func(partition) series { return series{} },
	} {
		groups = map[series]reading{}
		for _, p := range partitions {
			if p.state == checkpoint.Deleted {
				continue // It will never catch up, and need not.
			}
			key := seriesOf(p)
			if others, found := groups[key]; found {
				p.reading = p.plus(others)
			}
			groups[key] = p.reading
		}
		if len(groups) <= maxSeries {
			break
		}
	}
	return groups
}

func collectPartitions(out chan<- prometheus.Metric, partitions []partition) {
	inState := map[checkpoint.State]int{}
	for _, p := range partitions {
		inState[p.state]++
	}
	for _, state := range states {
		out <- gauge(partitionsDesc, float64(inState[state]), string(state))
	}
	for s, r := range group(partitions) {
		out <- gauge(unknownLagDesc, float64(r.unknown), s.topic, s.partition)
		out <- gauge(lagSecondsDesc, r.behind.Seconds(), s.topic, s.partition)
		out <- gauge(contactDesc, r.silence.Seconds(), s.topic, s.partition)
		out <- gauge(logSizeDesc, float64(r.bytes), s.topic, s.partition)
		if r.unknown == 0 {
			out <- gauge(lagRecordsDesc, float64(r.lag), s.topic, s.partition)
			out <- gauge(headroomDesc, float64(r.headroom), s.topic, s.partition)
		}
	}
}
