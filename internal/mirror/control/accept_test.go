package control

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
)

// exhaustedListener fails its first calls to Accept, as a listener does in a process that is out of file descriptors.
type exhaustedListener struct {
	net.Listener
	failuresLeft int
}

func (l *exhaustedListener) Accept() (net.Conn, error) {
	if l.failuresLeft > 0 {
		l.failuresLeft--
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestAFailedAcceptDoesNotEndTheServer(t *testing.T) {
	store := openStore(t, t.TempDir())
	unwanted := createLog(t, store, "unwanted", checkpoint.Stopped)
	listener, err := openSocket(store.Dir())
	must(t, err)
	var logged bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&logged, nil))
	server := serve(&exhaustedListener{Listener: listener, failuresLeft: 3}, store, logger, noAdvice)

	// A server that has stopped accepting would leave the request unanswered for ever.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = pruneWhole(ctx, store.Dir(), unwanted)
	server.Close()

	must(t, err)
	wantTopics(t, store, "")
	if strings.Count(logged.String(), "WARN") != 1 || !strings.Contains(logged.String(), syscall.EMFILE.Error()) {
		t.Errorf("want one warning with the cause, in:\n%s", &logged)
	}
}
