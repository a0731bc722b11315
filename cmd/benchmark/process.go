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

// usage is what a process has cost.
type usage struct {
	took, cpu time.Duration
	written   int64 // Bytes bound for the disk, as the kernel counts them.
	peak      int64 // Resident bytes.
}

type process struct {
	cmd     *exec.Cmd
	stderr  bytes.Buffer
	started time.Time
	exited  chan struct{}
	usage   usage // Set once exited is closed, as is err.
	err     error
}

// start runs a program with its output going to stdout, or to /dev/null if that is nil.
func start(ctx context.Context, stdout io.Writer, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.CommandContext(ctx, program, args...), started: time.Now(), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = stdout, &p.stderr
	// A stray variable would make a run with default flags something else.
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "REPLICATE_") })
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go p.watch()
	return p, nil
}

func (p *process) watch() {
	defer close(p.exited)
	waited := make(chan error)
	go func() { waited <- p.cmd.Wait() }()
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			peak, _ := peakMemory(p.cmd.Process.Pid) // It fails once the process is gone.
			p.usage.peak = max(p.usage.peak, peak)
		case err := <-waited:
			p.finish(err)
			return
		}
	}
}

func (p *process) finish(err error) {
	if err != nil {
		log := p.stderr.String()
		p.err = fmt.Errorf("%s: %w\n%s", p.cmd, err, log[max(0, len(log)-1000):])
		return
	}
	state := p.cmd.ProcessState
	used := state.SysUsage().(*syscall.Rusage)
	p.usage.took, p.usage.cpu, p.usage.written = time.Since(p.started), state.UserTime()+state.SystemTime(), used.Oublock*512
	// A child inherits its parent's peak across exec, so this figure is its own only if it is above ours.
	if ours, err := peakMemory(os.Getpid()); err == nil && used.Maxrss<<10 > ours {
		p.usage.peak = used.Maxrss << 10
	}
}

func (p *process) wait() (usage, error) {
	<-p.exited
	return p.usage, p.err
}

func (p *process) stop() (usage, error) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // If it has ended already, wait says how.
	return p.wait()
}

// soFar returns the time, CPU and writes of a process that still runs.
func (p *process) soFar() (usage, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid))
	if err != nil {
		return usage{}, err
	}
	const userTime, systemTime, tick = 11, 12, 10 * time.Millisecond
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	user, userErr := strconv.Atoi(fields[userTime])
	system, systemErr := strconv.Atoi(fields[systemTime])
	written, err := procNumber(p.cmd.Process.Pid, "io", "write_bytes:")
	return usage{took: time.Since(p.started), cpu: time.Duration(user+system) * tick, written: written}, errors.Join(userErr, systemErr, err)
}

func execute(ctx context.Context, stdout io.Writer, program string, args ...string) (usage, error) {
	p, err := start(ctx, stdout, program, args...)
	if err != nil {
		return usage{}, err
	}
	return p.wait()
}

func peakMemory(pid int) (int64, error) {
	kib, err := procNumber(pid, "status", "VmHWM:")
	return kib << 10, err
}

func procNumber(pid int, file, key string) (n int64, err error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(data), "\n"+key)
	_, err = fmt.Sscan(rest, &n)
	return n, err
}
