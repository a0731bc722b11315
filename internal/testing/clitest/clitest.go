// Package clitest builds the replicate binary and runs it, for tests that use it as people do.
//
// A test package calls [Main] from its TestMain. Its tests then call [Run] or [JSON] for a command that ends
// by itself, and [Start] for one that runs in the background. Those run the binary of this checkout. To run
// another binary, such as [FirstRelease], call the methods of the same names on a [Program].
package clitest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const mainPackage = "replicate.example/replicate/cmd/replicate"

// underTest is the binary that Main built or was given.
var underTest Program

// Main is a package's TestMain. It builds the binary, unless TEST_REPLICATE_BINARY names one.
func Main(m *testing.M) int {
	if path := os.Getenv("TEST_REPLICATE_BINARY"); path != "" {
		underTest = Program(path)
		return m.Run()
	}

	dir, err := os.MkdirTemp("", "replicate-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)

	path, err := Build(dir)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	underTest = Program(path)
	return m.Run()
}

// Build compiles this checkout's binary into a directory, and returns the binary's path. With nothing added to
// the environment, the build shares its compiled packages with the tests.
func Build(dir string, environment ...string) (string, error) {
	path := filepath.Join(dir, "replicate")
	build := exec.Command("go", "build", "-o", path, mainPackage)
	build.Env = append(os.Environ(), environment...)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building replicate: %w\n%s", err, output)
	}
	return path, nil
}

// Binary returns the path of the binary under test.
func Binary() string { return string(underTest) }

// Current returns the binary under test, for code that treats it and another [Program] alike.
func Current() Program { return underTest }

// Start starts the binary under test with the arguments.
func Start(tb testing.TB, args ...string) *Process {
	tb.Helper()
	return underTest.Start(tb, args...)
}

// StartWith is like [Start], and also sets environment variables, each given as NAME=value.
func StartWith(tb testing.TB, variables []string, args ...string) *Process {
	tb.Helper()
	return underTest.StartWith(tb, variables, args...)
}

// Run runs the binary under test, and fails the test unless the binary exits with wantCode.
func Run(tb testing.TB, wantCode int, args ...string) Result {
	tb.Helper()
	return underTest.Run(tb, wantCode, args...)
}

// JSON runs the binary under test with --json, requires success, and decodes the lines of output.
func JSON[T any](tb testing.TB, args ...string) []T {
	tb.Helper()
	return JSONFrom[T](tb, underTest, args...)
}

// Await fails the test unless the condition comes to hold within two minutes. It has to poll, because the
// conditions are about other processes.
func Await(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	const timeout, pollInterval = 2 * time.Minute, 50 * time.Millisecond

	deadline := time.Now().Add(timeout)
	for !condition() {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pollInterval)
	}
}
