package clitest

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Program is the path of a replicate binary.
type Program string

// Start starts the program with the arguments.
func (p Program) Start(tb testing.TB, args ...string) *Process {
	tb.Helper()
	return p.StartWith(tb, nil, args...)
}

// StartWith is like [Program.Start], and also sets environment variables, each given as NAME=value.
func (p Program) StartWith(tb testing.TB, variables []string, args ...string) *Process {
	tb.Helper()
	process := &Process{Cmd: exec.Command(string(p), args...), tb: tb, exited: make(chan struct{})}
	process.Stdout = &process.stdout
	process.Stderr = &process.stderr
	// Without the last variable, the AWS SDK would ask the machine's metadata address for credentials.
	process.Env = slices.Concat(os.Environ(), variables, []string{"AWS_EC2_METADATA_DISABLED=true"})
	if err := process.Start(); err != nil {
		tb.Fatal(err)
	}

	go func() {
		defer close(process.exited)
		_ = process.Cmd.Wait() // Process.Wait reports the exit code, which is all that the error holds.
	}()
	tb.Cleanup(func() {
		if !process.Running() {
			return
		}
		result := process.Signal(syscall.SIGKILL)
		if tb.Failed() {
			tb.Logf("replicate %s:\n%s", strings.Join(args, " "), result.Stderr)
		}
	})
	return process
}

// Run runs the program, and fails the test unless the program exits with wantCode.
func (p Program) Run(tb testing.TB, wantCode int, args ...string) Result {
	tb.Helper()
	result := p.Start(tb, args...).Wait()
	if result.Code != wantCode {
		tb.Fatalf("%s %s exited with %d, want %d\n%.2000s\n%s",
			p, strings.Join(args, " "), result.Code, wantCode, result.Stdout, result.Stderr)
	}
	return result
}

// JSONFrom runs a program with --json, requires success, and decodes the lines of output.
func JSONFrom[T any](tb testing.TB, program Program, args ...string) []T {
	tb.Helper()
	result := program.Run(tb, 0, slices.Concat(args, []string{"--json"})...)
	return Lines[T](tb, result.Stdout)
}

// Lines decodes text that has one JSON object on each line.
func Lines[T any](tb testing.TB, text string) []T {
	tb.Helper()
	var values []T
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			tb.Fatalf("%v in %q", err, line)
		}
		values = append(values, value)
	}
	return values
}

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
	exited         chan struct{} // Closed once the process has ended and all its output is in the buffers.
}

// Log returns what the process has written to standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	<-p.exited
	return Result{Code: p.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.stderr.String()}
}

// Signal sends a signal that ends the process, and waits for the process to end.
func (p *Process) Signal(signal syscall.Signal) Result {
	if err := p.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.tb.Error(err)
	}
	return p.Wait()
}

// lockedBuffer lets a test read a process's output while the process is still writing.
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
