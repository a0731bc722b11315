package restore

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
	"replicate.example/replicate/internal/testing/excerpttest"
)

var ten = excerpttest.Of(0, batchtest.Data(0, 0, 9, "a"))

func TestRefusalsWriteNothing(t *testing.T) {
	big := batchtest.Data(0, 0, 0, "")
	big.Records[0].Value = make([]byte, 2<<20)
	for name, c := range map[string]struct {
		topic replica.Topic
		log   excerpttest.Log
		says  []string
	}{
		"too many holes": {orders, excerpttest.Of(0, batchtest.Data(0, 0, 0, "a"), batchtest.Data(0, MaxMissing+2, MaxMissing+2, "a")),
			[]string{"10000001 offsets without a record", "--aborted-filler", "replicate export", "--renumber"}},
		"too much filler":   {orders, excerpttest.Log{Start: MaxFiller + 1}, []string{"records of filler", "replicate export"}},
		"a large record":    {orders, excerpttest.Of(0, big), []string{"offset 0 of orders-0 takes", "--topic-config max.message.bytes="}},
		"all would expire":  {replica.Topic{Name: "orders"}, ten, []string{"would expire at once", "--topic-config retention.ms=-1"}},
		"too many replicas": {replica.Topic{Name: "orders", ReplicationFactor: 3}, ten, []string{"--replication-factor 2"}},
		"Kafka's own topic": {replica.Topic{Name: "__consumer_offsets"}, ten, []string{"only Kafka itself", "--rename"}},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, c.topic, c.log)
			g.refused(Options{}, c.says...)
			g.wantNoTopic()
			if entries, _ := os.ReadDir(g.journal); len(entries) > 0 {
				t.Errorf("the journal directory holds %v", entries)
			}
		})
	}
}

func TestGapsAndGenerations(t *testing.T) {
	g := newRig(t, orders, ten)
	var log replica.Log
	excerpttest.Edit(t, g.dir, func(s *logstore.Store) {
		log = s.Logs()[0]
		_, err := s.RestartAt(log.ID, 15)
		must(t, err)
		_, err = s.Append(log.ID, logstore.Append{Batches: batchtest.Data(0, 13, 16, "b").Bytes()})
		must(t, err)
	})
	g.refused(Options{}, "gap from offset 10 to 14", "--allow-gaps")
	g.notes(g.restore(Options{AllowGaps: true}), "gap from offset 10 to 14")
	excerpttest.Same(t, "across a gap", g.consume()[0].Plain(), append(batchtest.Data(0, 0, 9, "a").Records, batchtest.Data(0, 15, 16, "b").Records...))

	excerpttest.Edit(t, g.dir, func(s *logstore.Store) {
		_, err := s.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "orders", Generation: 2}, Supersedes: log.ID, Reason: replica.ReasonTopicRecreated})
		must(t, err)
	})
	g.refused(Options{}, "several generations", "--generation")
}

func TestDamageStopsItBeforeAnyWrite(t *testing.T) {
	var specs []batchtest.Spec
	for i := range int64(8) {
		specs = append(specs, batchtest.Data(0, i, i, ""))
		specs[i].Records[0].Value = make([]byte, 300<<10)
		rand.Read(specs[i].Records[0].Value)
	}
	g := newRig(t, orders, excerpttest.Of(0, specs...))
	tables, _ := filepath.Glob(filepath.Join(g.dir, "*", "*.sst"))
	for _, name := range tables {
		data, err := os.ReadFile(name)
		must(t, err)
		if i := bytes.Index(data, specs[5].Records[0].Value[:64]); i >= 0 {
			data[i]++
			must(t, os.WriteFile(name, data, 0o600))
		}
	}
	g.refused(Options{AllowGaps: true}, "verify --repair")
	g.wantNoTopic()
	g.restore(Options{RangeText: "0:5"})
}

func TestBatchesAreSplitToFitTheLimit(t *testing.T) {
	spec := batchtest.Data(0, 5000, 5999, "a value of some length ")
	g := newRig(t, orders, excerpttest.Of(5000, spec))
	g.restore(Options{TopicConfig: map[string]string{"max.message.bytes": "600"}})
	excerpttest.Same(t, "split", g.consume()[0].Plain(), spec.Records)
}

func TestFarFirstRecordBecomesTheStart(t *testing.T) {
	log := excerpttest.Of(0, batchtest.Data(0, 250_000, 250_001, "a"))
	log.Groups = []replica.GroupOffset{{Group: "early", Offset: 3}}
	g := newRig(t, orders, log)
	p := g.restore(Options{Groups: true}).Partitions()[0]
	if got := g.consume()[0]; got.Start != 250_000 || len(got.Records) != 2 || p.Markers != 0 {
		t.Errorf("it starts at %d with %d records and %d markers", got.Start, len(got.Records), p.Markers)
	}
	g.wantGroup("early", 250_000)
}

func TestExistingTopic(t *testing.T) {
	g := newRig(t, orders, ten)
	must(t, g.CreateTopic("orders", 1, map[string]string{"cleanup.policy": "compact"}))
	g.restore(Options{TopicConfig: map[string]string{"segment.ms": "5000"}})
	g.wantSettings("cleanup.policy=compact segment.ms=5000")
	g.refused(Options{JournalDir: t.TempDir()}, "not empty", "--append")
	g.refused(Options{JournalDir: t.TempDir(), Mode: Append}, "has no key")
}

func TestGroups(t *testing.T) {
	then := time.Now().Add(-time.Minute)
	log := excerpttest.Of(10, batchtest.Data(0, 10, 14, "a"), batchtest.Data(0, 70, 79, "a"))
	for name, offset := range map[string]int64{"behind": 2, "in-hole": 40, "inside": 72, "ahead": 100} {
		log.Groups = append(log.Groups, replica.GroupOffset{Group: name, Offset: offset, At: then})
	}
	for mode, want := range map[Mode][4]int64{Original: {10, 40, 72, 80}, Renumber: {0, 5, 7, 15}, Append: {0, 5, 7, 15}} {
		t.Run(string(mode), func(t *testing.T) {
			g := newRig(t, orders, log)
			excerpttest.Edit(t, g.dir, func(s *logstore.Store) {
				must(t, s.SaveGroupOffsets(map[replica.LogID][]replica.GroupOffset{s.Logs()[0].ID: {{Group: "inside", Offset: 78}}}))
			})
			g.restore(Options{Mode: mode})
			o := Options{Mode: mode, Groups: true, GroupsAt: then.Add(time.Second)}
			g.notes(g.restore(o), `"ahead" was at offset 100 of orders-0, and the copy ends at 80`)
			for i, name := range []string{"behind", "in-hole", "inside", "ahead"} {
				g.wantGroup(name, want[i])
			}
			moved := kadm.Offsets{}
			moved.AddOffset("orders", 0, 13, -1)
			must(t, g.admin.CommitAllOffsets(t.Context(), "behind", moved))
			g.restore(o)
			g.wantGroup("behind", 13)
			o.GroupNames = []string{"insde"}
			g.refused(o, `no saved offset of group "insde"`, "inside")
		})
	}
}

func TestJournalGuards(t *testing.T) {
	g := newRig(t, orders, ten)
	first, err := g.prepare(Options{})
	must(t, err)
	journal := first.Topics[0].journal
	lock, err := journal.lock()
	must(t, err)
	g.refused(Options{}, "another restore into orders is running")
	must(t, lock.Close())

	g.restore(Options{})
	if err := first.Run(t.Context()); err == nil {
		t.Fatal("a plan ran although another restore had come between")
	}
	must(t, os.WriteFile(journal.path, []byte(`{"format":1,"jobs":[null]}`), 0o600))
	g.refused(Options{}, "damaged", journal.path)
	must(t, os.WriteFile(journal.path, []byte(`{"format":2,"jobs":7}`), 0o600))
	g.refused(Options{}, "format 2")
}

func FuzzParseHistory(f *testing.F) {
	seed, _ := json.Marshal(history{Format: 1, Owed: config{"a": ""}, Jobs: []*job{{To: 5, Mode: Append, Epochs: []int64{0, 3}}}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := parseHistory(data)
		if err != nil {
			return
		}
		once, err := json.Marshal(h)
		must(t, err)
		again, err := parseHistory(once)
		must(t, err)
		if twice, _ := json.Marshal(again); !reflect.DeepEqual(once, twice) {
			t.Errorf("%s became %s", once, twice)
		}
	})
}
