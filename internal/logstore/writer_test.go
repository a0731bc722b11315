package logstore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

func TestABacklogIsNeverRewritten(t *testing.T) {
	f := newFixture(t, false)
	logs := []replica.LogID{f.create("a", 0), f.create("b", 0)}
	var want []byte
	for range 12 {
		want = append(want, f.fill(logs[0], 100, 10<<10, true)...)
		f.fill(logs[1], 100, 10<<10, true)
		f.ok(f.Sync())
		f.ok(f.db.Flush())
	}
	var written uint64
	for _, level := range f.db.Metrics().Levels {
		written += level.TableBytesFlushed + level.TableBytesCompacted
	}
	if written > uint64(len(want)/20) {
		t.Errorf("Pebble wrote %d bytes for a backlog of %d", written, 2*len(want))
	}
	f.look(func(v *View) {
		got, _ := raw(v, must(v.Log(logs[0])))
		equal(t, "the log is whole", bytes.Equal(got, want), true)
	})
}

func TestCompressionLiesBeneathTheBatches(t *testing.T) {
	for _, compression := range []Compression{CompressionNone, CompressionFast, CompressionZstd} {
		for _, backlog := range []bool{false, true} {
			f := newFixture(t, false)
			f.reopen(Options{Compression: compression})
			id, spec := f.create("t", 0), data(0, 0, 9999, `{"a field that repeats":true,"and a number":`)
			must(f.Append(id, Append{Batches: spec.Bytes(), Backlog: backlog}))
			f.reopen(Options{})
			size := int(must(f.db.EstimateDiskUsage(segmentKey(0), segmentKey(9))))
			equal(t, fmt.Sprintf("%s halves it to %d", compression, size), size < len(spec.Bytes())/2, compression != CompressionNone)
			f.look(func(v *View) {
				got, _ := raw(v, must(v.Log(id)))
				equal(t, "the batch is untouched", bytes.Equal(got, spec.Bytes()), true)
			})
		}
	}
}

func TestFastCompressionRestsWhereItSavesNothing(t *testing.T) {
	f := newFixture(t, false)
	id := f.create("t", 0)
	heapSize := func() int { return int(must(f.db.EstimateDiskUsage([]byte{heapSpace}, []byte{heapSpace + 1}))) }
	shrinks := func() bool {
		f.ok(f.Sync())
		before, end := heapSize(), must(f.Log(id)).LogEnd
		const value = `{"a field that repeats":true,"and a number":`
		// Most of it is the last batch, which the table's size does not yet show compressed.
		batches := slices.Concat(data(0, end, end+19_999, value).Bytes(), data(0, end+20_000, end+59_999, value).Bytes())
		must(f.Append(id, Append{Batches: batches, Backlog: true}))
		f.ok(f.Sync())
		return heapSize()-before < len(batches)/2
	}
	f.fill(id, 100, 16<<10, true)
	for range 15 {
		equal(t, "a table soon after one of noise shrinks", shrinks(), false)
	}
	for range 2 {
		equal(t, "a later table shrinks", shrinks(), true)
	}
}

func TestTheEndOfABacklogJoinsItsTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // No time passes, so the table is still open.
		f := newFixture(t, false)
		id := f.create("t", 0)
		want := slices.Concat(f.fill(id, 10, 10<<10, true), f.fill(id, 1, 100, false))
		f.look(func(v *View) {
			got, _ := raw(v, must(v.Log(id)))
			equal(t, "the log is whole", bytes.Equal(got, want), true)
		})
		f.ok(f.Close()) // The position is the writer's until then.
		equal(t, "packs in the write-ahead log", f.writer.position.tailPacks, 0)
	})
}

// A View reads write-ahead logs that the writer has finished with.
func TestWriteAheadLogsAreNotRecycled(t *testing.T) {
	var reused atomic.Int32
	f := newFixtureOn(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpReuseForWrite {
			reused.Add(1)
		}
		return nil
	})), "/recycling", true)
	id := f.create("t", 0)
	for range 6 {
		f.fill(id, 1, 10, false)
		f.ok(f.Sync())
		f.ok(f.db.Flush())
	}
	equal(t, "logs reused", reused.Load(), 0)
}

func TestAFailedSyncIsNeverASuccess(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileSyncData, errorfs.OpFileSync, errorfs.OpCreate} {
		var armed, fired atomic.Bool
		f := newFixtureOn(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if armed.Load() && op.Kind == kind && !fired.Swap(true) {
				return errorfs.ErrInjected
			}
			return nil
		})), fmt.Sprint("/failing", kind), true)
		id := f.create("t", 0)
		f.ok(f.Sync())
		armed.Store(true)
		f.fill(id, 1, 10, true)
		fails(t, f.Sync(), "injected error")
		_, err := f.View()
		fails(t, err, "injected error")
		fails(t, f.Close(), "injected error")
		equal(t, "the end shown", slices.IndexFunc(f.Logs(), func(log replica.Log) bool { return log.LogEnd > 0 }), -1)
		f.reopen(Options{})
		f.look(func(*View) {})
	}
}

func TestALongReadKeepsItsOrderPastDamage(t *testing.T) {
	f := newFixture(t, false)
	id := f.create("t", 0)
	want := f.fill(id, 250, 100<<10, true)
	f.look(func(v *View) {
		log := must(v.Log(id))
		got, _ := raw(v, log)
		equal(t, "the log is whole", bytes.Equal(got, want), true)
		for b, err := range v.Batches(log, 0, log.LogEnd) {
			if must(b, err).StartOffset == 220 { // With loads under way.
				break
			}
		}
		lost := must(collect(v.index.entries(id, 200), 1))[0]
		f.ok(f.db.Delete(lost.place.key(), nil))
	})
	v := must(f.View())
	defer v.Close()
	var next, damaged int64
	for r, err := range logread.Records(v, must(v.Log(id)), 0, 245, replica.ReadCommitted) {
		start, end := r.Offset, r.Offset+1
		if damage, ok := errors.AsType[*replica.DamageError](err); ok {
			start, end, damaged = damage.StartOffset, damage.EndOffset, damaged+1
		}
		equal(t, "offset", start, next)
		next = end
	}
	equal(t, "the end and the damaged packs", [2]int64{next, damaged}, [2]int64{245, 1})
}

func TestRecordsDecodedAheadMayBeKept(t *testing.T) {
	f := newFixture(t, false)
	id := f.create("t", 0)
	var want []batchtest.Record
	for base := int64(0); base < 60_000; {
		count := int64(50)
		if base == 30_000 {
			count = 20_000 // Too many to decode ahead.
		}
		spec := data(0, base, base+count-1, "value")
		f.append(id, spec)
		want, base = append(want, spec.Records...), base+count
	}
	f.look(func(v *View) {
		got := must(collect(logread.Records(v, must(v.Log(id)), 7, 59_990, replica.ReadCommitted), 0))
		equal(t, "the records", slices.EqualFunc(got, want[7:59_990], func(got replica.Record, want batchtest.Record) bool {
			return got.Offset == want.Offset && bytes.Equal(got.Value, want.Value)
		}), true)
	})
}

func TestTheLiveTailIsNotRewrittenAfterAStart(t *testing.T) {
	f := newFixture(t, false)
	logs := []replica.LogID{f.create("a", 0), f.create("b", 0)}
	f.reopen(Options{Memory: 128 << 20})
	f.writer.held = 1 << 30 // So that segments are at their largest.
	for i := range 1000 {
		f.fill(logs[i%2], 1, 60<<10, false)
		f.ok(f.Sync())
	}
	var rewritten uint64
	for _, level := range f.db.Metrics().Levels {
		rewritten += level.TableBytesCompacted
	}
	if rewritten > 1<<20 {
		t.Errorf("Pebble rewrote %d bytes", rewritten)
	}
}
