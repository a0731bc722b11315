package disk

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// CheckBlocks returns a file system that fails the read of a large table block whose checksum is wrong.
// The read returns what markCorrupt makes of the error.
//
// Pebble would find the same, but then sums the block 327,680 more times in search of a flipped bit.
// That takes seconds for each damaged block, and cannot be interrupted.
func CheckBlocks(files vfs.FS, markCorrupt func(error) error) vfs.FS {
	return &blockChecker{FS: files, markCorrupt: markCorrupt}
}

type blockChecker struct {
	vfs.FS
	markCorrupt func(error) error
}

func (c *blockChecker) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := c.FS.Open(name, options...)
	if err != nil || !IsTable(name) {
		return file, err
	}
	return checkedTable{File: file, markCorrupt: c.markCorrupt}, nil
}

type checkedTable struct {
	vfs.File
	markCorrupt func(error) error
}

const (
	minCheckedBlockSize = 1024
	blockChecksumSize   = 4
)

// ReadAt relies on Pebble reading each block of a local table by itself, with the block's checksum at the end.
// The only other read is that of the footer, which is too short to be checked here.
func (t checkedTable) ReadAt(block []byte, offset int64) (int, error) {
	n, err := t.File.ReadAt(block, offset)
	if n < minCheckedBlockSize || n < len(block) {
		return n, err
	}
	contents, checksum := block[:n-blockChecksumSize], block[n-blockChecksumSize:]
	if blockChecksum(contents) != binary.LittleEndian.Uint32(checksum) {
		return 0, t.markCorrupt(fmt.Errorf("the block at byte %d does not match its checksum", offset))
	}
	return n, err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// blockChecksum is the masked CRC-32C that Pebble inherits from LevelDB.
func blockChecksum(contents []byte) uint32 {
	const rotation, mask = -15, 0xa282ead8
	return bits.RotateLeft32(crc32.Checksum(contents, castagnoli), rotation) + mask
}
