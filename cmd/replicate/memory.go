package main

import (
	"runtime/debug"

	"replicate.example/replicate/internal/logstore/disk"
)

// limitMemory aims the garbage collector at a size for the whole process. Replies become garbage at
// once, so without a limit the heap would double. The last eighth goes towards the program's own pages.
func limitMemory(size int64) { debug.SetMemoryLimit(size/8*7 - disk.StreamMemory) }

// collectRarely suits a command that holds a few MiB while gigabytes pass through. By default it would
// collect a hundred times a second.
func collectRarely() {
	debug.SetGCPercent(400)
	limitMemory(256 << 20)
}
