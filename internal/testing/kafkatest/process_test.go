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

// The test runs itself a second time as the parent, which spawns a server and then kills itself.
func TestServerDiesWithItsParent(t *testing.T) {
	const logVariable = "KAFKATEST_SERVER_LOG"
	if log := os.Getenv(logVariable); log != "" {
		server := exec.Command("sleep", "60")
		server.ExtraFiles = []*os.File{os.NewFile(3, "pipe")}
		if _, err := spawn(server, log); err != nil {
			t.Fatal(err)
		}
		t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}

	// The pipe stays open for as long as the server lives.
	readEnd, writeEnd, err := os.Pipe()
	require(t, err)
	defer readEnd.Close()
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), logVariable+"="+filepath.Join(t.TempDir(), "log"))
	parent.ExtraFiles = []*os.File{writeEnd}
	if out, err := parent.CombinedOutput(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the parent ended with %v: %s", err, out)
	}

	writeEnd.Close()
	if err := readEnd.SetReadDeadline(time.Now().Add(20 * time.Second)); err != nil {
		t.Fatal(err)
	}
	if _, err := readEnd.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server outlived its parent")
	}
}

func TestEarlyExitShowsTheLog(t *testing.T) {
	server, err := spawn(exec.Command("sh", "-c", "echo bad config"), filepath.Join(t.TempDir(), "log"))
	require(t, err)
	err = server.awaitReady(t.Context(), func(context.Context) error { return errors.New("not yet") })
	if err == nil || !strings.Contains(err.Error(), "exited") || !strings.Contains(err.Error(), "bad config") {
		t.Fatalf("got %v", err)
	}
}

func TestReservedPortIsFreeForTCPOnly(t *testing.T) {
	port, err := reservePort()
	require(t, err)
	defer port.release()
	if rival, err := net.ListenPacket("udp", port.addr()); err == nil {
		rival.Close()
		t.Error("the port could be reserved twice")
	}
	listener, err := net.Listen("tcp", port.addr())
	require(t, err)
	listener.Close()
}
