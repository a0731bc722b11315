// Package engine is the storage beneath a store: it keeps packs of bytes, and an index that points at them, in
// Pebble. It knows nothing of offsets, epochs or transactions. Those rules are in package logstore.
//
// An LSM tree rewrites values whenever it merges overlapping keys, and keys made of a partition and an offset
// overlap for ever. So the engine has two kinds of data:
//
//   - A pack is a large value. Its key is its [Place] in order of arrival, so the tables that hold packs never
//     overlap and Pebble has no reason to rewrite them. All packs together are the heap.
//   - The [Index] holds small rows under keys that the engine's user chooses. It is written twice, so that a
//     damaged table costs only the packs in that table.
//
// Start at [DB], which owns a directory. A [Writer] turns changes into synced commits, and a [Reader] shows the
// database at one instant, even from another process. docs/storage.md describes the files and the keys.
package engine
