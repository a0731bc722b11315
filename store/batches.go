package store

import "replicate.example/replicate/internal/replica"

// Batch is a stored record batch.
type Batch struct {
	Data []byte // As the leader sent it. It is written over when the iteration moves on.

	// The offsets that it stands for in this read. Records outside them must be passed over: they lie
	// outside the range asked for, or the source had deleted them.
	StartOffset, EndOffset int64

	Transaction Transaction // The zero value outside a transaction.
}

// Records decodes the batch's records within its offsets. They may be kept. A control batch has none.
// A batch that decompresses to more than 256 MiB is refused.
func (b Batch) Records() ([]Record, error) {
	stored := replica.Batch{Data: b.Data, StartOffset: b.StartOffset, EndOffset: b.EndOffset}
	records, err := stored.Records()
	return convertAll(records, publicRecord), err
}

// Outcome says how a transaction ended.
type Outcome int8

// The outcomes of a transaction. A batch outside any transaction counts as Committed.
const (
	Committed Outcome = iota
	Aborted
	Undecided // Its marker was lost before we could fetch it.
	Unfinished
)

// Transaction is one producer's transaction in one log.
type Transaction struct {
	ProducerID  int64
	FirstOffset int64
	EndOffset   int64 // After its marker; for an Undecided one, where we gave up; for an Unfinished one, the log end.
	Outcome     Outcome
}

// TimestampType says who set a record's timestamp.
type TimestampType int8

// The types of timestamp.
const (
	NoTimestamp   TimestampType = -1 // Message format 0 has none.
	CreateTime    TimestampType = 0
	LogAppendTime TimestampType = 1
)

// Record is a decoded record. A nil key or value is null, which differs from empty.
type Record struct {
	Offset        int64
	Timestamp     int64 // In milliseconds; -1 if there is none.
	TimestampType TimestampType
	Key, Value    []byte
	Headers       []Header

	// These are -1 where unknown.
	LeaderEpoch   int32
	ProducerID    int64
	ProducerEpoch int16

	Codec         int8 // Of its batch: 0 for none, then gzip, snappy, lz4 and zstd.
	Transactional bool
}

// Header is a record header.
type Header struct {
	Key   string
	Value []byte
}

// Isolation is a consumer's isolation level.
type Isolation int8

// The isolation levels.
const (
	ReadCommitted   Isolation = iota // Hide aborted and undecided transactions, and stop at the last stable offset.
	ReadUncommitted                  // Show every record.
)

func publicBatch(b replica.Batch) Batch {
	t := b.Transaction
	return Batch{
		Data: b.Data, StartOffset: b.StartOffset, EndOffset: b.EndOffset,
		Transaction: Transaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset, EndOffset: t.EndOffset, Outcome: Outcome(t.Outcome)},
	}
}

func publicRecord(r replica.Record) Record {
	return Record{
		Offset: r.Offset, Timestamp: r.Timestamp, TimestampType: TimestampType(r.TimestampType),
		Key: r.Key, Value: r.Value, Headers: convertAll(r.Headers, func(h replica.Header) Header { return Header(h) }),
		LeaderEpoch: r.LeaderEpoch, ProducerID: r.ProducerID, ProducerEpoch: r.ProducerEpoch,
		Codec: r.Codec, Transactional: r.Transactional,
	}
}
