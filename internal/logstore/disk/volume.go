package disk

import (
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Volume is the file system and the clock of a store. Tests pass their own to crash a store, fail it and move
// its clock.
type Volume struct {
	FS        vfs.FS
	Now       func() time.Time
	Miniature bool // Shrink every size threshold, so that a few kilobytes reach every write path.
}

// Local returns the real file system and the real clock.
func Local() Volume {
	return Volume{FS: vfs.Default, Now: time.Now}
}
