package logstore

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// The entries of a store's directory. docs/storage.md describes them.
const (
	formatFile  = "FORMAT"
	sealFile    = "SEAL"
	reserveFile = "RESERVE"
	databaseDir = "db"
	incomingDir = "incoming"
	damagedDir  = "damaged"
)

const (
	formatPrefix = "replicate store format "
	format       = 1
)

// ErrNoStore means that a directory is missing, empty or holds something else.
var ErrNoStore = errors.New("no store")

// LockedError means that another writer has the store open.
type LockedError struct {
	Dir string
	PID int // 0 if unknown, as when it runs in another container.
}

func (e *LockedError) Error() string {
	if e.PID == 0 {
		return fmt.Sprintf("the store in %s is in use by another process", e.Dir)
	}
	return fmt.Sprintf("the store in %s is in use by pid %d", e.Dir, e.PID)
}

func checkFormat(files vfs.FS, dir string) error {
	name := files.PathJoin(dir, formatFile)
	text, err := disk.ReadFile(files, name)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := files.Stat(files.PathJoin(dir, sealFile)); err == nil {
			return fmt.Errorf("%s is missing: restore it from a copy, or finish the copy that made this directory", name)
		}
		return fmt.Errorf("%w in %s", ErrNoStore, dir)
	} else if err != nil {
		return err
	}
	digits, ours := strings.CutPrefix(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), formatPrefix)
	found, err := strconv.Atoi(digits)
	switch {
	case !ours || err != nil || found < 1:
		return fmt.Errorf("%s is damaged or not ours: it should hold a line such as %q", name, formatPrefix+strconv.Itoa(format))
	case found > format:
		return fmt.Errorf("the store in %s has format %d, and this build reads up to %d: upgrade replicate", dir, found, format)
	}
	return nil
}

func writeFormat(files vfs.FS, dir string) error {
	return disk.ReplaceFile(files, files.PathJoin(dir, formatFile), strings.NewReader(formatPrefix+strconv.Itoa(format)+"\n"))
}

// prepareDirectory checks that dir is a store, or marks an empty one as a store.
func prepareDirectory(files vfs.FS, dir string, mustExist bool) (created bool, err error) {
	if err := checkFormat(files, dir); mustExist || !errors.Is(err, ErrNoStore) {
		return false, err
	}
	if err := makeEmptyDirectory(files, dir); err != nil {
		return false, err
	}
	return true, writeFormat(files, dir)
}

func makeEmptyDirectory(files vfs.FS, dir string) error {
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return makeDirectory(files, dir)
	} else if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		// A fresh file system has the first, and a creation that crashed leaves the second.
		if name != "lost+found" && name != formatFile+disk.TempSuffix {
			return fmt.Errorf("%s already holds other files, such as %q: choose a new or empty directory", dir, name)
		}
	}
	return nil
}

func makeDirectory(files vfs.FS, dir string) error {
	parent := files.PathDir(strings.TrimRight(dir, "/"))
	if _, err := files.Stat(parent); errors.Is(err, fs.ErrNotExist) {
		if err := makeDirectory(files, parent); err != nil {
			return err
		}
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return disk.SyncDir(files, parent)
}

func (s *Store) path(names ...string) string {
	return s.volume.FS.PathJoin(append([]string{s.dir}, names...)...)
}

func (s *Store) lock() (*pebble.Lock, error) {
	files, dir := s.volume.FS, s.path(databaseDir)
	// The store's own mode decides who gets in.
	if err := files.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	var lock *pebble.Lock
	var err error
	release, ok := disk.Claim(files, dir)
	if ok {
		if lock, err = pebble.LockDirectory(dir, files); err == nil {
			s.unlock = func() error { defer release(); return lock.Close() }
			return lock, nil
		}
		release()
	}
	if pid, locked := disk.Holder(dir); locked || !ok {
		return nil, &LockedError{Dir: s.dir, PID: pid}
	}
	return nil, fmt.Errorf("cannot lock the store in %s for writing: %w", s.dir, err)
}
