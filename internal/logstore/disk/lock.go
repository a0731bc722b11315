package disk

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// lockName is the file that Pebble locks in its directory.
const lockName = "LOCK"

// claims lists the directories that this process has locked. The list is process-wide because the locks are:
// POSIX drops a process's lock as soon as the process closes any handle to the file. So Holder must know which lock
// files it may not open.
var claims = struct {
	sync.Mutex
	dirs map[string]bool
}{dirs: map[string]bool{}}

// Claim records that this process is about to lock a Pebble directory. It returns false if the process already has.
// A file system other than the real one has no POSIX locks, and needs no record.
func Claim(files vfs.FS, dir string) (release func(), ok bool) {
	if files != vfs.Default {
		return func() {}, true
	}
	dir = canonicalPath(dir)

	claims.Lock()
	defer claims.Unlock()
	if claims.dirs[dir] {
		return nil, false
	}
	claims.dirs[dir] = true

	release = func() {
		claims.Lock()
		defer claims.Unlock()
		delete(claims.dirs, dir)
	}
	return release, true
}

// Holder reports whether a Pebble directory is locked, without taking the lock. The process id is 0
// where the system does not tell, as across containers.
func Holder(dir string) (pid int, locked bool) {
	dir = canonicalPath(dir)

	claims.Lock()
	defer claims.Unlock()
	if claims.dirs[dir] {
		return os.Getpid(), true
	}
	return lockHolder(filepath.Join(dir, lockName))
}

func canonicalPath(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return dir
}
