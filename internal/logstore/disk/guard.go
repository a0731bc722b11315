package disk

import (
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Guard turns the first failed write into a power cut.
//
// Pebble answers a failed log write by ending the process, and a failed flush by retrying for ever,
// which hangs Close. So it is never told. From the first failure on, nothing more reaches the disk and
// every write pretends to succeed: the files stay as a crash at that instant would leave them, and Pebble
// shuts down normally. The owner must check Err before it believes any result.
type Guard struct {
	vfs.FS
	makeRoom func() bool

	once   sync.Once
	err    error
	failed chan struct{}
}

// NewGuard guards a file system. On a full disk, it retries a write if makeRoom reports that it freed something.
func NewGuard(files vfs.FS, makeRoom func() bool) *Guard {
	return &Guard{FS: files, makeRoom: makeRoom, failed: make(chan struct{})}
}

// Fail cuts the power. The first cause is kept.
func (g *Guard) Fail(cause error) {
	g.once.Do(func() {
		g.err = cause
		close(g.failed)
	})
}

// Failed is closed once the power is cut.
func (g *Guard) Failed() <-chan struct{} { return g.failed }

// Err returns the cause of the failure, or nil.
func (g *Guard) Err() error {
	select {
	case <-g.failed:
		return g.err
	default:
		return nil
	}
}

// attempt runs an operation that must not be repeated: after a failed sync the kernel has dropped the pages.
func (g *Guard) attempt(operation func() error) error {
	if g.Err() == nil {
		if err := operation(); err != nil {
			g.Fail(err)
		}
	}
	return nil
}

func (g *Guard) attemptWithRoom(operation func() error) error {
	return g.attempt(func() error {
		err := operation()
		if errors.Is(err, syscall.ENOSPC) && g.makeRoom() {
			return operation()
		}
		return err
	})
}

// Create implements vfs.FS.
func (g *Guard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// Pebble syncs a new manifest but not its name, so a power loss could leave only the marker that points to it.
	if strings.HasPrefix(g.PathBase(name), "marker.") {
		_ = SyncDir(g, g.PathDir(name))
	}
	var f vfs.File
	_ = g.attemptWithRoom(func() (err error) {
		f, err = g.FS.Create(name, category)
		return err
	})
	if g.Err() != nil {
		if f != nil {
			_ = f.Close()
		}
		return g.stub()
	}
	return &guardedFile{f, g}, nil
}

// OpenDir implements vfs.FS.
func (g *Guard) OpenDir(name string) (vfs.File, error) {
	f, err := g.FS.OpenDir(name)
	if err != nil {
		g.Fail(err)
		return g.stub()
	}
	return &guardedFile{f, g}, nil
}

func (g *Guard) stub() (vfs.File, error) {
	f, err := vfs.NewMem().Create("stub", vfs.WriteCategoryUnspecified)
	return &guardedFile{f, g}, err
}

// Rename implements vfs.FS.
func (g *Guard) Rename(from, to string) error {
	return g.attemptWithRoom(func() error { return g.FS.Rename(from, to) })
}

// MkdirAll implements vfs.FS.
func (g *Guard) MkdirAll(dir string, perm os.FileMode) error {
	return g.attemptWithRoom(func() error { return g.FS.MkdirAll(dir, perm) })
}

// Link implements vfs.FS. Its errors pass, because Pebble copies where there are no hard links.
func (g *Guard) Link(from, to string) error {
	if g.Err() != nil {
		return nil
	}
	return g.FS.Link(from, to)
}

// Remove implements vfs.FS.
func (g *Guard) Remove(name string) error {
	return g.attempt(func() error {
		if err := g.FS.Remove(name); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
}

// Unwrap implements vfs.FS.
func (g *Guard) Unwrap() vfs.FS { return g.FS }

type guardedFile struct {
	vfs.File
	guard *Guard
}

func (f *guardedFile) Write(p []byte) (int, error) {
	size := len(p)
	return size, f.guard.attemptWithRoom(func() error {
		n, err := f.File.Write(p)
		p = p[n:]
		return err
	})
}

func (f *guardedFile) Sync() error     { return f.guard.attempt(f.File.Sync) }
func (f *guardedFile) SyncData() error { return f.guard.attempt(f.File.SyncData) }

func (f *guardedFile) SyncTo(length int64) (full bool, err error) {
	err = f.guard.attempt(func() error {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

// Preallocate does nothing: Pebble would hold a memtable's worth of disk for each log file, however empty.
func (f *guardedFile) Preallocate(int64, int64) error { return nil }

func (f *guardedFile) Close() error {
	if err := f.File.Close(); err != nil {
		f.guard.Fail(err)
	}
	return nil
}
