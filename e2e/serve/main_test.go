//go:build kafka

package serve

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"replicate.example/replicate/internal/testing/clitest"
)

const anyPort = "127.0.0.1:0"

func TestMain(m *testing.M) { os.Exit(clitest.Main(m)) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func equal(tb testing.TB, what, got, want string) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s:\n got: %.2000q\nwant: %.2000q", what, got, want)
	}
}

// tempFile returns the path of a new file.
func tempFile[T string | []byte](tb testing.TB, content T) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "file")
	must(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

var servingLine = regexp.MustCompile(`msg=serving address=(\S+)`)

// startServer runs serve or mirror --serve, and waits until the process listens.
func startServer(tb testing.TB, args ...string) (address string, process *clitest.Process) {
	tb.Helper()
	process = clitest.Start(tb, args...)
	clitest.Await(tb, "the server listens", func() bool { return servingLine.MatchString(process.Log()) })
	return servingLine.FindStringSubmatch(process.Log())[1], process
}

// serveStore runs serve on a free port.
func serveStore(tb testing.TB, dir string, flags ...string) (address string, process *clitest.Process) {
	tb.Helper()
	return startServer(tb, append([]string{"serve", "-d", dir, "--listen", anyPort}, flags...)...)
}

// mirrorOnce copies a topic into a new store.
func mirrorOnce(tb testing.TB, address, topic string) (dir string) {
	tb.Helper()
	dir = filepath.Join(tb.TempDir(), "store")
	clitest.Run(tb, 0, "mirror", "--once", "-d", dir, "-b", address, "-t", topic)
	return dir
}

// rawBatches returns the stored bytes of a partition of orders.
func rawBatches(tb testing.TB, dir string, partition int32) string {
	tb.Helper()
	return clitest.Run(tb, 0, "dump", "-d", dir, "--raw", "-t", "orders", "-p", fmt.Sprint(partition)).Stdout
}

// savedGroups runs the command groups, and returns each row as GROUP:TOPIC-PARTITION=OFFSET, with spaces between.
func savedGroups(tb testing.TB, dir string, flags ...string) string {
	tb.Helper()
	type groupRow struct {
		Group, Topic      string
		Partition, Offset int64
	}

	var rows []string
	for _, row := range clitest.JSON[groupRow](tb, append([]string{"groups", "-d", dir}, flags...)...) {
		rows = append(rows, fmt.Sprintf("%s:%s-%d=%d", row.Group, row.Topic, row.Partition, row.Offset))
	}
	return strings.Join(rows, " ")
}
