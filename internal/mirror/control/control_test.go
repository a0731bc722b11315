package control

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

var discard = slog.New(slog.DiscardHandler)

func noAdvice(error) string { return "" }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openStore opens a store as a mirror would, until the test ends.
func openStore(t *testing.T, dir string) *logstore.Store {
	t.Helper()
	store, err := logstore.Open(dir, logstore.Options{})
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// createLog adds a log in the given state. Only a log that no mirror is fetching may be removed whole.
func createLog(t *testing.T, store *logstore.Store, topic string, state checkpoint.State) replica.Log {
	t.Helper()
	log, err := store.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: topic, Generation: 1}})
	must(t, err)
	must(t, store.SetStatus(log.ID, checkpoint.Status{State: state}))
	must(t, store.Sync())
	return log
}

func listen(t *testing.T, store *logstore.Store, advise func(error) string) *Server {
	t.Helper()
	server, err := Listen(store, discard, advise)
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

func pruneWhole(ctx context.Context, dir string, log replica.Log) error {
	return Prune(ctx, dir, logstore.Options{}, []logstore.Removal{logstore.PlanWhole(log)})
}

func wantTopics(t *testing.T, store *logstore.Store, want string) {
	t.Helper()
	var topics []string
	for _, log := range store.Logs() {
		topics = append(topics, log.Topic)
	}
	if got := strings.Join(topics, " "); got != want {
		t.Errorf("the store has logs of %q, want %q", got, want)
	}
}

func TestPruneOpensAStoreThatNoMirrorHas(t *testing.T) {
	dir := t.TempDir()
	store := openStore(t, dir)
	unwanted := createLog(t, store, "unwanted", checkpoint.Stopped)
	createLog(t, store, "kept", checkpoint.Stopped)
	must(t, store.Close())

	must(t, pruneWhole(t.Context(), dir, unwanted))
	wantTopics(t, openStore(t, dir), "kept")
}

func TestPruneDoesNotCreateAStore(t *testing.T) {
	err := Prune(t.Context(), filepath.Join(t.TempDir(), "absent"), logstore.Options{}, nil)
	if !errors.Is(err, logstore.ErrNoStore) {
		t.Errorf("got %v, want %v", err, logstore.ErrNoStore)
	}
}

func TestPruneAsksTheMirrorThatHasTheStore(t *testing.T) {
	for name, subdirectory := range map[string]string{
		"short":    "s",
		"too long": strings.Repeat("s", 2*addressLimit),
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), subdirectory)
			store := openStore(t, dir)
			unwanted := createLog(t, store, "unwanted", checkpoint.Stopped)
			createLog(t, store, "kept", checkpoint.Fetching)
			listen(t, store, noAdvice)

			must(t, pruneWhole(t.Context(), dir, unwanted))
			wantTopics(t, store, "kept")
		})
	}
}

// Systems other than Linux take this way to a socket whose path is too long.
func TestASymbolicLinkLeadsToTheSocket(t *testing.T) {
	store := openStore(t, filepath.Join(t.TempDir(), strings.Repeat("s", 2*addressLimit)))
	listen(t, store, noAdvice)

	var link string
	must(t, withAddressBySymlink(store.Dir(), func(address string) error {
		link = filepath.Dir(address)
		conn, err := net.Dial("unix", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	if _, err := os.Lstat(link); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the link is left behind: %v", err)
	}
}

func TestTheMirrorsRefusalArrivesWithItsAdvice(t *testing.T) {
	store := openStore(t, t.TempDir())
	mirrored := createLog(t, store, "orders", checkpoint.Fetching)
	listen(t, store, func(error) string { return "Stop mirroring it first." })

	err := pruneWhole(t.Context(), store.Dir(), mirrored)
	if err == nil {
		t.Fatal("a log that is being mirrored was removed")
	}
	facts, advice, _ := strings.Cut(err.Error(), "\n")
	if !strings.Contains(facts, "orders-0 is being mirrored") || advice != "Stop mirroring it first." {
		t.Errorf("got %q", err)
	}
	wantTopics(t, store, "orders")
}

func TestAProcessThatTakesNoRequestsIsNamed(t *testing.T) {
	store := openStore(t, t.TempDir())

	err := Prune(t.Context(), store.Dir(), logstore.Options{}, nil)
	if !errors.As(err, new(*UnreachableError)) || !errors.As(err, new(*logstore.LockedError)) {
		t.Errorf("got %v, want an UnreachableError that names the holder of the lock", err)
	}
}

func TestAnEndWithoutAReplyIsNoSuccess(t *testing.T) {
	for name, end := range map[string]func(mirror net.Conn, interrupt context.CancelFunc){
		"the mirror dies":     func(mirror net.Conn, _ context.CancelFunc) { _ = mirror.Close() },
		"the user interrupts": func(_ net.Conn, interrupt context.CancelFunc) { interrupt() },
	} {
		t.Run(name, func(t *testing.T) {
			store := openStore(t, t.TempDir())
			listener, err := openSocket(store.Dir())
			must(t, err)
			defer listener.Close()

			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			result := make(chan error, 1)
			go func() { result <- Prune(ctx, store.Dir(), logstore.Options{}, nil) }()

			mirror, err := listener.Accept()
			must(t, err)
			defer mirror.Close()
			must(t, json.NewDecoder(mirror).Decode(new(request)))
			end(mirror, interrupt)

			if err := <-result; !errors.Is(err, ErrNoReply) {
				t.Errorf("got %v, want %v", err, ErrNoReply)
			}
		})
	}
}

func TestAMalformedRequestGetsAnErrorAndHarmsNothing(t *testing.T) {
	store := openStore(t, t.TempDir())
	unwanted := createLog(t, store, "unwanted", checkpoint.Stopped)
	listen(t, store, noAdvice)

	conn, err := dial(t.Context(), store.Dir())
	must(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte("remove everything\n"))
	must(t, err)
	var result reply
	must(t, json.NewDecoder(conn).Decode(&result))
	if result.Error == "" {
		t.Error("the reply has no error")
	}
	wantTopics(t, store, "unwanted")

	must(t, pruneWhole(t.Context(), store.Dir(), unwanted))
}

func TestTheSocketIsPrivateAndLastsAsLongAsTheServer(t *testing.T) {
	store := openStore(t, t.TempDir())
	path := filepath.Join(store.Dir(), socketName)
	must(t, os.WriteFile(path, []byte("left by a mirror that died"), 0o644))

	server := listen(t, store, noAdvice)
	info, err := os.Stat(path)
	must(t, err)
	if want := fs.ModeSocket | 0o600; info.Mode() != want {
		t.Errorf("the socket's mode is %v, want %v", info.Mode(), want)
	}

	// A connection that sends nothing must not hold up the mirror's stop. Connections are accepted in
	// order, so the server has the silent connection once it has answered a later one.
	silent, err := dial(t.Context(), store.Dir())
	must(t, err)
	defer silent.Close()
	must(t, Prune(t.Context(), store.Dir(), logstore.Options{}, nil))

	server.Close()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left behind: %v", err)
	}
}

// A mirror of the first release may be asked by this release, and the other way round.
func TestARequestKeepsItsFormOnTheWire(t *testing.T) {
	const wire = `{"removals":[{"log":7,"log_start":10,"before":25,"whole":true,"reason":"retention"}]}`
	removal := logstore.Removal{
		Log:    replica.Log{ID: 7, Checkpoint: checkpoint.Checkpoint{LogStart: 10}},
		Before: 25,
		Whole:  true,
		Reason: replica.ReasonRetention,
	}

	sent, err := json.Marshal(newRequest([]logstore.Removal{removal}))
	must(t, err)
	if string(sent) != wire {
		t.Errorf("sent %s, want %s", sent, wire)
	}

	var received request
	must(t, json.Unmarshal([]byte(wire), &received))
	if got := received.removals(); !reflect.DeepEqual(got, []logstore.Removal{removal}) {
		t.Errorf("received %+v, want %+v", got, removal)
	}
}
