// Package batch reads Kafka's record batches in place, in message formats 0, 1 and 2.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"math"
)

// Byte positions in a format 2 header. The older formats share the offset, the length and the magic.
const (
	lengthAt         = 8
	epochAt          = 12
	magicAt          = 16
	crcAt            = 17
	attributesAt     = 21
	lastDeltaAt      = 23
	maxTimestampAt   = 35
	producerIDAt     = 43
	producerEpochAt  = 51
	baseSequenceAt   = 53
	countAt          = 57
	recordsAt        = 61
	prefixSize       = 12 // The offset and the length, which the length does not count.
	oldCRCAt         = 12
	oldAttributesAt  = 17
	oldTimestampAt   = 18
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

// smallest is the size of an empty batch, by magic.
var smallest = [...]int64{26, 34, recordsAt}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrCorrupt is wrapped by every error about a batch's bytes.
var ErrCorrupt = errors.New("corrupt batch")

// Batch is one whole batch, as returned by Next. In formats 0 and 1 it is one message, which wraps
// others if it is compressed.
type Batch []byte

// Next returns the batch at the start of data. It returns nil if data ends before the batch does,
// which is how a fetch reply normally ends.
func Next(data []byte) (Batch, error) {
	if len(data) < prefixSize {
		return nil, nil
	}
	size := prefixSize + int64(int32(binary.BigEndian.Uint32(data[lengthAt:])))
	var magic byte
	if len(data) > magicAt {
		magic = data[magicAt]
	}
	switch {
	case int(magic) >= len(smallest):
		return nil, fmt.Errorf("%w: unknown message format %d", ErrCorrupt, magic)
	case size < smallest[magic]:
		return nil, fmt.Errorf("%w: a size of %d bytes is too small", ErrCorrupt, size)
	case size > int64(len(data)):
		return nil, nil
	}
	b := Batch(data[:size:size])
	// The bound keeps arithmetic on offsets from overflowing.
	if base := b.int64(0); base < 0 || base > math.MaxInt64-math.MaxInt32-2 || b.LastOffset() < base {
		return nil, fmt.Errorf("%w: offsets %d to %d", ErrCorrupt, base, b.LastOffset())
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
		return fmt.Errorf("%w: the one ending at offset %d has CRC %08x, but its bytes give %08x",
			ErrCorrupt, b.LastOffset(), b.CRC(), sum)
	}
	return nil
}

// AddHeader extends a running CRC-32C by the bytes that the batch's own checksum leaves out, and by
// that checksum. Together the two cover every byte.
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
	return b.int64(0), b.Magic() == 2 || b.Codec() == 0
}

// LastOffset returns the last offset that the batch spans, whether or not a record is left there.
func (b Batch) LastOffset() int64 {
	if b.Magic() < 2 {
		return b.int64(0)
	}
	return b.int64(0) + int64(b.int32(lastDeltaAt))
}

// End returns the offset after the batch.
func (b Batch) End() int64 { return b.LastOffset() + 1 }

// Epoch returns the partition leader epoch, or -1.
func (b Batch) Epoch() int32 { return max(-1, b.field(epochAt)) }

// Count returns the number of records, or -1 in formats 0 and 1.
func (b Batch) Count() int32 { return b.field(countAt) }

// BaseSequence returns the producer's sequence number of the first record, or -1.
func (b Batch) BaseSequence() int32 { return b.field(baseSequenceAt) }

// ProducerID returns the producer id, or -1.
func (b Batch) ProducerID() int64 {
	if b.Magic() < 2 {
		return -1
	}
	return b.int64(producerIDAt)
}

// ProducerEpoch returns the producer epoch, or -1.
func (b Batch) ProducerEpoch() int16 { return int16(b.field(producerEpochAt) >> 16) }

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

// Thinned reports whether compaction has removed records from the batch.
func (b Batch) Thinned() bool { return b.Magic() == 2 && b.Count() <= b.int32(lastDeltaAt) }

// Cleaned reports whether the log cleaner has written the batch anew.
func (b Batch) Cleaned() bool {
	return b.Thinned() || b.Magic() == 2 && b.attributes()&deleteHorizonBit != 0
}

// Origin returns a checksum of the fields that the log cleaner keeps: offset, epoch, producer and sequence.
func (b Batch) Origin() uint32 {
	sum := crc32.Checksum(b[:lengthAt], castagnoli)
	if b.Magic() == 2 {
		sum = crc32.Update(crc32.Update(sum, castagnoli, b[epochAt:magicAt]), castagnoli, b[producerIDAt:countAt])
	}
	return sum
}

func (b Batch) attributes() byte {
	if b.Magic() < 2 {
		return b[oldAttributesAt]
	}
	return b[attributesAt+1]
}

// field reads a number that only format 2 has.
func (b Batch) field(at int) int32 {
	if b.Magic() < 2 {
		return -1
	}
	return b.int32(at)
}

func (b Batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }
