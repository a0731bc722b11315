//go:build kafka

package serve

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

const anyPort = "127.0.0.1:0"

func TestMain(m *testing.M) { os.Exit(clitest.Main(m)) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func same(tb testing.TB, what, got, want string) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s:\n got: %.2000q\nwant: %.2000q", what, got, want)
	}
}

func file[T string | []byte](tb testing.TB, content T) string {
	path := filepath.Join(tb.TempDir(), "file")
	must(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

var servingAt = regexp.MustCompile(`msg=serving address=(\S+)`)

// serving starts serve or mirror --serve, and returns its address.
func serving(tb testing.TB, args ...string) (address string, p *clitest.Process) {
	tb.Helper()
	p = clitest.Start(tb, args...)
	clitest.Await(tb, "it listens", func() bool { return servingAt.MatchString(p.Log()) })
	return servingAt.FindStringSubmatch(p.Log())[1], p
}

func mirrorOnce(tb testing.TB, address string, args ...string) (dir string) {
	tb.Helper()
	dir = filepath.Join(tb.TempDir(), "store")
	clitest.Run(tb, 0, append([]string{"mirror", "--once", "-d", dir, "-b", address}, args...)...)
	return dir
}

func savedGroups(tb testing.TB, dir string, args ...string) string {
	tb.Helper()
	type row struct {
		Group, Topic      string
		Partition, Offset int64
	}
	var rows []string
	for _, r := range clitest.JSON[row](tb, append([]string{"groups", "-d", dir}, args...)...) {
		rows = append(rows, fmt.Sprintf("%s:%s-%d=%d", r.Group, r.Topic, r.Partition, r.Offset))
	}
	return strings.Join(rows, " ")
}

// finish runs a client, which must end within two minutes.
func finish(tb testing.TB, command *exec.Cmd) (stdout, stderr string, err error) {
	tb.Helper()
	var out, log bytes.Buffer
	command.Stdout, command.Stderr = &out, &log
	must(tb, command.Start())
	defer time.AfterFunc(2*time.Minute, func() { _ = command.Process.Kill() }).Stop()
	err = command.Wait()
	return out.String(), log.String(), err
}

// sorted puts lines in an order that does not depend on which partition came first.
func sorted(text string) string {
	return strings.Join(slices.SortedStableFunc(strings.Lines(text), func(a, b string) int {
		return strings.Compare(partitionField.FindString(a), partitionField.FindString(b))
	}), "")
}

var partitionField = regexp.MustCompile(`Partition:\d+`)

func output(tb testing.TB, command *exec.Cmd) string {
	tb.Helper()
	stdout, stderr, err := finish(tb, command)
	if err != nil {
		tb.Fatalf("%s: %v\n%.1000s\n%.4000s", filepath.Base(command.Path), err, stdout, stderr)
	}
	return sorted(stdout)
}

const kcatFormat = "Partition:%p %o %T %K:%k %S:%s %h\n"

// kcat reads to the end. The last -f counts.
func kcat(tb testing.TB, address string, args ...string) string {
	tb.Helper()
	return output(tb, exec.Command("kcat", append([]string{"-b", address, "-eq", "-f", kcatFormat, "-X", "fetch.wait.max.ms=20"}, args...)...))
}

func newClient(tb testing.TB, address string, options ...kgo.Opt) *kgo.Client {
	tb.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.DisableClientMetrics())...)
	must(tb, err)
	tb.Cleanup(client.Close)
	return client
}

func poll(tb testing.TB, client *kgo.Client, count int) (records []*kgo.Record) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Minute)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		must(tb, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// source is a topic on a real broker.
type source struct {
	tb      testing.TB
	address string
	topic   string
	admin   *kadm.Client
}

func newSource(tb testing.TB, cluster *kafkatest.Cluster, topic string, partitions int, config map[string]string) source {
	tb.Helper()
	must(tb, cluster.CreateTopic(tb.Context(), topic, partitions, config))
	return source{tb, cluster.Addr(1), topic, kadm.NewClient(newClient(tb, cluster.Addr(1)))}
}

func (s source) producer(options ...kgo.Opt) *kgo.Client {
	return newClient(s.tb, s.address, append([]kgo.Opt{kgo.DefaultProduceTopic(s.topic), kgo.RecordPartitioner(kgo.ManualPartitioner())}, options...)...)
}

func (s source) send(producer *kgo.Client, records ...*kgo.Record) {
	s.tb.Helper()
	must(s.tb, producer.ProduceSync(s.tb.Context(), records...).FirstErr())
}

// begin writes a value to partition 0 in a new transaction.
func (s source) begin(producer *kgo.Client, value string) {
	s.tb.Helper()
	must(s.tb, producer.BeginTransaction())
	s.send(producer, kgo.StringRecord(value))
}

// end also waits for the marker.
func (s source) end(producer *kgo.Client, how kgo.TransactionEndTry) {
	s.tb.Helper()
	highWatermark := func() int64 {
		listed, err := s.admin.ListEndOffsets(s.tb.Context(), s.topic)
		must(s.tb, errors.Join(err, listed.Error()))
		return listed[s.topic][0].Offset
	}
	before := highWatermark()
	must(s.tb, producer.EndTransaction(s.tb.Context(), how))
	clitest.Await(s.tb, "the marker is written", func() bool { return highWatermark() > before })
}

// at returns offsets for the partitions from 0 on.
func (s source) at(offsets ...int64) (all kadm.Offsets) {
	for partition, offset := range offsets {
		all.AddOffset(s.topic, int32(partition), offset, -1)
	}
	return all
}

func (s source) commit(group string, offsets ...int64) {
	s.tb.Helper()
	clitest.Await(s.tb, "the coordinator takes a commit", func() bool {
		return s.admin.CommitAllOffsets(s.tb.Context(), group, s.at(offsets...)) == nil
	})
}
