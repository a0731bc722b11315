package logstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// The entries of a store's directory. docs/storage.md describes them.
const (
	sealFile    = "SEAL"
	reserveFile = "RESERVE"
	databaseDir = "db"
	incomingDir = "incoming"
	damagedDir  = "damaged"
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

// prepareDirectory returns the format of the store in dir, having marked an empty directory as a store if it may.
func prepareDirectory(files vfs.FS, dir string, options Options) (format Format, created bool, err error) {
	format, err = readFormat(files, dir)
	if options.MustExist || !errors.Is(err, ErrNoStore) {
		return format, false, err
	}
	format = cmp.Or(options.Format, NewestFormat)
	if format < FormatFirstRelease || format > NewestFormat {
		return 0, false, fmt.Errorf("this build cannot create a store of format %d", format)
	}
	if err := makeEmptyDirectory(files, dir); err != nil {
		return 0, false, err
	}
	return format, true, writeFormat(files, dir, format)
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
