package disk

import (
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// setDirect turns direct I/O on or off, and reports whether the file system agreed.
func setDirect(f vfs.File, on bool) bool {
	if f.Fd() == vfs.InvalidFd {
		return false
	}
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	if err != nil {
		return false
	}
	if flags &^= unix.O_DIRECT; on {
		flags |= unix.O_DIRECT
	}
	_, err = unix.FcntlInt(f.Fd(), unix.F_SETFL, flags)
	return err == nil
}

// hugePages maps chunks for the life of the process. Where the system grants no huge pages they are ordinary memory.
func hugePages(count int) (pages []*chunk) {
	memory, err := unix.Mmap(-1, 0, (count+1)*chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	aligned := memory[-uintptr(unsafe.Pointer(&memory[0]))%chunkSize:]
	for i := range count {
		pages = append(pages, (*chunk)(aligned[i*chunkSize:]))
	}
	return pages
}
