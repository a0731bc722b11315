package main

import (
	"runtime/debug"

	"replicate.example/replicate/internal/logstore/disk"
)

// The garbage collector's settings hold for the whole process, so only a command may change them.

// limitMemory aims the garbage collector at a size for the whole process. A fetch response is garbage as
// soon as it is stored, so without a limit the heap would grow to twice what is in use.
func limitMemory(processBytes int64) {
	// The last eighth goes towards the program's own pages. The store's write buffers lie outside the heap.
	heapBytes := processBytes/8*7 - disk.StreamMemory
	debug.SetMemoryLimit(heapBytes)
}

// collectRarely suits a command that holds a few MiB while gigabytes pass through. With the default
// settings, such a command would collect garbage a hundred times a second.
func collectRarely() {
	const (
		heapGrowthPercent = 400
		processBytes      = 256 << 20
	)
	debug.SetGCPercent(heapGrowthPercent)
	limitMemory(processBytes)
}
