package store

import "replicate.example/replicate/internal/replica"

// Batch is a stored record batch.
type Batch struct {
	// Data is the batch as the leader sent it. The bytes are written over when the iteration moves on.
	Data []byte

	// StartOffset and EndOffset are the offsets that the batch stands for in this read. Records outside them must be
	// passed over: those lie outside the range that was asked for, or the source had deleted them.
	StartOffset, EndOffset int64

	Transaction Transaction // The zero value outside a transaction.
}

// Records decodes the batch's records within its offsets. The caller may keep them. A control batch has none.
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
	Committed  Outcome = iota
	Aborted            // An abort marker ended the transaction.
	Undecided          // The source lost the transaction's marker before the mirror could fetch it.
	Unfinished         // The transaction is still open at the log end.
)

// Transaction is one producer's transaction in one log.
type Transaction struct {
	ProducerID  int64
	FirstOffset int64

	// EndOffset is the offset after the transaction's marker. For an Undecided transaction it is the offset
	// at which the mirror gave up on the marker, and for an Unfinished one it is the log end.
	EndOffset int64

	Outcome Outcome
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

	Codec         int8 // The compression of the record's batch: 0 for none, then gzip, snappy, lz4 and zstd.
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
	return Batch{
		Data:        b.Data,
		StartOffset: b.StartOffset,
		EndOffset:   b.EndOffset,
		Transaction: publicTransaction(b.Transaction),
	}
}

func publicTransaction(t replica.Transaction) Transaction {
	return Transaction{
		ProducerID:  t.ProducerID,
		FirstOffset: t.FirstOffset,
		EndOffset:   t.EndOffset,
		Outcome:     Outcome(t.Outcome),
	}
}

func publicRecord(r replica.Record) Record {
	return Record{
		Offset:        r.Offset,
		Timestamp:     r.Timestamp,
		TimestampType: TimestampType(r.TimestampType),
		Key:           r.Key,
		Value:         r.Value,
		Headers:       convertAll(r.Headers, func(h replica.Header) Header { return Header(h) }),
		LeaderEpoch:   r.LeaderEpoch,
		ProducerID:    r.ProducerID,
		ProducerEpoch: r.ProducerEpoch,
		Codec:         r.Codec,
		Transactional: r.Transactional,
	}
}
