package disk

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const lockName = "LOCK"

// held lists the directories that this process has locked. POSIX drops a process's lock when it closes
// any handle to the file, so we must know not to look at our own.
var held = struct {
	sync.Mutex
	dirs map[string]bool
}{dirs: map[string]bool{}}

func canonical(dir string) string {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return dir
}

// Claim notes that this process is about to lock a Pebble directory. It fails if it already has.
func Claim(files vfs.FS, dir string) (release func(), ok bool) {
	if files != vfs.Default {
		return func() {}, true
	}
	dir = canonical(dir)
	held.Lock()
	defer held.Unlock()
	if held.dirs[dir] {
		return nil, false
	}
	held.dirs[dir] = true
	return func() {
		held.Lock()
		defer held.Unlock()
		delete(held.dirs, dir)
	}, true
}

// Holder reports whether a Pebble directory is locked, without taking the lock. The process id is 0
// where the system does not tell, as across containers.
func Holder(dir string) (pid int, locked bool) {
	dir = canonical(dir)
	held.Lock()
	defer held.Unlock()
	if held.dirs[dir] {
		return os.Getpid(), true
	}
	return lockHolder(filepath.Join(dir, lockName))
}
