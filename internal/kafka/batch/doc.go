// Package batch reads Kafka's record batches in place, in message formats 0, 1 and 2, and builds new ones.
//
// The mirror stores each batch as the leader sent it, so most callers need only the header, and never
// decompress. Start at [Next] and the methods of [Batch].
//
//	batch.go    splitting bytes into batches, checksums, and the header's fields
//	records.go  decoding the records, and transaction markers
//	compare.go  whether two batches were the same before compaction
//	entries.go  splitting a batch into records that can move to another batch
//	encode.go   building batches
//	stamp.go    changing a header in place, for a restore or an export
package batch
