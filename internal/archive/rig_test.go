package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

// memory is a bucket that can fail a write before or after it takes effect.
type memory struct {
	mu         sync.Mutex
	objects    map[string][]byte
	requests   int
	overwrites bool
	fault      func() (before, after bool)
}

var errOutage = errors.New("outage")

func (m *memory) Create(_ context.Context, key string, write func(io.Writer) error) error {
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests++
	var before, after bool
	if m.fault != nil {
		before, after = m.fault()
	}
	if before {
		return errOutage
	} else if m.objects[key] != nil && !m.overwrites {
		return bucket.ErrExists
	}
	if m.objects[key] = data.Bytes(); after {
		return errOutage
	}
	return nil
}

func (m *memory) Open(_ context.Context, key string) (io.ReadCloser, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.requests++; m.objects[key] == nil {
		return nil, bucket.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(m.objects[key])), nil
}

func (m *memory) List(_ context.Context, dir string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests++
	names := map[string]bool{}
	for key := range m.objects {
		if rest, ok := strings.CutPrefix(key, dir+"/"); ok {
			name, _, _ := strings.Cut(rest, "/")
			names[name] = true
		}
	}
	return slices.Collect(maps.Keys(names)), nil
}

func (m *memory) Delete(_ context.Context, key string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests++
	delete(m.objects, key)
	return nil
}

func (*memory) Close() error { return nil }

// keys returns the objects whose names hold the text, in order.
func (m *memory) keys(text string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.objects)), func(key string) bool { return !strings.Contains(key, text) })
}

// rig is an archive in memory, whose writers are moved one step at a time.
type rig struct {
	testing.TB
	bucket   *memory
	config   Config
	identity *age.X25519Identity
}

var (
	t0     = partitionKey{"t", 0}
	quiet  = slog.New(slog.DiscardHandler)
	stores atomic.Int64
)

func newRig(tb testing.TB) *rig {
	r := &rig{TB: tb, bucket: &memory{objects: map[string][]byte{}}}
	r.config = Config{URL: "file:///archive", Logger: quiet, Fail: func(error) {}, bucket: r.bucket, segmentBytes: 300}
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) encrypt() {
	var err error
	r.identity, err = age.GenerateX25519Identity()
	r.must(err)
	r.config.Recipients = []string{r.identity.Recipient().String()}
}

// node is a store, and its archiver once it has been attached.
type node struct {
	*rig
	*logstore.Store
	dir      string
	files    vfs.FS
	archiver *Archiver
}

func (r *rig) newNode() *node {
	n := &node{rig: r, dir: fmt.Sprint("/store-", stores.Add(1)), files: vfs.NewMem()}
	n.open()
	r.Cleanup(func() { _ = n.Close() })
	return n
}

func (n *node) open() {
	volume := disk.Volume{FS: n.files, Now: time.Now, Miniature: true}
	var err error
	n.Store, err = logstore.Open(n.dir, logstore.Options{Compression: logstore.CompressionNone, Volume: volume})
	n.must(err)
}

func (n *node) attach() (err error) {
	n.archiver, err = newArchiver(n.Context(), n.Store, n.config)
	n.must(err)
	return n.archiver.connect(n.Context())
}

func (n *node) restart() error {
	n.must(n.Close())
	n.open()
	return n.attach()
}

func (n *node) step() (more bool, err error) {
	n.must(n.Sync())
	return n.archiver.step(n.Context(), n.archiver.partition(t0))
}

func (n *node) flush() {
	n.Helper()
	for more := true; more; {
		var err error
		more, err = n.step()
		n.must(err)
	}
}

func (n *node) current() replica.Log {
	n.Helper()
	n.must(n.Sync())
	logs := n.Logs()
	i := slices.IndexFunc(logs, replica.Log.Current)
	if i < 0 {
		n.Fatal("the store has no current log")
	}
	return logs[i]
}

// create starts the partition's next generation.
func (n *node) create(start int64) {
	var old replica.Log
	if n.must(n.Sync()); slices.ContainsFunc(n.Logs(), replica.Log.Current) {
		old = n.current()
	}
	id := checkpoint.Identity{Topic: "t", Generation: old.Generation + 1, TopicID: checkpoint.TopicID{byte(old.Generation + 1)}}
	_, err := n.Create(logstore.LogSpec{Identity: id, Start: start, Supersedes: old.ID, Reason: replica.ReasonTopicRecreated})
	n.must(err)
	n.must(n.SetTopic(replica.Topic{Name: "t", ID: id.TopicID, Partitions: 1, CleanupPolicy: "delete"}))
}

func (n *node) append(a logstore.Append) {
	n.Helper()
	a.Status = checkpoint.Status{State: checkpoint.Stopped}
	_, err := n.Append(n.current().ID, a)
	n.must(err)
}

// produce appends a batch for each of so many offsets.
func (n *node) produce(epoch int32, count int64, tag string) {
	end := n.current().LogEnd
	for offset := end; offset < end+count; offset++ {
		n.append(logstore.Append{Batches: batchtest.Data(epoch, offset, offset, tag).Bytes()})
	}
}

func (r *rig) reader() *Archive {
	a := &Archive{bucket: r.bucket, url: r.config.URL}
	if r.identity != nil {
		a.Identities = []age.Identity{r.identity}
	}
	_, err := a.readMarker(r.Context())
	r.must(err)
	return a
}

func (n *node) pull(offsets string) error {
	part, err := selection.ParseRange(offsets, "", time.Now())
	n.must(err)
	job, err := n.reader().Prepare(n.Context(), selection.Filter{}, part, quiet)
	if err == nil {
		_, err = job.Run(n.Context(), n.Store)
	}
	return err
}

// given is a Fetcher that only remembers.
type given map[partitionKey]replica.Log

func (g given) Assign(topic string, partition int32, log replica.Log) {
	g[partitionKey{topic, partition}] = log
}
func (g given) Unassign(topic string, partition int32) { delete(g, partitionKey{topic, partition}) }

// claim has a member take the partition over.
func (n *node) claim() error {
	n.archiver.connected.Store(true)
	return n.archiver.group.claim(n.Context(), n.archiver.partition(t0))
}

// describe says all that a reader can learn of a log from an offset on, having verified it.
func (n *node) describe(log replica.Log, from int64) string {
	n.Helper()
	view, err := n.View()
	n.must(err)
	defer view.Close()
	if problems, err := view.Verify(n.Context(), log); err != nil || len(problems) > 0 {
		n.Fatalf("%s does not verify: %v %v", log.Identity, problems, err)
	}
	// A store that held none of a tail's batches does not keep the gap after them, nor what that left undecided.
	tail := log.SetAside != ""
	if tail {
		log.LogEnd = log.BatchEnd
	}
	gaps, err := view.Gaps(log, from, log.LogEnd)
	n.must(err)
	var text strings.Builder
	if fmt.Fprintf(&text, "ends at %d and %d\ngaps %v\n", log.BatchEnd, log.LogEnd, gaps); !tail {
		fmt.Fprintf(&text, "stable at %d\n", max(from, log.LastStableOffset()))
	}
	for b, err := range view.Batches(log, from, log.LogEnd) {
		n.must(err)
		fmt.Fprintf(&text, "%d-%d %x", b.StartOffset, b.EndOffset, b.Data[12:21])
		if tail && b.Transaction.Outcome >= replica.Undecided {
			b.Transaction = replica.Transaction{Outcome: replica.Undecided}
		}
		if records, _ := b.Records(); len(records) > 0 {
			fmt.Fprintf(&text, " %s outcome %d at %d, epoch %d", records[0].Value, b.Transaction.Outcome, b.Transaction.EndOffset,
				log.Epochs.TruncateFromEnd(b.EndOffset).LatestEpoch())
		}
		text.WriteString("\n")
	}
	return text.String()
}

func (n *node) events() (events []replica.Event) {
	view, err := n.View()
	n.must(err)
	defer view.Close()
	events, err = view.Events()
	n.must(err)
	return events
}

// values returns the values of a log's records, separated by spaces.
func (n *node) values(log replica.Log) string {
	view, err := n.View()
	n.must(err)
	defer view.Close()
	var values []string
	for record, err := range logread.Records(view, log, 0, log.LogEnd, replica.ReadUncommitted) {
		n.must(err)
		values = append(values, string(record.Value))
	}
	return strings.Join(values, " ")
}
