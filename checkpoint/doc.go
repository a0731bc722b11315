// Package checkpoint defines a log's identity and its durable fetch state, and their encoding.
//
// A log is one generation of one partition, as a store holds it. Its [Identity] says which partition and
// generation that is. Its [Checkpoint] says which offsets the log has, and what the mirror last learnt from
// the leader. Start at [Checkpoint]. The package does no I/O.
package checkpoint
