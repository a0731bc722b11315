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
		f.ok(f.db.Pebble().Flush())
	}
	var written uint64
	for _, level := range f.db.Pebble().Metrics().Levels {
		written += level.TableBytesFlushed + level.TableBytesCompacted
	}
	if written > uint64(len(want)/20) {
		t.Errorf("Pebble wrote %d bytes for a backlog of %d", written, 2*len(want))
	}
	f.requireBytes(logs[0], want)
}

func TestCompressionLiesBeneathTheBatches(t *testing.T) {
	for _, compression := range []Compression{CompressionNone, CompressionFast, CompressionZstd} {
		for _, backlog := range []bool{false, true} {
			f := newFixture(t, false)
			f.reopen(Options{Compression: compression})
			id := f.create("t", 0)
			spec := data(0, 0, 9999, `{"a field that repeats":true,"and a number":`)
			must(f.Append(id, Append{Batches: spec.Bytes(), Backlog: backlog}))
			f.reopen(Options{})
			size := f.heapSize()
			isHalved := size < len(spec.Bytes())/2
			equal(t, fmt.Sprintf("%s halves the batch to %d", compression, size), isHalved, compression != CompressionNone)
			f.requireBytes(id, spec.Bytes())
		}
	}
}

func TestFastCompressionRestsWhereItSavesNothing(t *testing.T) {
	f := newFixture(t, false)
	id := f.create("t", 0)
	shrinks := func() bool {
		f.ok(f.Sync())
		before := f.heapSize()
		end := must(f.Log(id)).LogEnd
		const value = `{"a field that repeats":true,"and a number":`
		// Most of it is the last batch, which the table's size does not yet show compressed.
		batches := slices.Concat(data(0, end, end+19_999, value).Bytes(), data(0, end+20_000, end+59_999, value).Bytes())
		must(f.Append(id, Append{Batches: batches, Backlog: true}))
		f.ok(f.Sync())
		return f.heapSize()-before < len(batches)/2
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
		f.requireBytes(id, want)
		equal(t, "packs in the write-ahead log", f.livePacks(), 0)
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
		f.ok(f.db.Pebble().Flush())
	}
	equal(t, "logs reused", reused.Load(), 0)
}

func TestAFailedSyncIsNeverASuccess(t *testing.T) {
	kinds := []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileSyncData, errorfs.OpFileSync, errorfs.OpCreate}
	for _, kind := range kinds {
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
		f.verifyAndView(func(*View) {})
	}
}

func TestALongReadKeepsItsOrderPastDamage(t *testing.T) {
	f := newFixture(t, false)
	id := f.create("t", 0)
	want := f.fill(id, 250, 100<<10, true)
	f.verifyAndView(func(v *View) {
		log := must(v.Log(id))
		got, _ := readBytes(v, log)
		equal(t, "the log is whole", bytes.Equal(got, want), true)
		for b, err := range v.Batches(log, 0, log.LogEnd) {
			if must(b, err).StartOffset == 220 { // The read stops while prefetches are under way.
				break
			}
		}
		lost := must(collectUpTo(v.index.entries(id, 200), 1))[0]
		f.ok(f.db.Pebble().Delete(lost.place.HeapKey(), nil))
	})
	v := must(f.View())
	defer v.Close()
	var next, damaged int64
	for r, err := range logread.Records(v, must(v.Log(id)), 0, 245, replica.ReadCommitted) {
		start, end := r.Offset, r.Offset+1
		if damage, ok := errors.AsType[*replica.DamageError](err); ok {
			start, end = damage.StartOffset, damage.EndOffset
			damaged++
		}
		equal(t, "offset", start, next)
		next = end
	}
	equal(t, "the end", next, 245)
	equal(t, "the damaged packs", damaged, 1)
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
		want = append(want, spec.Records...)
		base += count
	}
	f.verifyAndView(func(v *View) {
		got := must(collect(logread.Records(v, must(v.Log(id)), 7, 59_990, replica.ReadCommitted)))
		isSame := func(got replica.Record, want batchtest.Record) bool {
			return got.Offset == want.Offset && bytes.Equal(got.Value, want.Value)
		}
		equal(t, "the records", slices.EqualFunc(got, want[7:59_990], isSame), true)
	})
}

func TestLiveWritesAreNotRewrittenAfterAStart(t *testing.T) {
	f := newFixture(t, false)
	logs := []replica.LogID{f.create("a", 0), f.create("b", 0)}
	f.reopen(Options{Memory: 128 << 20})
	f.sizes.totalBytes = 1 << 30 // So that tables are at their largest.
	for i := range 1000 {
		f.fill(logs[i%2], 1, 60<<10, false)
		f.ok(f.Sync())
	}
	var rewritten uint64
	for _, level := range f.db.Pebble().Metrics().Levels {
		rewritten += level.TableBytesCompacted
	}
	if rewritten > 1<<20 {
		t.Errorf("Pebble rewrote %d bytes", rewritten)
	}
}
