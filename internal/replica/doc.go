// Package replica names what a backup holds of a partition: its logs, their batches and records, and
// the gaps, events, transactions and group offsets that go with them.
//
// These are plain values, which the store, the archive and every reader share. Start at [Log].
//
// The rules on which the store and the archive must agree are here too, with no I/O: [Cut] says how a
// truncation divides a log, and [TransactionTracker] says which transactions are open.
package replica
