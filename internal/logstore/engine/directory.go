package engine

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"replicate.example/replicate/internal/logstore/disk"
)

// The engine's entries in a store's directory. docs/storage.md describes them.
const (
	SealFile    = "SEAL"
	DatabaseDir = "db"
	reserveFile = "RESERVE"
	incomingDir = "incoming"
	damagedDir  = "damaged"
)

// sharedDirMode is for the directories inside a store. The mode of the store's own directory decides who gets in.
const sharedDirMode = 0o755

// ErrNoStore means that a directory is missing, empty or holds something else.
var ErrNoStore = errors.New("no store")

// LockedError means that another writer has the store open.
type LockedError struct {
	Dir string
	PID int // 0 if unknown, as when the writer runs in another container.
}

func (e *LockedError) Error() string {
	if e.PID == 0 {
		return fmt.Sprintf("the store in %s is in use by another process", e.Dir)
	}
	return fmt.Sprintf("the store in %s is in use by pid %d", e.Dir, e.PID)
}

func (db *DB) path(names ...string) string {
	return db.options.Volume.FS.PathJoin(append([]string{db.dir}, names...)...)
}

func (db *DB) lockDirectory() error {
	files, dir := db.options.Volume.FS, db.path(DatabaseDir)
	if err := files.MkdirAll(dir, sharedDirMode); err != nil {
		return err
	}

	releaseClaim, claimed := disk.Claim(files, dir)
	if !claimed {
		pid, _ := disk.Holder(dir)
		return &LockedError{Dir: db.dir, PID: pid}
	}

	lock, err := pebble.LockDirectory(dir, files)
	if err != nil {
		releaseClaim()
		if pid, locked := disk.Holder(dir); locked {
			return &LockedError{Dir: db.dir, PID: pid}
		}
		return fmt.Errorf("cannot lock the store in %s for writing: %w", db.dir, err)
	}

	db.lock = lock
	db.releaseLock = func() error {
		defer releaseClaim()
		return lock.Close()
	}
	return nil
}
