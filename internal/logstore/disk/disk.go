// Package disk holds the file systems that the store puts beneath Pebble.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Volume is where a store lives. Tests mount their own to crash it, fail it and move its clock.
type Volume struct {
	FS        vfs.FS
	Now       func() time.Time
	Miniature bool // Shrink every size threshold, so that a few kilobytes reach every write path.
}

var mounts sync.Map

// Mount puts the store directory on a volume until the returned function is called.
func Mount(dir string, v Volume) (unmount func()) {
	mounts.Store(dir, v)
	return func() { mounts.Delete(dir) }
}

// Of returns the volume of a store directory: the real disk and clock, unless one was mounted.
func Of(dir string) Volume {
	if v, ok := mounts.Load(dir); ok {
		return v.(Volume)
	}
	return Local()
}

// Local returns the real file system and the real clock.
func Local() Volume {
	return Volume{FS: vfs.Default, Now: time.Now}
}

// ReadFile returns a file's contents.
func ReadFile(files vfs.FS, name string) ([]byte, error) {
	f, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

// WriteFile creates a file and syncs it, but not its directory.
func WriteFile(files vfs.FS, name string, contents io.Reader) error {
	f, err := files.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, contents, make([]byte, 64<<10))
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// TempSuffix ends the name of a file that ReplaceFile has not finished.
const TempSuffix = ".tmp"

// ReplaceFile writes a file durably, so that a crash leaves the old contents or the new.
func ReplaceFile(files vfs.FS, name string, contents io.Reader) error {
	if err := WriteFile(files, name+TempSuffix, contents); err != nil {
		return err
	}
	if err := files.Rename(name+TempSuffix, name); err != nil {
		return err
	}
	return SyncDir(files, files.PathDir(name))
}

// SyncDir makes a directory's entries durable.
func SyncDir(files vfs.FS, dir string) error {
	d, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// SyncReadOnly makes durable what another process has written to a file that we only read.
func SyncReadOnly(f vfs.File) error {
	err := f.Sync()
	// Read-only mounts refuse, and have nothing to sync. Windows refuses any read-only handle.
	if errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) ||
		runtime.GOOS == "windows" && errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
