package logstore

import (
	"cmp"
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

// oneFault is a disk that fails one write. With no error to give, it cuts the power at that write.
type oneFault struct {
	memory *vfs.MemFS
	err    error

	mu         sync.Mutex
	writesLeft int // Until the fault, counting the write that fails. It is 0 while the disk is not armed.
	struck     bool
	survivor   *vfs.MemFS // What the power cut has left.
}

// faultKinds are the values for oneFault.err.
var faultKinds = []error{nil, errorfs.ErrInjected, syscall.ENOSPC}

func (d *oneFault) files() vfs.FS {
	return errorfs.Wrap(d.memory, errorfs.InjectorFunc(d.inject))
}

// arm makes the nth write from now fail.
func (d *oneFault) arm(nth int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writesLeft = nth
}

// disarm reports whether the fault has struck, and keeps it from striking later.
func (d *oneFault) disarm() (struck bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writesLeft = 0
	return d.struck
}

func (d *oneFault) inject(op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead || op.Kind == errorfs.OpFileClose {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.survivor != nil {
		return errorfs.ErrInjected
	}
	if d.writesLeft == 0 {
		return nil
	}
	d.writesLeft--
	if d.writesLeft > 0 {
		return nil
	}

	d.struck = true
	if d.err != nil {
		return d.err
	}
	d.survivor = d.memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(1, 1))})
	return errorfs.ErrInjected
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

	// At the least, the table is created, written in three pieces, synced and linked, and then the manifest and the
	// write-ahead log are each written and synced. A full disk does not fail a write that the reserve makes room for.
	const minWrites, minFailures = 10, 3

	for kind, fault := range faultKinds {
		var strikes, failures int
		for {
			faulty := &oneFault{memory: vfs.NewCrashableMem(), err: fault}
			dir := fmt.Sprintf("/fault-%d-at-%d", kind, strikes+1)
			struck, syncErr := appendTableWithFault(t, faulty, strikes+1, dir, batches)
			if !struck {
				equal(t, dir+": the error without a fault", syncErr, nil)
				break
			}
			strikes++
			if syncErr != nil {
				failures++
			}
		}
		if strikes < minWrites || failures < minFailures {
			t.Errorf("the fault %v struck %d writes, and failed %d appends", fault, strikes, failures)
		}
	}
}

// appendTableWithFault appends a backlog while the nth write fails. It then opens the store again, and requires that
// the log has all of the backlog or none, and all of it if Sync succeeded.
func appendTableWithFault(t *testing.T, faulty *oneFault, nth int, dir string, batches []byte) (struck bool, syncErr error) {
	f := newFixtureOn(t, faulty.files(), dir, false)
	id := f.create("t", 0)
	f.ok(f.Sync())

	faulty.arm(nth)
	must(f.Append(id, Append{Batches: batches, Backlog: true}))
	syncErr = f.Sync()
	struck = faulty.disarm()
	_ = f.Close()

	f = newFixtureOn(t, cmp.Or(faulty.survivor, faulty.memory), dir, false)
	var want []byte
	if syncErr == nil || must(f.Log(id)).LogEnd > 0 {
		want = batches
	}
	heap := must(f.db.Pebble().NewIter(&pebble.IterOptions{LowerBound: firstHeapKey, UpperBound: heapEnd}))
	equal(t, dir+": the heap has packs", heap.First(), want != nil)
	f.ok(heap.Close())

	f.requireBytes(id, slices.Concat(want, f.fill(id, 2, 500, true)))
	f.ok(f.Close())
	return struck, syncErr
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
		f.requireBytes(id, want)
		equal(t, "packs in the write-ahead log", f.livePacks(), 3)
	})
}
