// Package clitest builds the replicate binary and runs it, for tests that use it as people do.
package clitest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var binary string

// Main is a package's TestMain. It builds the binary, unless TEST_REPLICATE_BINARY names one.
func Main(m *testing.M) int {
	if binary = os.Getenv("TEST_REPLICATE_BINARY"); binary != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "replicate-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	if binary, err = Build(dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

// Build compiles the binary into a directory, and returns its path. With nothing added to the environment,
// it shares its compiled packages with the tests.
func Build(dir string, environment ...string) (string, error) {
	path := filepath.Join(dir, "replicate")
	build := exec.Command("go", "build", "-o", path, "replicate.example/replicate/cmd/replicate")
	build.Env = append(os.Environ(), environment...)
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building replicate: %w\n%s", err, out)
	}
	return path, nil
}

// Binary returns the binary's path.
func Binary() string { return binary }

// Result is how a command ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Process is a command that runs in the background. It is killed when the test ends.
type Process struct {
	*exec.Cmd
	tb             testing.TB
	stdout, stderr lockedBuffer
	done           chan struct{}
}

type lockedBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Start starts replicate with the arguments.
func Start(tb testing.TB, args ...string) *Process {
	tb.Helper()
	return StartWith(tb, nil, args...)
}

// StartWith also sets variables, each given as NAME=value.
func StartWith(tb testing.TB, variables []string, args ...string) *Process {
	tb.Helper()
	p := &Process{Cmd: exec.Command(binary, args...), tb: tb, done: make(chan struct{})}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.Env = append(append(os.Environ(), variables...), "AWS_EC2_METADATA_DISABLED=true")
	if err := p.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.Cmd.Wait() // The exit code says it all.
	}()
	tb.Cleanup(func() {
		if p.Running() {
			if result := p.Signal(syscall.SIGKILL); tb.Failed() {
				tb.Logf("replicate %s:\n%s", strings.Join(args, " "), result.Stderr)
			}
		}
	})
	return p
}

// Log returns what the process has written to standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	<-p.done
	return Result{p.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// Signal sends a signal that ends the process, and waits for that.
func (p *Process) Signal(signal syscall.Signal) Result {
	if err := p.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.tb.Error(err)
	}
	return p.Wait()
}

// Run runs replicate, and fails the test unless it exits with the code.
func Run(tb testing.TB, code int, args ...string) Result {
	tb.Helper()
	result := Start(tb, args...).Wait()
	if result.Code != code {
		tb.Fatalf("replicate %s exited with %d, want %d\n%.2000s\n%s", strings.Join(args, " "), result.Code, code, result.Stdout, result.Stderr)
	}
	return result
}

// JSON runs a command with --json, which must succeed, and decodes its lines.
func JSON[T any](tb testing.TB, args ...string) []T {
	tb.Helper()
	return Lines[T](tb, Run(tb, 0, append(args[:len(args):len(args)], "--json")...).Stdout)
}

// Lines decodes one JSON object a line.
func Lines[T any](tb testing.TB, text string) (values []T) {
	tb.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			tb.Fatalf("%v in %q", err, line)
		}
		values = append(values, value)
	}
	return values
}

// Await fails the test unless the condition comes to hold within two minutes.
func Await(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
