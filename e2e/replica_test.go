//go:build kafka

package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"replicate.example/replicate/internal/testing/clitest"
)

// replica is a store, and the commands that a user would run on it.
type replica struct {
	t      *testing.T
	topic  *topic
	dir    string
	source []string // The flags that reach the cluster.
}

func newReplica(s *topic) *replica {
	return &replica{
		t:      s.t,
		topic:  s,
		dir:    filepath.Join(s.t.TempDir(), "store"),
		source: []string{"-b", s.cluster.Bootstrap()},
	}
}

// of returns the same store, for commands about another topic.
func (r replica) of(s *topic) *replica {
	r.topic = s
	return &r
}

// at returns a copy of the store that lies in another directory.
func (r replica) at(dir string) *replica {
	r.dir = dir
	return &r
}

// command returns the arguments of a command on this store and topic.
func (r *replica) command(name string, flags ...string) []string {
	return append([]string{name, "-d", r.dir, "-t", r.topic.name}, flags...)
}

// run runs a command, and requires its exit code.
func (r *replica) run(code int, name string, flags ...string) clitest.Result {
	r.t.Helper()
	return clitest.Run(r.t, code, r.command(name, flags...)...)
}

// once runs mirror --once, and requires its exit code.
func (r *replica) once(code int, flags ...string) clitest.Result {
	r.t.Helper()
	return r.run(code, "mirror", slices.Concat(r.source, []string{"--once", "--timeout", "2m"}, flags)...)
}

// follow starts a mirror, and waits until its store can be read.
func (r *replica) follow(flags ...string) *clitest.Process {
	r.t.Helper()
	mirror := clitest.Start(r.t, r.command("mirror", slices.Concat(r.source, flags)...)...)
	r.awaitLogged(mirror, "store opened")
	r.awaitFirstLog()
	return mirror
}

func (r *replica) awaitLogged(mirror *clitest.Process, phrase string) {
	r.t.Helper()
	clitest.Await(r.t, fmt.Sprintf("the mirror logs %q", phrase), func() bool {
		return strings.Contains(mirror.Log(), phrase)
	})
}

func (r *replica) awaitFirstLog() {
	r.t.Helper()
	clitest.Await(r.t, "the store has the topic", func() bool {
		return clitest.Start(r.t, r.command("offsets")...).Wait().Code == exitOK
	})
}

// stop ends a mirror as a service manager would, and requires a clean exit.
func (r *replica) stop(mirror *clitest.Process) {
	r.t.Helper()
	if result := mirror.Signal(syscall.SIGTERM); result.Code != 0 {
		r.t.Fatalf("the mirror exited with %d:\n%s", result.Code, result.Stderr)
	}
}

// kill ends a mirror at once, and requires that it was still running.
func (r *replica) kill(mirror *clitest.Process) {
	r.t.Helper()
	if result := mirror.Signal(syscall.SIGKILL); result.Code != -1 {
		r.t.Fatalf("the mirror had already exited with %d:\n%s", result.Code, result.Stderr)
	}
}

// position is a line of the offsets command.
type position struct {
	Partition  int32  `json:"partition"`
	Generation int32  `json:"generation"`
	Start      int64  `json:"log_start_offset"`
	End        int64  `json:"log_end_offset"`
	Stable     int64  `json:"last_stable_offset"`
	Epoch      *int32 `json:"leader_epoch"`
	Lag        *int64 `json:"lag"`
	State      string `json:"state"`
	Error      string `json:"error"`
}

func (r *replica) positions() []position {
	r.t.Helper()
	return clitest.JSON[position](r.t, r.command("offsets")...)
}

// position returns the line for a partition's newest generation, or the zero value if it has none.
func (r *replica) position(partition int32) (newest position) {
	r.t.Helper()
	for _, p := range r.positions() {
		if p.Partition == partition && p.Generation > newest.Generation {
			newest = p
		}
	}
	return newest
}

func (r *replica) await(what string, partition int32, condition func(position) bool) {
	r.t.Helper()
	clitest.Await(r.t, what, func() bool { return condition(r.position(partition)) })
}

func (r *replica) awaitCaughtUp(partition int32) {
	r.t.Helper()
	end := r.topic.highWatermark(partition)
	r.await(fmt.Sprintf("partition %d is fetching at %d", partition, end), partition, func(p position) bool {
		return p.End == end && p.State == "fetching"
	})
}

// event is a line of the events command, without the fields that a test cannot foresee.
type event struct {
	Kind   string `json:"kind"`
	Reason string `json:"reason"`
	Start  int64  `json:"start_offset"`
	End    int64  `json:"end_offset"`
}

func (r *replica) events() []event {
	r.t.Helper()
	return clitest.JSON[event](r.t, r.command("events")...)
}

func (r *replica) requireEvents(want ...event) {
	r.t.Helper()
	requireEqual(r.t, "events", r.events(), want)
}

// requireValues requires the values that dump prints, and returns dump's standard error.
func (r *replica) requireValues(want []string, dumpFlags ...string) (stderr string) {
	r.t.Helper()
	result := r.run(exitOK, "dump", dumpFlags...)
	requireEqual(r.t, fmt.Sprint("dump ", dumpFlags), strings.Fields(result.Stdout), want)
	return result.Stderr
}

// requireSetAside requires one event, the given truncation, and the values that it removed.
func (r *replica) requireSetAside(truncation event, values []string) {
	r.t.Helper()
	r.requireEvents(truncation)
	eventID := clitest.JSON[struct{ ID string }](r.t, r.command("events")...)[0].ID
	r.requireValues(values, "--set-aside", eventID)
}

// requireLossReportedOnce requires exit 3 of the next bounded run, and 0 of the one after.
func (r *replica) requireLossReportedOnce(flags ...string) {
	r.t.Helper()
	requireMentions(r.t, r.once(exitLoss, flags...).Stderr, "replicate events")
	r.once(exitOK)
}

// requireRaw requires the bytes of a partition's batches.
func (r *replica) requireRaw(partition int32, want []byte) {
	r.t.Helper()
	got := []byte(r.run(exitOK, "dump", "--raw", "-p", fmt.Sprint(partition)).Stdout)
	if len(want) == 0 || !bytes.Equal(got, want) {
		r.t.Fatalf("partition %d: the store has %d bytes and the broker %d; they must be equal, and not empty",
			partition, len(got), len(want))
	}
}

// requireExact requires that so many partitions, from partition 0 on, equal a broker's own files byte for byte.
func (r *replica) requireExact(broker, partitions int32) {
	r.t.Helper()
	for partition := range partitions {
		r.requireRaw(partition, r.topic.segments(broker, partition))
	}
}

// finding is a line of the verify command.
type finding struct {
	Result string `json:"result"`
	Start  int64  `json:"start_offset"`
	End    int64  `json:"end_offset"`
}

func (r *replica) verify(code int, mode string) []finding {
	r.t.Helper()
	return clitest.Lines[finding](r.t, r.run(code, "verify", append([]string{mode, "--json"}, r.source...)...).Stdout)
}

// requireVerified requires that verify --source finds every log in order.
func (r *replica) requireVerified() {
	r.t.Helper()
	findings := r.verify(exitOK, "--source")
	if len(findings) == 0 || slices.ContainsFunc(findings, func(f finding) bool { return f.Result != "ok" }) {
		r.t.Fatalf("verify --source found %+v", findings)
	}
}
