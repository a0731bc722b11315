//go:build unix

package kafkatest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

const (
	// waitLimit bounds each wait. It is long because CI machines are overloaded.
	waitLimit    = 2 * time.Minute
	pollInterval = 50 * time.Millisecond
)

// A process is one run of a server. A nil process stands for a server that was never started, and may be asked
// whether it is running, or be told to end.
type process struct {
	cmd          *exec.Cmd
	logPath      string
	logStartByte int // Where this run's output starts in the log file, which earlier runs share.
	exited       chan struct{}
}

// spawn starts a server with its output appended to logPath. The server does not outlive this process.
func spawn(cmd *exec.Cmd, logPath string) (*process, error) {
	logFile, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = logFile.Close() }()
	logInfo, err := logFile.Stat()
	if err != nil {
		return nil, err
	}

	cmd.Stdout = logFile
	cmd.Stderr = logFile
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	watchdog, err := startWatchdog(cmd.Process.Pid)
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}

	p := &process{cmd: cmd, logPath: logPath, logStartByte: int(logInfo.Size()), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Servers end by a signal, so the exit status says nothing.
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
		close(p.exited)
	}()
	return p, nil
}

// startWatchdog starts a shell that kills a server once this process has died. The shell waits on a pipe from this
// process, and the kernel closes that pipe however this process dies.
func startWatchdog(serverPID int) (*exec.Cmd, error) {
	watchdog := exec.Command("sh", "-c", `read -r line; kill -9 "$0"`, strconv.Itoa(serverPID))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // In its own process group, it outlives a Ctrl-C.

	// The command keeps this end of the pipe open until its Wait returns.
	if _, err := watchdog.StdinPipe(); err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	return watchdog, nil
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// end sends a signal, and waits for the process to exit.
func (p *process) end(signal syscall.Signal) error {
	if !p.running() {
		return nil
	}
	// SIGCONT lets a paused process act on the first signal.
	for _, next := range []syscall.Signal{signal, syscall.SIGCONT} {
		if err := p.cmd.Process.Signal(next); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}

	select {
	case <-p.exited:
		return nil
	case <-time.After(waitLimit):
		return fmt.Errorf("still running %v after signal %q: see %s", waitLimit, signal, p.logPath)
	}
}

// suspend stops the process, and returns once every thread has stopped, which is when wait4 reports the stop.
func (p *process) suspend() error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
		if !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// log returns what this run has logged so far.
func (p *process) log() []byte {
	allRuns, err := os.ReadFile(p.logPath)
	if err != nil || len(allRuns) < p.logStartByte {
		return nil
	}
	return allRuns[p.logStartByte:]
}

func (p *process) lastLogLines() []byte {
	const count = 40
	lines := bytes.SplitAfter(p.log(), []byte("\n"))
	return bytes.Join(lines[max(0, len(lines)-count):], nil)
}

// awaitReady waits until checkReady succeeds, and gives up at once if the process exits.
func (p *process) awaitReady(ctx context.Context, checkReady func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := poll(ctx, func(ctx context.Context) error {
		if !p.running() {
			cancel()
			return errors.New("the process exited")
		}
		return checkReady(ctx)
	})
	if err != nil {
		return fmt.Errorf("%w; %s ends with:\n%s", err, p.logPath, p.lastLogLines())
	}
	return nil
}

// poll repeats check until that succeeds. If the context ends or waitLimit passes, it returns the last failure.
// Polling is the only way here, because the events happen in other processes.
func poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}
