package logstore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable/block"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/replica"
)

// View is a store's durable state at one instant. It is safe for concurrent use.
// Until it is closed, the files that it reads keep their disk space even if the writer deletes them.
type View struct {
	index  index
	format Format
	live   bool // A writer had the store open.
	close  func() error

	// Set by OpenView alone.
	db     *pebble.DB
	frozen *disk.Frozen
	seal   seal
}

// OpenView opens the store in dir for reading. It takes no lock and writes nothing, so it works
// beside a running mirror, on a full disk and on a read-only mount.
func OpenView(dir string) (*View, error) {
	volume := disk.Of(dir)
	if _, err := readFormat(volume.FS, dir); err != nil {
		return nil, err
	}
	const tries = 20
	for try := 1; ; try++ {
		// The seal is read first, so that it cannot be ahead of the files.
		sealed, err := readSeal(volume.FS, dir)
		if err != nil {
			return nil, err
		}
		frozen, err := disk.Freeze(volume.FS, volume.FS.PathJoin(dir, databaseDir))
		if err != nil {
			return nil, unopenable(dir, err)
		}
		v := &View{frozen: frozen, seal: sealed, close: frozen.Close}
		whole, err := v.open(volume, dir)
		final := whole || try == tries || !frozen.Moved()
		if final && err == nil {
			return v, nil
		}
		if _ = v.Close(); final {
			return nil, err
		}
	}
}

// open reports whether every table is there. One that is not is either damage, which is reported when
// it is read, or a race with the writer.
func (v *View) open(volume disk.Volume, dir string) (whole bool, err error) {
	defer recoverDamage(dir, &err)
	// The format is read again after the files were frozen, so that it cannot be behind them.
	if v.format, err = readFormat(volume.FS, dir); err != nil {
		return false, err
	}
	if err := v.seal.checkManifest(v.frozen, dir); err != nil {
		return false, err
	}
	options := engineOptions(v.frozen, sizesFor(volume, 128<<20), block.NoCompression, slog.New(slog.DiscardHandler))
	options.ReadOnly = true
	database := v.frozen.PathJoin(dir, databaseDir)
	if v.db, err = pebble.Open(database, options); err != nil {
		if names, _ := v.frozen.List(database); v.seal.Manifest == "" && !slices.ContainsFunc(names, isTable) {
			return false, fmt.Errorf("%w in %s yet: its creation has not finished", ErrNoStore, dir)
		}
		return false, unopenable(dir, err)
	}
	v.index = index{v.db.NewIter, dir}
	v.close = func() error { return errors.Join(v.db.Close(), v.frozen.Close()) }
	_, v.live = disk.Holder(database)

	var position heapPosition
	if err := v.index.get(positionKey, position.decode); err != nil {
		return false, err
	}
	if err := v.seal.checkCommits(dir, position.commits); err != nil {
		return false, err
	}
	for name := range tablesOf(v.db) {
		if !v.frozen.Has(name) {
			return false, nil
		}
	}
	return true, nil
}

// View returns the store's durable state now. It is cheap.
func (s *Store) View() (*View, error) {
	select {
	case <-s.writer.stopped:
		return nil, ErrClosed
	default:
	}
	// Pebble shows a commit before it is synced. An iterator, unlike a snapshot, does not keep
	// compactions from dropping what has been deleted.
	s.writer.committing.RLock()
	root, err := s.db.NewIter(nil)
	s.writer.committing.RUnlock()
	if err != nil {
		return nil, err
	}
	if err := s.Err(); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	var mu sync.Mutex
	clone := func(options *pebble.IterOptions) (*pebble.Iterator, error) {
		mu.Lock()
		defer mu.Unlock()
		return root.Clone(pebble.CloneOptions{IterOptions: options})
	}
	return &View{index: index{clone, s.dir}, format: s.Format(), live: true, close: root.Close}, nil
}

// Close releases the view.
func (v *View) Close() error {
	release := v.close
	v.close = func() error { return nil }
	return release()
}

// Live reports whether a process had the store open for writing when the view was taken.
func (v *View) Live() bool { return v.live }

// Logs returns every log, set-aside tails included, by topic, partition and generation.
func (v *View) Logs() ([]replica.Log, error) { return v.settle(v.index.logs()) }

// Log returns one log, or ErrNoLog.
func (v *View) Log(id replica.LogID) (replica.Log, error) {
	logs, err := v.settle(v.index.logsBetween(id, id+1))
	if err != nil {
		return replica.Log{}, err
	}
	if len(logs) == 0 {
		return replica.Log{}, fmt.Errorf("%w: id %d", replica.ErrNoLog, id)
	}
	return logs[0], nil
}

// settle corrects the states that a mirror left behind when it was killed.
func (v *View) settle(logs []replica.Log, err error) ([]replica.Log, error) {
	for i := range logs {
		if status := &logs[i].Status; !v.live && status.State.Active() {
			status.State = checkpoint.Stopped
			status.Error = cmp.Or(status.Error, "the mirror did not stop cleanly, or this is a copy taken while it ran")
		}
	}
	return logs, err
}
