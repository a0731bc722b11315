package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Entry is a record that can move to another batch. Only its offset and timestamp are decoded, because a batch
// holds those as deltas. The rest is never decoded, so it cannot change on the way.
type Entry struct {
	Offset    int64
	Timestamp int64  // In milliseconds.
	Body      []byte // The key, the value and the headers, encoded as in format 2.
}

// NewEntry returns a record without headers. A nil key or value is null.
func NewEntry(offset, timestamp int64, key, value []byte) Entry {
	const headerCount = 0

	body := appendNullable(nil, key)
	body = appendNullable(body, value)
	body = append(body, headerCount)
	return Entry{Offset: offset, Timestamp: timestamp, Body: body}
}

// appendNullable appends a key or a value with its length, which is -1 for null.
func appendNullable(out, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(out, -1)
	}
	out = binary.AppendVarint(out, int64(len(field)))
	return append(out, field...)
}

// HasKey reports whether the key is other than null.
func (e Entry) HasKey() bool {
	keyLength, _ := binary.Varint(e.Body)
	return keyLength >= 0
}

// Entries returns the records from the offset from up to, but not including, the offset to. They have the
// timestamps that a consumer sees, and may share the batch's bytes.
func (b Batch) Entries(from, to int64) ([]Entry, error) {
	read := b.format2Entries
	if b.Magic() < 2 {
		read = b.oldFormatEntries
	}
	entries, err := read()
	return slices.DeleteFunc(entries, func(e Entry) bool { return e.Offset < from || e.Offset >= to }), err
}

func (b Batch) oldFormatEntries() ([]Entry, error) {
	records, err := b.Records()
	var entries []Entry
	for _, record := range records {
		timestamp := Timestamp(record)
		if b.LogAppendTime() {
			timestamp = b.MaxTimestamp() // The broker stamps only the wrapper, and not the messages inside.
		}
		entries = append(entries, NewEntry(record.Offset, timestamp, record.Key, record.Value))
	}
	return entries, err
}

func (b Batch) format2Entries() ([]Entry, error) {
	data, err := b.uncompressedRecords()
	if err != nil {
		return nil, err
	}

	// The count may be corrupt. Each record takes at least a byte, which bounds what is allocated for it.
	maxEntries := max(0, min(int(b.Count()), len(data)))
	entries := make([]Entry, 0, maxEntries)

	nextOffset := b.int64(baseOffsetAt)
	for len(data) > 0 && len(entries) < maxEntries {
		entry, size := b.readEntry(data)
		if size == 0 || entry.Offset < nextOffset || entry.Offset > b.LastOffset() {
			return nil, fmt.Errorf("%w: the record at or after offset %d is malformed", ErrCorrupt, nextOffset)
		}
		entries = append(entries, entry)
		data = data[size:]
		nextOffset = entry.Offset + 1
	}

	if len(entries) != int(b.Count()) || len(data) > 0 {
		return nil, fmt.Errorf("%w: it does not hold the %d records that it announces", ErrCorrupt, b.Count())
	}
	return entries, nil
}

// uncompressedRecords returns the bytes that follow a format 2 header.
func (b Batch) uncompressedRecords() ([]byte, error) {
	if b.Count() > MaxRecords {
		return nil, ErrTooLarge
	}

	// A batch that the log cleaner has emptied may name a codec, and has nothing to decompress.
	if b.Codec() == 0 || len(b) == recordsAt {
		return b[recordsAt:], nil
	}

	data, err := decompressor().Decompress(b[recordsAt:], kgo.CompressionCodecType(b.Codec()))
	if errors.Is(err, kgo.ErrMaxDecompress) {
		return nil, ErrTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return data, nil
}

// readEntry reads the record at the start of data, and returns its size, which is 0 if the record is malformed.
//
// A record is its length, a byte of attributes that is not in use, a timestamp delta, an offset delta and the body.
func (b Batch) readEntry(data []byte) (_ Entry, size int) {
	length, n := binary.Varint(data)
	if n <= 0 || length < 1 || length > int64(len(data)-n) {
		return Entry{}, 0
	}
	size = n + int(length)
	rest := data[n+1 : size]

	timestampDelta, n := binary.Varint(rest)
	if n <= 0 {
		return Entry{}, 0
	}
	rest = rest[n:]

	offsetDelta, n := binary.Varint(rest)
	if n <= 0 {
		return Entry{}, 0
	}

	entry := Entry{
		Offset:    b.int64(baseOffsetAt) + offsetDelta,
		Timestamp: b.int64(baseTimestampAt) + timestampDelta,
		Body:      rest[n:],
	}
	if b.LogAppendTime() {
		entry.Timestamp = b.MaxTimestamp() // The broker stamps only the header, and not the records.
	}
	return entry, size
}
