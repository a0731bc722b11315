package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
	"replicate.example/replicate/internal/testing/excerpttest"
)

func randomLogs(n, steps int) (logs []excerpttest.Log) {
	for seed := range uint64(n) {
		logs = append(logs, excerpttest.Random(seed, steps, 1e12))
	}
	return logs
}

func (g *rig) wantRestored(r *Restore, models []excerpttest.Log) {
	g.Helper()
	found := g.consume()
	for i, p := range r.Partitions() {
		got, want, start, end := found[int32(i)], models[i].Committed(p.From, p.To), p.From, p.To
		if p.job.Mode != Original {
			want, start, end = excerpttest.Packed(0, want), 0, int64(len(want))
		}
		excerpttest.Same(g, fmt.Sprint("seed ", i), got.Plain(), want)
		if got.Start != start || got.End != end {
			g.Fatalf("seed %d: the log is %d:%d, want %d:%d", i, got.Start, got.End, start, end)
		}
	}
}

func TestAnySelectionComesBack(t *testing.T) {
	models := randomLogs(20, 60)
	for _, o := range []Options{{}, {RangeText: "41:197"}, {RangeText: "309:"}, {Mode: Renumber}, {Mode: Append, RangeText: "20:333"}} {
		t.Run(fmt.Sprint(o.Mode, o.RangeText), func(t *testing.T) {
			g := newRig(t, orders, models...)
			g.wantRestored(g.restore(o), models)
		})
	}
}

// onWrite calls a function before each write, numbered from 1. An error from it drops the connection.
func (g *rig) onWrite(before func(n int64) error) {
	var writes atomic.Int64
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.WriteTxnMarkers, kmsg.DeleteRecords, kmsg.CreateTopics, kmsg.IncrementalAlterConfigs} {
		g.ControlKey(key.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			g.KeepControl()
			if create, ok := request.(*kmsg.CreateTopicsRequest); ok && create.ValidateOnly {
				return nil, nil, false
			}
			err := before(writes.Add(1))
			return nil, err, err != nil
		})
	}
}

func TestInterruptedAtEveryFewWrites(t *testing.T) {
	compacted := replica.Topic{Name: "orders", CleanupPolicy: "compact", Config: map[string]string{"retention.ms": "-1", "min.compaction.lag.ms": "9999999999999"}}
	for _, mode := range []Mode{Original, Renumber, Append} {
		t.Run(string(mode), func(t *testing.T) {
			models := randomLogs(3, 40)
			g := newRig(t, compacted, models...)
			var interrupt atomic.Pointer[context.CancelFunc]
			var budget atomic.Int64 // It varies, because each run spends some of it on requests that are safe to repeat.
			g.onWrite(func(int64) error {
				if budget.Add(-1) == 0 {
					(*interrupt.Load())() // The write still happens, and its reply is never read.
				}
				return nil
			})
			for runs := 1; ; runs++ {
				ctx, cancel := context.WithCancel(t.Context())
				interrupt.Store(&cancel)
				budget.Store(int64(1 + (runs-1)%8))
				r, err := g.try(ctx, Options{Mode: mode})
				if cancel(); r != nil && !r.HasWork() && runs > 2 {
					g.wantRestored(r, models)
					g.wantSettings("cleanup.policy=compact min.compaction.lag.ms=9999999999999 retention.ms=-1")
					return
				}
				if err != nil && !errors.Is(err, context.Canceled) || runs > 200 {
					t.Fatalf("run %d: %v", runs, err)
				}
			}
		})
	}
}

func TestUncertainRepliesAndMovingLeaders(t *testing.T) {
	for _, mode := range []Mode{Original, Renumber, Append} {
		t.Run(string(mode), func(t *testing.T) {
			models := randomLogs(4, 60)
			g := newRig(t, orders, models...)
			// The fake does the work of a request that times out.
			random := rand.New(rand.NewPCG(1, 1))
			g.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce, kmsg.WriteTxnMarkers}, Err: kerr.RequestTimedOut, Count: -1,
				When: func(kmsg.Request) bool { return random.IntN(4) == 0 }})
			g.onWrite(func(n int64) error {
				switch {
				case n < 3:
				case n%17 == 0:
					go g.ShufflePartitionLeaders()
				case random.IntN(10) == 0:
					return errors.New("dropped")
				}
				return nil
			})
			g.wantRestored(g.restore(Options{Mode: mode}), models)
		})
	}
}

// compressed returns a log of five batches of two records, each of which takes a write of its own.
func compressed() (log excerpttest.Log, records []batchtest.Record) {
	for i := range int64(5) {
		spec := batchtest.Data(0, 2*i, 2*i+1, "a")
		data, _ := excerpttest.Encode(spec, 1, false)
		log.Appends, records = append(log.Appends, logstore.Append{Batches: data}), append(records, spec.Records...)
	}
	return log, records
}

// stopAfterTwo restores two batches, and then meets a refusal.
func (g *rig) stopAfterTwo(o Options) {
	batches := 2
	g.Helper()
	g.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if batches--; batches >= 0 {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: "orders", Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.PolicyViolation.Code}}}}
		return response, nil, true
	})
	g.refused(o, "POLICY_VIOLATION", "run the same command again")
}

func TestStrangerBetweenRunsIsNoticed(t *testing.T) {
	for _, mode := range []Mode{Original, Renumber} {
		log, _ := compressed()
		g := newRig(t, orders, log)
		g.stopAfterTwo(Options{Mode: mode})
		g.intrude()
		g.refused(Options{Mode: mode}, "ends at offset 5 with something that this restore did not put there")
	}
}

func TestStopsAtTheFirstWrongOffset(t *testing.T) {
	log, _ := compressed()
	g := newRig(t, orders, log)
	g.onWrite(func(n int64) error {
		if n == 3 {
			g.SleepControl(g.intrude)
		}
		return nil
	})
	for range 2 {
		g.refused(Options{}, "the write meant for offset 2 landed at 3", "delete the topic")
		if end := g.consume()[0].End; end != 5 {
			t.Fatalf("the log ends at %d", end)
		}
	}
	_, err := g.admin.DeleteTopic(t.Context(), "orders")
	must(t, err)
	if g.restore(Options{}); g.consume()[0].End != 10 {
		t.Error("the journal of the deleted topic was still in force")
	}
}

func TestAppendGoesOnAmongOtherProducers(t *testing.T) {
	log, records := compressed()
	log.Groups = []replica.GroupOffset{{Group: "new", Offset: 5}}
	g := newRig(t, orders, log)
	must(t, g.CreateTopic("orders", 1, nil))
	o := Options{Mode: Append, Groups: true}
	g.intrude()
	g.stopAfterTwo(o)
	g.intrude()
	g.restore(o)
	g.restore(o)
	got := slices.DeleteFunc(g.consume()[0].Plain(), func(r batchtest.Record) bool { return string(r.Value) == "stranger" })
	excerpttest.Same(t, "appended", got, append(excerpttest.Packed(1, records[:4]), excerpttest.Packed(6, records[4:])...))
	g.wantGroup("new", 7)
}

func TestDenseBatchesAreNotDecompressed(t *testing.T) {
	payload := []byte("not gzip at all")
	log := excerpttest.Log{Appends: []logstore.Append{{Batches: batchtest.Seal(kmsg.RecordBatch{
		Magic: 2, Attributes: 1, NumRecords: 1, ProducerID: -1, Records: payload,
	})}}}
	g := newRig(t, orders, log)
	var sent atomic.Bool
	g.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		sent.Store(bytes.HasSuffix(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records, payload))
		return nil, nil, false
	})
	if g.restore(Options{}); !sent.Load() {
		t.Error("the batch's records were changed")
	}
}

func TestSecondRunKeepsTheFirstSelection(t *testing.T) {
	log, records := compressed()
	g := newRig(t, orders, log)
	g.stopAfterTwo(Options{})
	excerpttest.Edit(t, g.dir, func(s *logstore.Store) {
		_, err := s.Append(s.Logs()[0].ID, logstore.Append{Batches: batchtest.Data(0, 10, 12, "later").Bytes()})
		must(t, err)
	})
	g.refused(Options{Mode: Append}, "has a part of offsets 0 to 9", "mode original")
	g.refused(Options{RangeText: "2:"}, "has a part of offsets 0 to 9")
	g.notes(g.restore(Options{}), "keeps the selection of its first run")
	excerpttest.Same(t, "resumed", g.consume()[0].Plain(), records)
	g.refused(Options{Mode: Append}, "already has offsets 0 to 9")
}

func TestChangedStoreIsNotSpliced(t *testing.T) {
	log, _ := compressed()
	g := newRig(t, orders, log)
	g.stopAfterTwo(Options{})
	g.dir = excerpttest.Store(t, orders, excerpttest.Of(0, batchtest.Data(0, 0, 9, "other")))
	g.refused(Options{}, "have changed in the store")
}
