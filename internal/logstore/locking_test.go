package logstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/replica"
)

func errorOf[T any](_ T, err error) error { return err }

func TestEveryMethodOfAClosedStoreReturnsErrClosed(t *testing.T) {
	f := newFixture(t, true)
	id := f.create("t", 0)
	f.fill(id, 4, 100, false)
	f.ok(f.Sync())
	log, ctx := must(f.Log(id)), t.Context()
	v := must(f.View())
	f.ok(v.Close())
	f.ok(f.Close())

	next := data(0, 4, 4, "").Bytes()
	for name, err := range map[string]error{
		"Append":                 errorOf(f.Append(id, Append{Batches: next})),
		"ApplyRetention":         errorOf(f.ApplyRetention(ctx)),
		"BeginImport":            errorOf(f.BeginImport(log)),
		"Create":                 errorOf(f.Create(LogSpec{Identity: log.Identity})),
		"DropArchived":           f.DropArchived(ctx, id, replica.ReasonHandedOver),
		"FinishImport":           f.FinishImport(id, log, nil, nil),
		"ImportBatches":          errorOf(f.ImportBatches(id, next, f.now, nil, nil)),
		"ImportEvents":           f.ImportEvents(nil),
		"ImportGroupOffsets":     f.ImportGroupOffsets(id, nil),
		"ImportOpenTransactions": f.ImportOpenTransactions(id, nil),
		"ImportTruncation":       errorOf(f.ImportTruncation(log, replica.Event{})),
		"Landmarks":              errorOf(f.Landmarks(log)),
		"Prune":                  f.Prune(ctx, []Removal{{Log: log, Before: 2}}),
		"Reclaim":                f.Reclaim(ctx),
		"Repair":                 errorOf(f.Repair(ctx, nil)),
		"ReportLosses":           f.ReportLosses(nil),
		"RestartAt":              errorOf(f.RestartAt(id, 9)),
		"SaveGroupOffsets":       f.SaveGroupOffsets(nil),
		"SaveUploadState":        f.SaveUploadState("t", 0, []byte("{}"), 0, nil),
		"SetArchiveLink":         f.SetArchiveLink(replica.ArchiveLink{}),
		"SetAsideUnarchived":     f.SetAsideUnarchived(ctx, log),
		"SetClusterID":           f.SetClusterID("c"),
		"SetStatus":              f.SetStatus(id, log.Status),
		"SetTopic":               f.SetTopic(replica.Topic{}),
		"Sync":                   f.Sync(),
		"Truncate":               errorOf(f.Truncate(id, 2, replica.ReasonLeaderBehind)),
		"Upgrade":                f.Upgrade(),
		"View":                   errorOf(f.View()),
		"View.Logs":              errorOf(v.Logs()),
		"View.Verify":            errorOf(v.Verify(ctx, log)),
	} {
		if !errors.Is(err, ErrClosed) || IsDamage(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	equal(t, "closing again", f.Close(), nil)
}

func TestOnlyTheTruncatedLogWaitsForATruncation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The second commit from the truncation's start is its first step. The writer is held there.
		var commitsUntilHold atomic.Int32
		release := make(chan struct{})
		f := newFixtureOn(t, vfs.NewMem(), "/store", true)
		f.reopen(Options{OnCommit: func(time.Duration) {
			if commitsUntilHold.Add(-1) == 0 {
				<-release
			}
		}})
		truncated, other := f.create("truncated", 0), f.create("other", 0)
		kept := f.fill(truncated, 1, 200, false)
		cut := f.fill(truncated, 20, 200, false)
		f.ok(f.Sync())

		var calls sync.WaitGroup
		commitsUntilHold.Store(2)
		calls.Go(func() { must(f.Truncate(truncated, 1, replica.ReasonLeaderBehind)) })
		synctest.Wait()

		appended := f.fill(other, 1, 200, false)
		var returned atomic.Int32
		var created replica.Log
		calls.Go(func() {
			f.ok(f.SetStatus(truncated, checkpoint.Status{State: checkpoint.Retrying}))
			returned.Add(1)
		})
		calls.Go(func() {
			created = must(f.Create(LogSpec{Identity: checkpoint.Identity{Topic: "new", Generation: 1}}))
			returned.Add(1)
		})
		synctest.Wait()
		equal(t, "the calls that did not wait", returned.Load(), 0)

		close(release)
		calls.Wait()
		tail := other + 1
		equal(t, "the new log's id", created.ID, tail+1)
		equal(t, "the state", must(f.Log(truncated)).Status.State, checkpoint.Retrying)
		f.requireBytes(truncated, kept)
		f.requireBytes(tail, cut)
		f.requireBytes(other, appended)
		f.requireBytes(created.ID, nil)
	})
}

func TestADamagedTableIsDroppedOnlyOnceNoLogUsesIt(t *testing.T) {
	f := newFixture(t, false)
	first, second := f.create("first", 0), f.create("second", 0)
	f.ok(f.Sync())
	f.fill(first, 4, 100, false)
	f.fill(second, 4, 100, false)
	f.reopen(Options{Repair: true})
	for name, firstKey := range f.db.TableFiles() {
		if engine.IsHeapKey(firstKey) {
			f.ok(os.Truncate(filepath.Join(f.dir, engine.DatabaseDir, name), 10))
		}
	}
	f.reopen(Options{Repair: true})

	f.ok(f.Prune(t.Context(), []Removal{PlanWhole(must(f.Log(first)))}))
	err := f.Reclaim(t.Context())
	equal(t, "the garbage is stuck", errors.As(err, new(*StuckGarbageError)), true)

	f.ok(f.Prune(t.Context(), []Removal{PlanWhole(must(f.Log(second)))}))
	f.ok(f.Reclaim(t.Context()))
	for name, firstKey := range f.db.TableFiles() {
		equal(t, name+" holds packs", engine.IsHeapKey(firstKey), false)
	}
}

// A cancelled Reclaim leaves its compaction behind. Close must neither race with that compaction nor outlive it.
func TestReclaimCanBeCancelledWhileItsCompactionWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var holding atomic.Bool
		release := make(chan struct{})
		f := newFixtureOn(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if holding.Load() && op.Kind == errorfs.OpCreate && disk.IsTable(op.Path) {
				<-release
			}
			return nil
		})), "/store", true)
		id := f.create("t", 0)
		f.fill(id, 2, 100, false)
		want := f.fill(id, 1, 100, false)
		f.ok(f.Prune(t.Context(), []Removal{{Log: must(f.Log(id)), Before: 2}}))

		holding.Store(true)
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- f.Reclaim(ctx) }()
		synctest.Wait()

		cancelledAt := time.Now()
		cancel()
		equal(t, "the result", <-result, context.Canceled)
		equal(t, "the time that it took", time.Since(cancelledAt), 0)

		close(release)
		f.reopen(Options{})
		f.ok(f.Reclaim(t.Context()))
		f.requireBytes(id, want)
	})
}
