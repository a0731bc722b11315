package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
	"replicate.example/replicate/internal/testing/excerpttest"
)

var (
	must   = excerpttest.Must
	orders = replica.Topic{Name: "orders"}
)

func write(t *testing.T, view logread.Reader, logs []replica.Log, options Options) *Export {
	t.Helper()
	options.LogDir, options.TopicID = cmp.Or(options.LogDir, t.TempDir()), checkpoint.TopicID{9}
	x, err := Prepare(view, logs, options)
	must(t, err)
	must(t, x.Write(t.Context()))
	return x
}

// load reads a partition's directory by a broker's rules, and returns what a read_committed consumer gets.
func load(t *testing.T, dir string) (start, end int64, visible []batchtest.Record) {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)
	open := map[int64][]batchtest.Record{}
	for i, name := range names {
		base, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(name), ".log"), 10, 64)
		must(t, err)
		if base < end {
			t.Fatalf("%s overlaps the segment before it", name)
		}
		if end = base; i == 0 {
			start = base
		}
		data, err := os.ReadFile(name)
		must(t, err)
		for b := range batch.All(data) {
			data = data[len(b):]
			must(t, b.Check())
			first, _ := b.BaseOffset()
			if first < end || b.LastOffset()-base > math.MaxInt32 || b.Epoch() != 0 || b.ProducerID() >= 0 && b.ProducerID() < 1<<62 {
				t.Fatalf("%s: after offset %d, a batch at %d of epoch %d and producer %d", name, end, first, b.Epoch(), b.ProducerID())
			}
			end = b.End()
			if marker, _ := b.Marker(); marker != batch.NoMarker {
				if marker == batch.CommitMarker {
					visible = append(visible, open[b.ProducerID()]...)
				}
				delete(open, b.ProducerID())
				continue
			}
			decoded, err := b.Records()
			must(t, err)
			var records []batchtest.Record
			for _, r := range decoded {
				records = append(records, batchtest.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value})
			}
			if b.Transactional() {
				open[b.ProducerID()] = append(open[b.ProducerID()], records...)
			} else {
				visible = append(visible, records...)
			}
		}
		if len(data) > 0 {
			t.Fatalf("%s ends in %d stray bytes", name, len(data))
		}
	}
	if len(open) > 0 {
		t.Fatalf("%s leaves %d transactions open", dir, len(open))
	}
	slices.SortFunc(visible, func(a, b batchtest.Record) int { return cmp.Compare(a.Offset, b.Offset) })
	return start, end, visible
}

func TestAnySelectionKeepsExactlyItsCommittedRecords(t *testing.T) {
	var models []excerpttest.Log
	for seed := range uint64(30) {
		models = append(models, excerpttest.Random(seed, 80, 1e12))
	}
	view, logs := excerpttest.Open(t, excerpttest.Store(t, orders, models...))
	random := rand.New(rand.NewPCG(1, 2))
	for i, log := range logs {
		from := log.LogStart + random.Int64N(log.LogEnd-log.LogStart)
		for _, bounds := range [][2]int64{{log.LogStart, log.LogEnd}, {from, from + random.Int64N(log.LogEnd-from)}} {
			text := fmt.Sprintf("%d:%d", bounds[0], bounds[1])
			r, err := selection.ParseRange(text, "", time.Now())
			must(t, err)
			p := write(t, view, logs[i:i+1], Options{Range: r, segmentBytes: 2000}).Partitions[0]
			start, end, visible := load(t, p.Dir)
			excerpttest.Same(t, fmt.Sprintf("seed %d, -o %s", i, text), visible, models[i].Committed(bounds[0], bounds[1]))
			if start != bounds[0] || end != p.LogEnd || end < bounds[1] || end > bounds[1]+int64(p.Unfinished) {
				t.Fatalf("seed %d, -o %s: the log is %d:%d, with %d transactions closed", i, text, start, end, p.Unfinished)
			}
		}
	}
}

func TestFiles(t *testing.T) {
	far := int64(5_000_000_000)
	stored := batchtest.Data(0, far, far+1, "a")
	view, logs := excerpttest.Open(t, excerpttest.Store(t, orders, excerpttest.Of(7, stored, batchtest.Data(0, 2*far, 2*far, "b"))))
	p := write(t, view, logs, Options{Renames: excerpt.Renames{"orders": "copy"}}).Partitions[0]
	if start, end, visible := load(t, p.Dir); filepath.Base(p.Dir) != "copy-0" || start != 7 || end != 2*far+1 || len(visible) != 3 || p.Segments != 3 {
		t.Errorf("%s holds %d:%d, with %d records in %d segments", p.Dir, start, end, len(visible), p.Segments)
	}
	for name, want := range map[string]string{
		"partition.metadata":       "version: 0\ntopic_id: CQAAAAAAAAAAAAAAAAAAAA",
		"leader-epoch-checkpoint":  "0\n1\n0 7\n",
		"00000000005000000000.log": string(stored.Bytes()),
	} {
		if got, err := os.ReadFile(filepath.Join(p.Dir, name)); string(got) != want {
			t.Errorf("%s is %q (%v), want %q", name, got, err, want)
		}
	}
}

func TestLostMarkersAreWrittenAgain(t *testing.T) {
	p := &Partition{staging: t.TempDir()}
	s := newSegments(p, defaultSegmentBytes)
	must(t, s.roll(0))
	for _, b := range []struct {
		spec    batchtest.Spec
		end     int64
		outcome replica.Outcome
	}{{batchtest.Data(0, 0, 0, "a").In(1), 2, replica.Aborted}, {batchtest.Data(0, 2, 2, "b").In(1), 4, replica.Committed}} {
		transaction := replica.Transaction{ProducerID: 1, FirstOffset: b.spec.Base, EndOffset: b.end, Outcome: b.outcome}
		must(t, s.copy(excerpt.Batch{Batch: b.spec.Bytes(), StartOffset: b.spec.Base, EndOffset: b.spec.Last + 1, Transaction: transaction}))
	}
	must(t, errors.Join(s.replaceLostMarkers(4), s.close()))
	_, _, visible := load(t, p.staging)
	excerpttest.Same(t, "without markers", visible, batchtest.Data(0, 2, 2, "b").Records)
}

func TestFailureLeavesNothing(t *testing.T) {
	log := excerpttest.Of(0, batchtest.Data(0, 0, 9, "a"))
	view, logs := excerpttest.Open(t, excerpttest.Store(t, orders, log, log))
	dir := t.TempDir()
	x, err := Prepare(view, logs, Options{LogDir: dir})
	must(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := x.Write(cancelled); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	must(t, os.Mkdir(filepath.Join(dir, "orders-1"), 0o700))
	if _, err := Prepare(view, logs, Options{LogDir: dir}); err == nil || !strings.Contains(err.Error(), "never overwrites") {
		t.Errorf("got %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
}

func TestStoredNameCannotLeaveTheDirectory(t *testing.T) {
	view, logs := excerpttest.Open(t, excerpttest.Store(t, replica.Topic{Name: "../orders"}, excerpttest.Log{}))
	if _, err := Prepare(view, logs, Options{LogDir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "--rename") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsAreHandedOn(t *testing.T) {
	const alter = "kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic copy --add-config "
	for want, topic := range map[string]replica.Topic{
		alter + "'cleanup.policy=[compact,delete]'": {CleanupPolicy: "compact,delete"},
		alter + "'cleanup.policy=[],retention.ms=5'": {CleanupPolicy: "none",
			Config: map[string]string{"cleanup.policy": "", "retention.ms": "5", "leader.replication.throttled.replicas": "0:1"}},
		"The settings of orders were never saved: give the new topic its own.": {},
	} {
		topic.Name = "orders"
		view, logs := excerpttest.Open(t, excerpttest.Store(t, topic, excerpttest.Log{}))
		if steps := write(t, view, logs, Options{Renames: excerpt.Renames{"orders": "copy"}}).NextSteps(); steps[len(steps)-1] != want {
			t.Errorf("got %q, want %q last", steps, want)
		}
	}
}

func FuzzParseTopicID(f *testing.F) {
	for _, seed := range []string{"4mVxq0ZbTQy1fJ8cR2nKpA", "-_Vxq0ZbTQy1fJ8cR2nKpA", "+/Vxq0ZbTQy1fJ8cR2nKpA==", "AAAAAAAAAAAAAAAAAAAAAA", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseTopicID(text); err == nil {
			if again, err := ParseTopicID(id.String()); err != nil || again != id || id.IsZero() {
				t.Errorf("%q gave %s, and then %s (%v)", text, id, again, err)
			}
		}
	})
}
