package store

import (
	"fmt"
	"iter"
	"slices"

	"replicate.example/replicate/internal/kafka/batch"
)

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

// Records yields what a consumer would read from one offset up to another. The records may be kept.
// Errors are as for Batches, and the iteration can also go on past a batch that cannot be decoded.
func (v *View) Records(log Log, from, to int64, isolation Isolation) iter.Seq2[Record, error] {
	if isolation == ReadCommitted {
		to = min(to, log.LastStableOffset())
	}
	return func(yield func(Record, error) bool) {
		ahead := lookahead{log: log, yield: yield, size: firstRun}
		for b, err := range v.Batches(log, from, to) {
			hidden := err == nil && isolation == ReadCommitted && b.Transaction.Outcome != Committed
			if !hidden && !ahead.add(b, err) {
				return
			}
		}
		ahead.finish()
	}
}

// Records decodes the batch's records within its offsets. They may be kept. A control batch has none.
// A batch that decompresses to more than 256 MiB is refused.
func (b Batch) Records() ([]Record, error) {
	records, _, err := b.appendRecords(nil, new(batch.Decoder))
	return records, err
}

// appendRecords also returns roughly how much memory the batch's records take.
func (b Batch) appendRecords(records []Record, decoder *batch.Decoder) (_ []Record, size int, _ error) {
	raw, err := batch.Next(b.Data)
	if raw == nil || raw.Control() {
		return records, 0, err
	}
	if raw.Codec() == 0 {
		raw = slices.Clone(raw)
	}
	decoded, err := decoder.Records(raw)
	if err != nil {
		return records, 0, fmt.Errorf("offsets %d to %d: %w", b.StartOffset, b.EndOffset-1, err)
	}
	records = slices.Grow(records, len(decoded))
	common := Record{
		LeaderEpoch: raw.Epoch(), ProducerID: raw.ProducerID(), ProducerEpoch: raw.ProducerEpoch(),
		Codec: raw.Codec(), Transactional: raw.Transactional(),
	}
	for _, r := range decoded {
		if size += recordOverhead + len(r.Key) + len(r.Value); r.Offset < b.StartOffset || r.Offset >= b.EndOffset {
			continue
		}
		records = append(records, common)
		record := &records[len(records)-1]
		record.Offset, record.Key, record.Value = r.Offset, r.Key, r.Value
		record.Timestamp, record.TimestampType = batch.Timestamp(r), TimestampType(r.Attrs.TimestampType())
		for _, h := range r.Headers {
			record.Headers, size = append(record.Headers, Header(h)), size+headerOverhead+len(h.Key)+len(h.Value)
		}
	}
	return records, size, nil
}
