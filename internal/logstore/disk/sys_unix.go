//go:build unix

package disk

import (
	"os"
	"sync"
	"syscall"
)

func lockHolder(name string) (pid int, locked bool) {
	f, err := os.Open(name)
	if err != nil {
		return 0, false
	}
	defer f.Close()
	lock := syscall.Flock_t{Type: syscall.F_RDLCK}
	if syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &lock) != nil || lock.Type == syscall.F_UNLCK {
		return 0, false
	}
	return max(0, int(lock.Pid)), true
}

// handleLimit is how many tables a reader holds open: half of what the process may.
var handleLimit = sync.OnceValue(func() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 128
	}
	return int(min(limit.Cur/2, 1<<20))
})
