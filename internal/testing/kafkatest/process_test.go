//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestServerDiesWithItsParent(t *testing.T) {
	const logVariable = "KAFKATEST_DOOMED_LOG"
	if log := os.Getenv(logVariable); log != "" {
		server := exec.Command("sleep", "60")
		server.ExtraFiles = []*os.File{os.NewFile(3, "lifeline")}
		if _, err := spawn(server, log); err != nil {
			t.Fatal(err)
		}
		t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}

	// The pipe stays open for as long as the server lives.
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), logVariable+"="+filepath.Join(t.TempDir(), "log"))
	parent.ExtraFiles = []*os.File{w}
	if out, err := parent.CombinedOutput(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the parent ended with %v: %s", err, out)
	}
	w.Close()
	if err := r.SetReadDeadline(time.Now().Add(20 * time.Second)); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server outlived its parent")
	}
}

func TestEarlyExitShowsTheLog(t *testing.T) {
	p, err := spawn(exec.Command("sh", "-c", "echo bad config"), filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	err = p.awaitReady(t.Context(), func(context.Context) error { return errors.New("not yet") })
	if err == nil || !strings.Contains(err.Error(), "exited") || !strings.Contains(err.Error(), "bad config") {
		t.Fatalf("got %v", err)
	}
}

func TestReservedPortIsFreeForTCPOnly(t *testing.T) {
	p, err := reservePort()
	if err != nil {
		t.Fatal(err)
	}
	defer p.release()
	if rival, err := net.ListenPacket("udp", p.addr()); err == nil {
		rival.Close()
		t.Error("the port could be claimed twice")
	}
	listener, err := net.Listen("tcp", p.addr())
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
}
