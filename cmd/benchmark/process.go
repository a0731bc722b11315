//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// kernelBlockBytes is the unit in which stat and getrusage count blocks.
	kernelBlockBytes = 512
	kibibyte         = 1 << 10
)

// usage is what a process has cost.
type usage struct {
	elapsed, cpu    time.Duration
	writtenBytes    int64 // Bytes bound for the disk, as the kernel counts them.
	peakMemoryBytes int64 // The largest resident set.
}

// A process is a running program whose usage is being measured.
type process struct {
	cmd     *exec.Cmd
	stderr  bytes.Buffer
	started time.Time
	exited  chan struct{}

	// These may be read once exited is closed.
	usage usage
	err   error
}

// execute runs a program to its end. The output goes to stdout, or to /dev/null if stdout is nil.
func execute(ctx context.Context, stdout io.Writer, program string, args ...string) (usage, error) {
	p, err := startProcess(ctx, stdout, program, args...)
	if err != nil {
		return usage{}, err
	}
	return p.wait()
}

// startProcess is like execute, but does not wait.
func startProcess(ctx context.Context, stdout io.Writer, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.CommandContext(ctx, program, args...), started: time.Now(), exited: make(chan struct{})}
	p.cmd.Stdout = stdout
	p.cmd.Stderr = &p.stderr
	// A variable that sets one of replicate's flags would make a run with default flags something else.
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "REPLICATE_")
	})
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go p.watch()
	return p, nil
}

// watch samples the process's peak memory until the process ends. recordExit says why the samples are needed.
func (p *process) watch() {
	const sampleInterval = 20 * time.Millisecond
	defer close(p.exited)
	waitErr := make(chan error)
	go func() { waitErr <- p.cmd.Wait() }()

	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			peak, _ := readPeakMemoryBytes(p.cmd.Process.Pid) // The read fails once the process is gone.
			p.usage.peakMemoryBytes = max(p.usage.peakMemoryBytes, peak)
		case err := <-waitErr:
			p.recordExit(err)
			return
		}
	}
}

func (p *process) recordExit(waitErr error) {
	if waitErr != nil {
		const shownBytes = 1000
		log := p.stderr.String()
		p.err = fmt.Errorf("%s: %w\n%s", p.cmd, waitErr, log[max(0, len(log)-shownBytes):])
		return
	}

	state := p.cmd.ProcessState
	rusage := state.SysUsage().(*syscall.Rusage)
	p.usage.elapsed = time.Since(p.started)
	p.usage.cpu = state.UserTime() + state.SystemTime()
	p.usage.writtenBytes = rusage.Oublock * kernelBlockBytes

	// A child inherits its parent's peak across exec, so getrusage's figure is the child's own only if it is
	// above the benchmark's. Otherwise the samples are all there is.
	reportedPeak := rusage.Maxrss * kibibyte
	ownPeak, err := readPeakMemoryBytes(os.Getpid())
	if err == nil && reportedPeak > ownPeak {
		p.usage.peakMemoryBytes = reportedPeak
	}
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) wait() (usage, error) {
	<-p.exited
	return p.usage, p.err
}

// stop asks the process to end, and waits. It may be called again.
func (p *process) stop() (usage, error) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // If the process has ended already, wait says how.
	return p.wait()
}

// usageSoFar returns the time, CPU and writes of a process that still runs.
func (p *process) usageSoFar() (usage, error) {
	cpu, err := readCPUTime(p.cmd.Process.Pid)
	if err != nil {
		return usage{}, err
	}
	writtenBytes, err := readProcNumber(p.cmd.Process.Pid, "io", "write_bytes:")
	if err != nil {
		return usage{}, err
	}
	return usage{elapsed: time.Since(p.started), cpu: cpu, writtenBytes: writtenBytes}, nil
}

func readCPUTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}

	// The fields are counted from the end of the program's name, which is in parentheses and may hold spaces.
	const userTimeField, systemTimeField = 11, 12
	const clockTick = 10 * time.Millisecond
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	userTicks, userErr := strconv.Atoi(fields[userTimeField])
	systemTicks, systemErr := strconv.Atoi(fields[systemTimeField])
	return time.Duration(userTicks+systemTicks) * clockTick, errors.Join(userErr, systemErr)
}

func readPeakMemoryBytes(pid int) (int64, error) {
	kibibytes, err := readProcNumber(pid, "status", "VmHWM:")
	return kibibytes * kibibyte, err
}

// readProcNumber returns the number that follows a key, at the start of a line other than the first, in one of a
// process's files under /proc.
func readProcNumber(pid int, file, key string) (int64, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, afterKey, _ := strings.Cut(string(data), "\n"+key)
	var number int64
	_, err = fmt.Sscan(afterKey, &number)
	return number, err
}
