package batch

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Overhead is the most that a batch of one record adds to that record's Body: the batch's header, and the
// record's attributes, length, offset delta and timestamp delta.
const Overhead = recordsAt + 1 + 2*binary.MaxVarintLen32 + binary.MaxVarintLen64

// Builder encodes batches of format 2 that have no producer. The zero value is ready to use.
type Builder struct {
	data   []byte // Room for the header, and then the records.
	header header
}

// header holds the fields of a batch's header that depend on its records.
type header struct {
	baseOffset, lastOffset      int64
	baseTimestamp, maxTimestamp int64
	count                       int32
}

// Size returns the batch's size so far, uncompressed. It is 0 before the first record.
func (builder *Builder) Size() int { return len(builder.data) }

// Add copies in a record. Its offset must be above the last record's, and within 2^31 of the first record's.
func (builder *Builder) Add(e Entry) {
	h := &builder.header
	if h.count == 0 {
		builder.data = append(builder.data, make([]byte, recordsAt)...)
		h.baseOffset = e.Offset
		h.baseTimestamp = e.Timestamp
		h.maxTimestamp = e.Timestamp
	}

	// The fields before the body are encoded apart, because the record's length comes first and counts them.
	var space [1 + 2*binary.MaxVarintLen64]byte
	fields := space[:1] // The attributes, which are 0.
	fields = binary.AppendVarint(fields, e.Timestamp-h.baseTimestamp)
	fields = binary.AppendVarint(fields, e.Offset-h.baseOffset)

	builder.data = binary.AppendVarint(builder.data, int64(len(fields)+len(e.Body)))
	builder.data = append(builder.data, fields...)
	builder.data = append(builder.data, e.Body...)

	h.count++
	h.lastOffset = e.Offset
	h.maxTimestamp = max(h.maxTimestamp, e.Timestamp)
}

// compressors returns a compressor for each number that a codec can have. It has nil for no compression, and
// for the numbers that Kafka does not use.
var compressors = sync.OnceValue(func() (byCodec [codecMask + 1]kgo.Compressor) {
	codecs := []kgo.CompressionCodec{
		kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	for i, codec := range codecs {
		byCodec[i+1], _ = kgo.DefaultCompressor(codec) // Only an unknown codec fails.
	}
	return byCodec
})

// Finish returns the batch, which must have a record. The batch is compressed by the codec if that makes it
// smaller. The next Add starts another batch, and overwrites this one.
func (builder *Builder) Finish(codec int8) Batch {
	b := Batch(builder.data)
	if compressor := compressors()[codec]; compressor != nil {
		compressed, usedCodec := compressor.Compress(new(bytes.Buffer), b[recordsAt:])
		if int8(usedCodec) == codec && len(compressed) < len(b)-recordsAt {
			b = append(b[:recordsAt], compressed...)
			b[flagsAt] = byte(codec)
		}
	}
	b.writeHeader(builder.header)

	*builder = Builder{data: builder.data[:0]}
	return b
}

// writeHeader fills in the header of a batch that has no producer, and its checksum.
func (b Batch) writeHeader(h header) {
	b.putInt64(baseOffsetAt, h.baseOffset)
	b.putInt32(lengthAt, int32(len(b)-prefixSize))
	b[magicAt] = 2
	b.putInt32(lastDeltaAt, int32(h.lastOffset-h.baseOffset))
	b.putInt64(baseTimestampAt, h.baseTimestamp)
	b.putInt64(maxTimestampAt, h.maxTimestamp)
	b.putInt32(countAt, h.count)
	b.setProducer(Producer{ID: -1, Epoch: -1, Sequence: -1})
}

// Placeholder returns a batch without records that takes up one offset, like those that the log cleaner leaves.
func Placeholder(offset, timestamp int64) Batch {
	b := make(Batch, recordsAt)
	b.writeHeader(header{baseOffset: offset, lastOffset: offset, baseTimestamp: timestamp, maxTimestamp: timestamp})
	return b
}

// Encode returns the control batch by which an AbortMarker or a CommitMarker ends a producer's transaction.
func (m Marker) Encode(offset, timestamp, producerID int64, producerEpoch int16) Batch {
	// The versions of the key and the value, the coordinator epoch and the type of an abort are all 0.
	key := make([]byte, controlKeySize)
	value := make([]byte, markerValueSize)
	if m == CommitMarker {
		binary.BigEndian.PutUint16(key[controlTypeAt:], uint16(kmsg.ControlRecordKeyTypeCommit))
	}

	var builder Builder
	builder.Add(NewEntry(offset, timestamp, key, value))
	b := builder.Finish(0)
	b[flagsAt] |= controlBit
	b.setProducer(Producer{ID: producerID, Epoch: producerEpoch, Sequence: -1, Transactional: true})
	return b
}

// Clip returns a new batch of format 2 with only the records from the offset from up to, but not including, the
// offset to. It returns nil if there are none. The new batch keeps the producer and the type of timestamp.
// Clip is not for control batches.
func (b Batch) Clip(from, to int64) (Batch, error) {
	entries, err := b.Entries(from, to)
	if err != nil || len(entries) == 0 {
		return nil, err
	}

	var builder Builder
	for _, entry := range entries {
		builder.Add(entry)
	}
	clipped := builder.Finish(b.Codec())
	if b.LogAppendTime() {
		clipped[flagsAt] |= logAppendTimeBit
	}

	producer := Producer{
		ID:            b.ProducerID(),
		Epoch:         b.ProducerEpoch(),
		Sequence:      b.BaseSequence(),
		Transactional: b.Transactional(),
	}
	if producer.Sequence >= 0 {
		// A record's sequence number is the base sequence plus its offset delta, and must stay what it was.
		skippedOffsets := entries[0].Offset - b.int64(baseOffsetAt)
		producer.Sequence = Sequence(int64(producer.Sequence) + skippedOffsets)
	}
	clipped.setProducer(producer)
	return clipped, nil
}
