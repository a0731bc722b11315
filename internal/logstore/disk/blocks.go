package disk

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// CheckBlocks fails the read of a large table block whose checksum is wrong, with an error that mark returns.
//
// Pebble would find the same, but then sums the block 327,680 more times in search of a flipped bit.
// That takes seconds for each damaged block, and cannot be interrupted.
func CheckBlocks(files vfs.FS, mark func(error) error) vfs.FS { return &blockChecker{files, mark} }

type blockChecker struct {
	vfs.FS
	mark func(error) error
}

func (c *blockChecker) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := c.FS.Open(name, options...)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	return checkedTable{f, c.mark}, nil
}

type checkedTable struct {
	vfs.File
	mark func(error) error
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ReadAt relies on Pebble reading each block of a local table by itself, with its checksum at the end.
// The only other such read is the footer's, which is short.
func (t checkedTable) ReadAt(block []byte, offset int64) (int, error) {
	const smallest, mask = 1024, 0xa282ead8
	n, err := t.File.ReadAt(block, offset)
	if n < smallest || n < len(block) {
		return n, err
	}
	if bits.RotateLeft32(crc32.Checksum(block[:n-4], castagnoli), -15)+mask != binary.LittleEndian.Uint32(block[n-4:]) {
		return 0, t.mark(fmt.Errorf("the block at byte %d does not match its checksum", offset))
	}
	return n, err
}
