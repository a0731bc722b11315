package logstore

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"replicate.example/replicate/internal/testing/batchtest"
)

// oneFault fails a disk's nth write from when it is armed. With no error to give, it cuts the power.
type oneFault struct {
	memory *vfs.MemFS
	err    error

	mu       sync.Mutex
	left     int
	survivor *vfs.MemFS
}

func (d *oneFault) arm(nth int) (hadStruck bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	hadStruck, d.left = d.left <= 0, nth
	return hadStruck
}

func (d *oneFault) inject(op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead || op.Kind == errorfs.OpFileClose {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.left--; d.left == 0 && d.err != nil {
		return d.err
	} else if d.left == 0 {
		d.survivor = d.memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(1, 1))})
	}
	if d.survivor != nil {
		return errorfs.ErrInjected
	}
	return nil
}

// The simulation's tables are miniature. This one is large enough for whole chunks and a trial of compression.
func TestAFaultAtEachWriteOfATable(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes minutes under the race detector")
	}
	var batches []byte
	for offset := range int64(5) {
		spec := batchtest.Data(0, offset, offset, "")
		spec.Records[0].Value = make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{byte(offset)}).Read(spec.Records[0].Value)
		batches = append(batches, spec.Bytes()...)
	}
	for kind, fault := range []error{nil, errorfs.ErrInjected, syscall.ENOSPC} {
		for nth, struck := 1, true; struck; nth++ {
			d, name := &oneFault{memory: vfs.NewCrashableMem(), err: fault}, fmt.Sprintf("/fault-%d-at-%d", kind, nth)
			f := newFixtureOn(t, errorfs.Wrap(d.memory, errorfs.InjectorFunc(d.inject)), name, false)
			id := f.create("t", 0)
			f.ok(f.Sync())
			d.arm(nth)
			must(f.Append(id, Append{Batches: batches, Backlog: true}))
			err := f.Sync()
			struck, _ = d.arm(0), f.Close()
			if d.survivor != nil {
				d.memory = d.survivor
			}
			f = newFixtureOn(t, d.memory, name, false)
			var want []byte
			if err == nil || must(f.Log(id)).LogEnd > 0 {
				want = batches
			}
			heap := must(f.db.NewIter(&pebble.IterOptions{LowerBound: []byte{heapSpace}, UpperBound: []byte{heapSpace + 1}}))
			equal(t, name+": the heap has packs", heap.First(), want != nil)
			f.ok(heap.Close())
			want = slices.Concat(want, f.fill(id, 2, 500, true))
			f.look(func(v *View) {
				got, _ := raw(v, must(v.Log(id)))
				equal(t, name+": the log has all of it or none", bytes.Equal(got, want), true)
			})
			f.ok(f.Close())
		}
	}
}

func TestASlowBacklogTakesTheWriteAheadLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, false)
		id := f.create("t", 0)
		var want []byte
		for range 5 {
			want = append(want, f.fill(id, 1, 1000, true)...)
			time.Sleep(time.Second)
		}
		f.look(func(v *View) {
			got, _ := raw(v, must(v.Log(id)))
			equal(t, "the log is whole", bytes.Equal(got, want), true)
		})
		f.ok(f.Close()) // The position is the writer's until then.
		equal(t, "packs in the write-ahead log", f.writer.position.tailPacks, 3)
	})
}
