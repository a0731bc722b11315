//go:build unix

package disk

import (
	"os"
	"sync"
	"syscall"
)

// lockHolder asks the kernel whether a lock on the file would be refused, and for whose sake.
func lockHolder(name string) (pid int, locked bool) {
	file, err := os.Open(name)
	if err != nil {
		return 0, false
	}
	defer file.Close()

	lock := syscall.Flock_t{Type: syscall.F_RDLCK}
	err = syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock)
	if err != nil || lock.Type == syscall.F_UNLCK {
		return 0, false
	}
	return max(0, int(lock.Pid)), true
}

// handleLimit is how many tables a reader holds open: half of the files that the process may have open.
var handleLimit = sync.OnceValue(func() int {
	const ifUnknown, atMost = 128, 1 << 20
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return ifUnknown
	}
	return int(min(limit.Cur/2, atMost))
})
