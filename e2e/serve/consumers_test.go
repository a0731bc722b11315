//go:build kafka

package serve

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const clientTimeout = 2 * time.Minute

// runClient runs a client's process to its end, and kills the process if that takes too long.
func runClient(tb testing.TB, command *exec.Cmd) (stdout, stderr string, err error) {
	tb.Helper()
	var stdoutBuffer, stderrBuffer bytes.Buffer
	command.Stdout = &stdoutBuffer
	command.Stderr = &stderrBuffer
	must(tb, command.Start())

	killer := time.AfterFunc(clientTimeout, func() { _ = command.Process.Kill() })
	defer killer.Stop()
	err = command.Wait()
	return stdoutBuffer.String(), stderrBuffer.String(), err
}

// clientOutput runs a client that must succeed, and returns its lines ordered by partition.
func clientOutput(tb testing.TB, command *exec.Cmd) string {
	tb.Helper()
	stdout, stderr, err := runClient(tb, command)
	if err != nil {
		tb.Fatalf("%s: %v\n%.1000s\n%.4000s", filepath.Base(command.Path), err, stdout, stderr)
	}
	return sortByPartition(stdout)
}

var partitionField = regexp.MustCompile(`Partition:\d+`)

// sortByPartition puts lines in an order that does not depend on which partition a consumer read first. The lines of
// one partition keep their order.
func sortByPartition(text string) string {
	lines := slices.SortedStableFunc(strings.Lines(text), func(a, b string) int {
		return strings.Compare(partitionField.FindString(a), partitionField.FindString(b))
	})
	return strings.Join(lines, "")
}

// kcatFormat prints the partition, the offset, the timestamp, the key and the value with their lengths, and the headers.
const kcatFormat = "Partition:%p %o %T %K:%k %S:%s %h\n"

// kcat reads to the end of each partition. A -f among the arguments overrides kcatFormat.
func kcat(tb testing.TB, address string, args ...string) string {
	tb.Helper()
	defaults := []string{"-b", address, "-eq", "-f", kcatFormat, "-X", "fetch.wait.max.ms=20"}
	return clientOutput(tb, exec.Command("kcat", append(defaults, args...)...))
}

func newClient(tb testing.TB, address string, options ...kgo.Opt) *kgo.Client {
	tb.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.DisableClientMetrics())...)
	must(tb, err)
	tb.Cleanup(client.Close)
	return client
}

// poll waits for at least so many records.
func poll(tb testing.TB, client *kgo.Client, count int) []*kgo.Record {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), clientTimeout)
	defer cancel()

	var records []*kgo.Record
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		must(tb, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}
