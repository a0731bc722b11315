package store

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestABacklogIsNeverRewritten(t *testing.T) {
	f := newFixture(t, false)
	logs := []LogID{f.create("a", 0), f.create("b", 0)}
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
		equal(t, "the end shown", slices.IndexFunc(f.Logs(), func(log Log) bool { return log.LogEnd > 0 }), -1)
		f.reopen(Options{})
		f.look(func(*View) {})
	}
}
