package replica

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
	Timestamp     int64 // In milliseconds, or -1 if the record has none.
	TimestampType TimestampType
	Key, Value    []byte
	Headers       []Header

	// These come from the record's batch, and are -1 where the batch does not tell.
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
