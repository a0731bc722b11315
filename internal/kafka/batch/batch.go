package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"math"
)

// The byte positions of the fields of a format 2 header, as in Kafka's DefaultRecordBatch. The CRC covers the
// bytes from the attributes on, so a broker can set the base offset and the leader epoch without computing it again.
const (
	baseOffsetAt    = 0
	lengthAt        = 8
	epochAt         = 12
	magicAt         = 16
	crcAt           = 17
	attributesAt    = 21
	flagsAt         = 22 // The low byte of the attributes, which holds every bit that is in use.
	lastDeltaAt     = 23
	baseTimestampAt = 27
	maxTimestampAt  = 35
	producerIDAt    = 43
	producerEpochAt = 51
	baseSequenceAt  = 53
	countAt         = 57
	recordsAt       = 61

	// prefixSize is the size of the offset and the length, which the length does not count.
	prefixSize = 12
)

// Formats 0 and 1 have the offset, the length and the magic in the same places, and differ in these.
const (
	oldCRCAt        = 12
	oldAttributesAt = 17
	oldTimestampAt  = 18 // Format 1 only.
)

// The bits of the attributes.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40 // The log cleaner has set the time after which the batch's tombstones may go (KIP-534).
)

// maxBaseOffset leaves room for any offset delta, so that arithmetic on a batch's offsets cannot overflow.
const maxBaseOffset = math.MaxInt64 - math.MaxInt32 - 2

// emptyBatchSize is the size of the smallest batch of each message format.
var emptyBatchSize = [...]int64{26, 34, recordsAt}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrCorrupt is wrapped by every error about a batch's bytes.
var ErrCorrupt = errors.New("corrupt batch")

// Batch is one whole batch, as returned by Next. Its methods assume the checks that Next makes.
//
// Formats 0 and 1 have no batches. There a Batch is one message, which wraps other messages if it is compressed,
// and whose offset is that of the last message inside it.
type Batch []byte

// Next returns the batch at the start of data, without copying it and without verifying its checksum. It returns
// nil and no error if data ends before the batch does, which is how a fetch reply normally ends.
func Next(data []byte) (Batch, error) {
	if len(data) < prefixSize {
		return nil, nil
	}
	size := prefixSize + int64(int32(binary.BigEndian.Uint32(data[lengthAt:])))

	// If data ends before the magic, the size is held to the limit of format 0, which is the lowest.
	var magic byte
	if len(data) > magicAt {
		magic = data[magicAt]
	}
	switch {
	case int(magic) >= len(emptyBatchSize):
		return nil, fmt.Errorf("%w: unknown message format %d", ErrCorrupt, magic)
	case size < emptyBatchSize[magic]:
		return nil, fmt.Errorf("%w: a size of %d bytes is too small", ErrCorrupt, size)
	case size > int64(len(data)):
		return nil, nil
	}

	b := Batch(data[:size:size])
	if base := b.int64(baseOffsetAt); base < 0 || base > maxBaseOffset || b.LastOffset() < base {
		return nil, fmt.Errorf("%w: it claims the impossible offsets %d to %d", ErrCorrupt, base, b.LastOffset())
	}
	return b, nil
}

// All yields the batches of data up to the first that is cut off or malformed.
func All(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for {
			b, _ := Next(data)
			if b == nil || !yield(b) {
				return
			}
			data = data[len(b):]
		}
	}
}

// Check verifies the batch's own checksum.
func (b Batch) Check() error {
	var sum uint32
	if b.Magic() == 2 {
		sum = crc32.Checksum(b[attributesAt:], castagnoli)
	} else {
		sum = crc32.ChecksumIEEE(b[magicAt:])
	}
	if sum != b.CRC() {
		return fmt.Errorf("%w: the batch ending at offset %d has CRC %08x, but its bytes give %08x",
			ErrCorrupt, b.LastOffset(), b.CRC(), sum)
	}
	return nil
}

// AddHeader extends a running CRC-32C by the bytes that the batch's own checksum leaves out, and by that
// checksum. The running sum and Check together cover every byte, and the records are read only once.
func (b Batch) AddHeader(sum uint32) uint32 { return crc32.Update(sum, castagnoli, b[:attributesAt]) }

// Magic returns the message format.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// CRC returns the checksum that the batch carries.
func (b Batch) CRC() uint32 {
	if b.Magic() < 2 {
		return uint32(b.int32(oldCRCAt))
	}
	return uint32(b.int32(crcAt))
}

// BaseOffset returns the first offset. A compressed message of format 0 or 1 does not tell without
// being decompressed: then ok is false, and the offset is its last.
func (b Batch) BaseOffset() (offset int64, ok bool) {
	return b.int64(baseOffsetAt), b.Magic() == 2 || b.Codec() == 0
}

// LastOffset returns the last offset that the batch spans, whether or not a record is left there.
func (b Batch) LastOffset() int64 {
	if b.Magic() < 2 {
		return b.int64(baseOffsetAt)
	}
	return b.int64(baseOffsetAt) + int64(b.int32(lastDeltaAt))
}

// End returns the offset after the batch.
func (b Batch) End() int64 { return b.LastOffset() + 1 }

// Epoch returns the partition leader epoch, or -1.
func (b Batch) Epoch() int32 { return max(-1, b.format2Field(epochAt)) }

// Count returns the number of records, or -1 in formats 0 and 1.
func (b Batch) Count() int32 { return b.format2Field(countAt) }

// BaseSequence returns the producer's sequence number of the first record, or -1.
func (b Batch) BaseSequence() int32 { return b.format2Field(baseSequenceAt) }

// ProducerID returns the producer id, or -1.
func (b Batch) ProducerID() int64 {
	if b.Magic() < 2 {
		return -1
	}
	return b.int64(producerIDAt)
}

// ProducerEpoch returns the producer epoch, or -1.
func (b Batch) ProducerEpoch() int16 {
	if b.Magic() < 2 {
		return -1
	}
	return int16(binary.BigEndian.Uint16(b[producerEpochAt:]))
}

// MaxTimestamp returns the latest timestamp in milliseconds, or -1.
func (b Batch) MaxTimestamp() int64 {
	switch b.Magic() {
	case 0:
		return -1
	case 1:
		return b.int64(oldTimestampAt)
	}
	return b.int64(maxTimestampAt)
}

// Codec returns 0 for no compression, then 1 to 4 for gzip, snappy, lz4 and zstd.
func (b Batch) Codec() int8 { return int8(b.attributes() & codecMask) }

// LogAppendTime reports whether the broker, not the producer, set the timestamps.
func (b Batch) LogAppendTime() bool { return b.Magic() > 0 && b.attributes()&logAppendTimeBit != 0 }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.Magic() == 2 && b.attributes()&transactionalBit != 0 }

// Control reports whether the batch is a control batch, such as a transaction marker.
func (b Batch) Control() bool { return b.Magic() == 2 && b.attributes()&controlBit != 0 }

// Thinned reports whether compaction has removed records from the batch, which then has fewer records than offsets.
func (b Batch) Thinned() bool { return b.Magic() == 2 && b.Count() <= b.int32(lastDeltaAt) }

// Cleaned reports whether the log cleaner has rewritten the batch, so that its checksum is not the producer's.
func (b Batch) Cleaned() bool {
	return b.Thinned() || b.Magic() == 2 && b.attributes()&deleteHorizonBit != 0
}

// Origin returns a checksum of the fields that the log cleaner keeps: the base offset, the leader epoch, and the
// producer's id, epoch and sequence.
func (b Batch) Origin() uint32 {
	sum := crc32.Checksum(b[:lengthAt], castagnoli)
	if b.Magic() == 2 {
		sum = crc32.Update(sum, castagnoli, b[epochAt:magicAt])
		sum = crc32.Update(sum, castagnoli, b[producerIDAt:countAt])
	}
	return sum
}

func (b Batch) attributes() byte {
	if b.Magic() < 2 {
		return b[oldAttributesAt]
	}
	return b[flagsAt]
}

// format2Field reads a number that only format 2 has, and returns -1 for the older formats.
func (b Batch) format2Field(at int) int32 {
	if b.Magic() < 2 {
		return -1
	}
	return b.int32(at)
}

func (b Batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }
