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

// patience bounds each wait. It is long because CI machines are overloaded.
const patience = 2 * time.Minute

// A process is one run of a server.
type process struct {
	cmd     *exec.Cmd
	logPath string
	logFrom int // Where this run's output starts; earlier runs share the file.
	exited  chan struct{}
}

// spawn starts cmd with its output appended to logPath.
func spawn(cmd *exec.Cmd, logPath string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	// The pipe closes however we die, and the watchdog then kills the server.
	// It has its own process group so that it outlives a Ctrl-C.
	watchdog := exec.Command("sh", "-c", `read -r line; kill -9 "$0"`, strconv.Itoa(cmd.Process.Pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err = watchdog.StdinPipe(); err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}

	p := &process{cmd: cmd, logPath: logPath, logFrom: int(info.Size()), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Servers end by signal, so the status says nothing.
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
		close(p.exited)
	}()
	return p, nil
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

// end sends sig and waits for the process to exit.
func (p *process) end(sig syscall.Signal) error {
	if !p.running() {
		return nil
	}
	// SIGCONT lets a paused process act on the first signal.
	for _, s := range []syscall.Signal{sig, syscall.SIGCONT} {
		if err := p.cmd.Process.Signal(s); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("still running %v after signal %q: see %s", patience, sig, p.logPath)
	}
}

// freeze returns once every thread has stopped, which is when wait4 reports it.
func (p *process) freeze() error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// output returns what this run has logged so far.
func (p *process) output() []byte {
	all, err := os.ReadFile(p.logPath)
	if err != nil || len(all) < p.logFrom {
		return nil
	}
	return all[p.logFrom:]
}

func (p *process) tail() []byte {
	lines := bytes.SplitAfter(p.output(), []byte("\n"))
	return bytes.Join(lines[max(0, len(lines)-40):], nil)
}

// awaitReady waits until ready succeeds, and gives up if the process exits.
func (p *process) awaitReady(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := poll(ctx, func(ctx context.Context) error {
		if !p.running() {
			cancel()
			return errors.New("the process exited")
		}
		return ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("%w; %s ends with:\n%s", err, p.logPath, p.tail())
	}
	return nil
}

// poll repeats check until it succeeds. On a timeout it returns the last failure.
func poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}
