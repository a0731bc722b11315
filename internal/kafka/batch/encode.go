package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	baseTimestampAt = 27

	// Overhead is the most that a batch of one record adds to that record's Body.
	Overhead = recordsAt + 1 + 2*binary.MaxVarintLen32 + binary.MaxVarintLen64
)

// Entry is a record that can move to another batch. Its contents are never decoded, so they cannot change.
type Entry struct {
	Offset, Timestamp int64
	Body              []byte // The key, value and headers, in format 2.
}

// NewEntry returns a record without headers. A nil key or value is null.
func NewEntry(offset, timestamp int64, key, value []byte) Entry {
	return Entry{offset, timestamp, append(appendNullable(appendNullable(nil, key), value), 0)}
}

func appendNullable(out, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(out, -1)
	}
	return append(binary.AppendVarint(out, int64(len(field))), field...)
}

// HasKey reports whether the key is other than null.
func (e Entry) HasKey() bool {
	size, _ := binary.Varint(e.Body)
	return size >= 0
}

// Entries returns the records from one offset up to another, with the timestamps that a consumer sees.
// They may share the batch's bytes.
func (b Batch) Entries(from, to int64) ([]Entry, error) {
	read := b.entries
	if b.Magic() < 2 {
		read = b.oldEntries
	}
	entries, err := read()
	return slices.DeleteFunc(entries, func(e Entry) bool { return e.Offset < from || e.Offset >= to }), err
}

func (b Batch) oldEntries() (entries []Entry, err error) {
	records, err := b.Records()
	for _, r := range records {
		timestamp := Timestamp(r)
		if b.LogAppendTime() {
			timestamp = b.MaxTimestamp()
		}
		entries = append(entries, NewEntry(r.Offset, timestamp, r.Key, r.Value))
	}
	return entries, err
}

func (b Batch) entries() ([]Entry, error) {
	data, err := b.payload()
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, max(0, min(int(b.Count()), len(data))))
	for next := b.int64(0); len(data) > 0 && len(entries) < cap(entries); {
		e, size := b.entry(data)
		if size == 0 || e.Offset < next || e.Offset > b.LastOffset() {
			return nil, fmt.Errorf("%w: the record at or after offset %d is malformed", ErrCorrupt, next)
		}
		entries, data, next = append(entries, e), data[size:], e.Offset+1
	}
	if len(entries) != int(b.Count()) || len(data) > 0 {
		return nil, fmt.Errorf("%w: it does not hold the %d records that it announces", ErrCorrupt, b.Count())
	}
	return entries, nil
}

func (b Batch) payload() ([]byte, error) {
	if b.Count() > MaxRecords {
		return nil, ErrTooLarge
	}
	if b.Codec() == 0 || len(b) == recordsAt {
		return b[recordsAt:], nil
	}
	data, err := decompressor().Decompress(b[recordsAt:], kgo.CompressionCodecType(b.Codec()))
	if errors.Is(err, kgo.ErrMaxDecompress) {
		return nil, ErrTooLarge
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return data, nil
}

// entry reads the record at the start of data. The size is 0 if it is malformed.
func (b Batch) entry(data []byte) (e Entry, size int) {
	length, n := binary.Varint(data)
	if n <= 0 || length < 1 || length > int64(len(data)-n) {
		return e, 0
	}
	size = n + int(length)
	rest := data[n+1 : size] // The first byte holds attributes, of which there are none.
	var deltas [2]int64
	for i := range deltas {
		if deltas[i], n = binary.Varint(rest); n <= 0 {
			return e, 0
		}
		rest = rest[n:]
	}
	e = Entry{b.int64(0) + deltas[1], b.int64(baseTimestampAt) + deltas[0], rest}
	if b.LogAppendTime() {
		e.Timestamp = b.MaxTimestamp()
	}
	return e, size
}

// Builder encodes batches of format 2 that have no producer. The zero value is ready.
type Builder struct {
	data                        []byte
	count                       int32
	base, last                  int64
	baseTimestamp, maxTimestamp int64
}

// Size returns the batch's size so far, uncompressed. It is 0 before the first record.
func (u *Builder) Size() int { return len(u.data) }

// Add copies in a record, whose offset must be above the last one's and within 2^31 of the first's.
func (u *Builder) Add(e Entry) {
	if u.count == 0 {
		u.data = append(u.data, make([]byte, recordsAt)...)
		u.base, u.baseTimestamp, u.maxTimestamp = e.Offset, e.Timestamp, e.Timestamp
	}
	var space [1 + 2*binary.MaxVarintLen64]byte
	head := binary.AppendVarint(binary.AppendVarint(space[:1], e.Timestamp-u.baseTimestamp), e.Offset-u.base)
	u.data = binary.AppendVarint(u.data, int64(len(head)+len(e.Body)))
	u.data = append(append(u.data, head...), e.Body...)
	u.count, u.last, u.maxTimestamp = u.count+1, e.Offset, max(u.maxTimestamp, e.Timestamp)
}

var compressors = sync.OnceValue(func() (byCodec [codecMask + 1]kgo.Compressor) {
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		byCodec[i+1], _ = kgo.DefaultCompressor(codec) // Only an unknown codec fails.
	}
	return byCodec
})

// Finish returns the batch, which must have a record, compressed by the codec if that makes it smaller.
// The next Add starts another, and writes over this one.
func (u *Builder) Finish(codec int8) Batch {
	b := Batch(u.data)
	if compressor := compressors()[codec]; compressor != nil {
		packed, used := compressor.Compress(new(bytes.Buffer), b[recordsAt:])
		if int8(used) == codec && len(packed) < len(b)-recordsAt {
			b = append(b[:recordsAt], packed...)
			b[attributesAt+1] = byte(codec)
		}
	}
	b.frame(u.base, u.last, u.count, u.baseTimestamp, u.maxTimestamp)
	*u = Builder{data: u.data[:0]}
	return b
}

// frame fills in the header of a batch without a producer.
func (b Batch) frame(base, last int64, count int32, baseTimestamp, maxTimestamp int64) {
	b.putInt64(0, base)
	b.putInt32(lengthAt, int32(len(b)-prefixSize))
	b[magicAt] = 2
	b.putInt32(lastDeltaAt, int32(last-base))
	b.putInt64(baseTimestampAt, baseTimestamp)
	b.putInt64(maxTimestampAt, maxTimestamp)
	b.putInt32(countAt, count)
	b.setProducer(Producer{ID: -1, Epoch: -1, Sequence: -1})
}

// Placeholder returns a batch without records that takes up one offset, as the log cleaner leaves them.
func Placeholder(offset, timestamp int64) Batch {
	b := make(Batch, recordsAt)
	b.frame(offset, offset, 0, timestamp, timestamp)
	return b
}

// Encode returns the control batch by which an AbortMarker or a CommitMarker ends a producer's transaction.
func (m Marker) Encode(offset, timestamp, producerID int64, producerEpoch int16) Batch {
	key, value := make([]byte, 4), make([]byte, 6) // Their versions and the coordinator epoch are 0.
	if m == CommitMarker {
		key[3] = 1
	}
	var u Builder
	u.Add(NewEntry(offset, timestamp, key, value))
	b := u.Finish(0)
	b[attributesAt+1] |= controlBit
	b.setProducer(Producer{ID: producerID, Epoch: producerEpoch, Sequence: -1, Transactional: true})
	return b
}

// Clip returns a new batch of format 2 with only the records from one offset up to another, or nil if
// there are none. It keeps the producer and the type of timestamp. It is not for control batches.
func (b Batch) Clip(from, to int64) (Batch, error) {
	entries, err := b.Entries(from, to)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	var u Builder
	for _, e := range entries {
		u.Add(e)
	}
	clipped := u.Finish(b.Codec())
	if b.LogAppendTime() {
		clipped[attributesAt+1] |= logAppendTimeBit
	}
	p := Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence(), Transactional: b.Transactional()}
	if p.Sequence >= 0 {
		p.Sequence = Sequence(int64(p.Sequence) + entries[0].Offset - b.int64(0))
	}
	clipped.setProducer(p)
	return clipped, nil
}
