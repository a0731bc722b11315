package follower

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/testing/fakecluster"
)

// The leader has used epoch 0 twice, so only comparing batches can reveal that it has other records. If the check
// took a failed read for "nothing to compare", the mirror would append the new history to the old one.
func TestAFailedReadOfTheStoreIsNotNothingToCompare(t *testing.T) {
	errRead := errors.New("too many open files")
	var readsFail atomic.Bool

	r := newRig(t, fakecluster.V3_9)
	r.files = errorfs.Wrap(r.files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		readsTable := op.Kind.ReadOrWrite() == errorfs.OpIsRead && strings.HasSuffix(op.Path, ".sst")
		if readsTable && readsFail.Load() {
			return errRead
		}
		return nil
	}))
	leader := r.cluster.Create("t", 1).Logs[0]
	script(leader, "0:0-16")
	r.must(r.start())
	r.settle()

	// After a restart, the store has the batches only on its disk.
	script(leader, "0:0-2 0:3-20'")
	r.restart()
	r.must(r.manager.refreshMetadata(t.Context()))

	readsFail.Store(true)
	for range 10 {
		r.round()
	}
	readsFail.Store(false)

	p := r.manager.sortedPartitions()[0]
	if p.log.LogEnd != 17 || p.status.State != checkpoint.Retrying || !errors.Is(p.lastError, errRead) {
		t.Fatalf("while reads fail, the log ends at %d, with the events %q and the status %+v",
			p.log.LogEnd, r.events(), p.status)
	}

	r.settle()
	r.want("0-21 0@0", "truncation 3-17 records_differ")
}
