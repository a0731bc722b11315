package logstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/replica"
)

// damageable is a closed store with two logs, spread over tables from both write paths.
func damageable(t *testing.T) (dir string, want map[replica.LogID][]byte) {
	f := newFixture(t, true)
	want = map[replica.LogID][]byte{f.create("a", 0): nil, f.create("b", 0): nil}
	for round := range 4 {
		for id := replica.LogID(1); id <= 2; id++ {
			want[id] = append(want[id], f.fill(id, 3, 300, round%2 == 0)...)
		}
		f.ok(f.Sync())
	}
	f.ok(f.Close())
	return f.dir, want
}

// inMemory copies a store, to be damaged.
func inMemory(t *testing.T, dir string) (*vfs.MemFS, string) {
	files, name := vfs.NewMem(), fmt.Sprintf("/%p", t)
	must(vfs.Clone(vfs.Default, files, dir, name))
	volume := disk.Of(dir)
	volume.FS = files
	t.Cleanup(disk.Mount(name, volume))
	return files, name
}

var harms = map[string]func([]byte) []byte{
	"removed":        func([]byte) []byte { return nil },
	"emptied":        func([]byte) []byte { return []byte{} },
	"halved":         func(b []byte) []byte { return b[:len(b)/2] },
	"zeroed":         func(b []byte) []byte { return make([]byte, len(b)) },
	"flipped early":  func(b []byte) []byte { b[min(10, len(b)-1)] ^= 4; return b },
	"flipped midway": func(b []byte) []byte { b[len(b)/2] ^= 4; return b },
	"flipped late":   func(b []byte) []byte { b[max(0, len(b)-20)] ^= 4; return b },
}

func harm(t *testing.T, files vfs.FS, path, how string) {
	contents := must(disk.ReadFile(files, path))
	if len(contents) == 0 && how != "removed" {
		return
	}
	err := files.Remove(path)
	if changed := harms[how](contents); changed != nil {
		err = disk.WriteFile(files, path, bytes.NewReader(changed))
	}
	equal(t, "doing harm", err, nil)
}

func refetchFrom(source map[replica.LogID][]byte, start int64, sameHistory bool) RefetchFunc {
	return func(_ context.Context, log replica.Log, from, to int64) ([]byte, bool, error) {
		_, rest := splitAt(source[log.ID], max(from, start))
		wanted, _ := splitAt(rest, to)
		return wanted, sameHistory, nil
	}
}

func TestDamageToAnyFile(t *testing.T) {
	dir, want := damageable(t)
	var names []string
	equal(t, "listing", fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}), nil)
	var lostBatches, lostIndex, refused int
	for _, name := range names {
		for how := range harms {
			t.Run(name+" "+how, func(t *testing.T) {
				files, dir := inMemory(t, dir)
				harm(t, files, filepath.Join(dir, name), how)
				tables := slices.DeleteFunc(must(files.List(filepath.Join(dir, databaseDir))), func(n string) bool { return !isTable(n) })
				v, err := OpenView(dir)
				if err != nil {
					if refused++; isTable(name) || strings.Contains(err.Error(), "\n") {
						t.Fatalf("the store does not open: %v", err)
					}
					if s, err := Open(dir, Options{}); err == nil {
						t.Fatalf("a writer opened what a reader refused: %v", s.Close())
					}
					for _, table := range tables {
						must(files.Stat(filepath.Join(dir, databaseDir, table)))
					}
					return
				}
				damaged := requireRightOrNamed(t, v, want)
				indexErr := v.VerifyIndex()
				equal(t, "closing", v.Close(), nil)
				if damaged {
					lostBatches++
				} else if indexErr != nil {
					lostIndex++
				}
				requireRepair(t, dir, want)
			})
		}
	}
	if lostBatches == 0 || lostIndex == 0 || refused == 0 {
		t.Errorf("%d harms hit batches, %d the index, and %d stores were refused", lostBatches, lostIndex, refused)
	}
}

// requireRightOrNamed checks that each batch is either read as it was written, or named as damaged by a read and by Verify.
func requireRightOrNamed(t *testing.T, v *View, want map[replica.LogID][]byte) (damaged bool) {
	for id, all := range want {
		log := must(v.Log(id))
		got, errs := raw(v, log)
		problems := must(v.Verify(t.Context(), log))
		for b := range batch.All(all) {
			covers := func(d *replica.DamageError) bool {
				return d.Log == log.Identity && d.StartOffset <= b.LastOffset() && b.End() <= d.EndOffset
			}
			named := slices.ContainsFunc(errs, func(err error) bool {
				d, ok := errors.AsType[*replica.DamageError](err)
				return ok && covers(d)
			})
			var read bool
			if got, read = bytes.CutPrefix(got, b); read == named || named != slices.ContainsFunc(problems, covers) {
				t.Fatalf("offset %d of %s: read %t, with errors %v and problems %v", b.LastOffset(), log.Identity, read, errs, problems)
			}
			damaged = damaged || named
		}
		equal(t, "bytes that were never written", len(got), 0)
	}
	return damaged
}

func requireRepair(t *testing.T, dir string, want map[replica.LogID][]byte) {
	f := &fixture{t: t, dir: dir}
	f.reopen(Options{Repair: true})
	defer func() { f.ok(f.Close()) }()
	must(f.Repair(t.Context(), refetchFrom(want, 0, false)))
	f.reopen(Options{})
	f.look(func(v *View) {
		f.ok(v.VerifyIndex())
		equal(t, "damage after the repair", requireRightOrNamed(t, v, want), false)
	})
	equal(t, "the events", f.events(), "")
}

func TestRepairRecordsWhatTheSourceLacks(t *testing.T) {
	for name, c := range map[string]struct {
		sourceStart        int64
		other, sameHistory bool
		records, events    string
	}{
		"all is there":           {0, false, false, "0 1 2 3 4 5", ""},
		"all has expired":        {9, false, true, "4 5", "gap 0-4 damage"},
		"some has expired":       {2, false, true, "2 3 4 5", "gap 0-4 damage"},
		"the rest is not proven": {2, false, false, "4 5", "gap 0-4 damage"},
		"other records":          {0, true, false, "4 5", "gap 0-4 damage"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, false)
			id := f.create("t", 0)
			source := f.fill(id, 4, 100, true)
			f.ok(f.Sync())
			for table, firstKey := range tablesOf(f.db) {
				if firstKey[0] == heapSpace {
					f.ok(os.Remove(filepath.Join(f.dir, databaseDir, table)))
				}
			}
			if f.fill(id, 2, 100, false); c.other {
				source = slices.Concat(data(0, 0, 1, "other").Bytes(), data(0, 2, 3, "other").Bytes())
			}
			f.reopen(Options{Repair: true})
			repaired := must(f.Repair(t.Context(), refetchFrom(map[replica.LogID][]byte{id: source}, c.sourceStart, c.sameHistory)))
			if len(repaired) != 1 || repaired[0].EndOffset != 4 || repaired[0].Restored != (c.events == "") {
				t.Errorf("repaired %+v", repaired)
			}
			equal(t, "the records", f.offsets(id, 0, replica.ReadCommitted), c.records)
			equal(t, "the events", f.events(), c.events)
		})
	}
}

func TestALostWriteAheadLogIsNoticed(t *testing.T) {
	f := newFixture(t, false)
	f.fill(f.create("t", 0), 3, 100, false)
	f.ok(f.Sync())
	f.ok(f.writer.seal())
	for _, how := range []string{"removed", "emptied", "halved", "flipped late"} {
		t.Run(how, func(t *testing.T) {
			files, dir := inMemory(t, f.dir)
			for _, name := range must(files.List(filepath.Join(dir, databaseDir))) {
				if strings.HasSuffix(name, ".log") {
					harm(t, files, filepath.Join(dir, databaseDir, name), how)
				}
			}
			_, err := OpenView(dir)
			fails(t, err, "is damaged")
			equal(t, "giving up those commits", files.Remove(filepath.Join(dir, sealFile)), nil)
			equal(t, "closing", must(OpenView(dir)).Close(), nil)
		})
	}
}

// Checksums cannot catch an index that was written wrongly.
func TestVerifyHoldsTheIndexAgainstTheBatches(t *testing.T) {
	for problem, spoil := range map[string]func(*change, *replica.Log){
		"the checkpoint does not match":  func(_ *change, log *replica.Log) { log.Bytes++ },
		"the epoch cache does not match": func(_ *change, log *replica.Log) { log.Epochs = log.Epochs.TruncateFromEnd(2) },
		"the epoch cache reaches past":   func(_ *change, log *replica.Log) { log.Epochs = log.Epochs.Assign(9, 9) },
		"the transaction index does not match": func(c *change, log *replica.Log) {
			putTransaction(c, log.ID, replica.Transaction{ProducerID: 7, FirstOffset: 0, EndOffset: 2, Outcome: replica.Committed})
		},
		"names a marker that is not there": func(c *change, log *replica.Log) {
			putTransaction(c, log.ID, replica.Transaction{ProducerID: 8, FirstOffset: 0, EndOffset: 3, Outcome: replica.Aborted})
		},
		"the transaction index does not match t": func(c *change, log *replica.Log) { c.deleteRange(rowsFrom(log.ID, transactionRows, 0)) },
	} {
		f := newFixture(t, true)
		id := f.create("t", 0)
		f.append(id, data(0, 0, 0, "").In(7), marker(0, 1, 7, false), data(1, 2, 2, ""))
		c := change{logs: []replica.Log{must(f.Log(id))}}
		spoil(&c, &c.logs[0])
		f.ok(f.commit(c))
		v := must(f.View())
		if found := fmt.Sprint(must(v.Verify(t.Context(), must(v.Log(id))))); !strings.Contains(found, problem) {
			t.Errorf("found %s, want %q", found, problem)
		}
		f.ok(v.Close())
	}
}

func TestATableThatCannotBeOpenedIsNotGivenUp(t *testing.T) {
	dir, want := damageable(t)
	files, dir := inMemory(t, dir)
	var refuse atomic.Bool
	t.Cleanup(disk.Mount(dir, disk.Volume{Now: time.Now, Miniature: true, FS: errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if refuse.Load() && op.Kind == errorfs.OpOpen && isTable(op.Path) {
			return &fs.PathError{Op: "open", Path: op.Path, Err: syscall.EMFILE}
		}
		return nil
	}))}))
	f := &fixture{t: t, dir: dir}
	f.reopen(Options{Repair: true})
	f.ok(f.index().compareCopies()) // The index's tables are open from here on.
	refuse.Store(true)
	_, err := f.Repair(t.Context(), refetchFrom(nil, 0, false))
	fails(t, err, "too many open files")
	refuse.Store(false)
	f.ok(f.Close())
	requireRepair(t, dir, want)
}
