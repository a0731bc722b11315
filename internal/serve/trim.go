package serve

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/batch"
	"replicate.example/replicate/store"
)

// shown returns the bytes to send for a batch. A client passes over the records before the offset that
// it asked for, but over no others. So a batch that the selection ends in, or that a gap ends in, is
// written anew without them: uncompressed, and in format 2.
func shown(b store.Batch, fetchOffset int64) (batch.Batch, error) {
	raw := batch.Batch(b.Data)
	base, known := raw.BaseOffset()
	if b.EndOffset == raw.End() && (b.StartOffset <= fetchOffset || known && b.StartOffset <= base || raw.Control()) {
		return raw, nil
	}
	if !known && b.EndOffset == raw.End() {
		if first, err := raw.FirstOffset(); err != nil || b.StartOffset <= first {
			return raw, err
		}
	}
	records, err := b.Records()
	if err != nil {
		return nil, err
	}
	out := header(b.StartOffset, b.EndOffset, raw.Epoch())
	out.ProducerID, out.ProducerEpoch, out.NumRecords = raw.ProducerID(), raw.ProducerEpoch(), int32(len(records))
	if sequence := raw.BaseSequence(); sequence >= 0 {
		out.FirstSequence = (sequence + int32(out.FirstOffset-base)) & (1<<31 - 1)
	}
	const logAppendTime, transactional = 0x08, 0x10
	if raw.LogAppendTime() {
		out.Attributes |= logAppendTime
	}
	if raw.Transactional() {
		out.Attributes |= transactional
	}
	for i, r := range records {
		if i == 0 {
			out.FirstTimestamp = r.Timestamp
		}
		out.MaxTimestamp = max(out.MaxTimestamp, r.Timestamp)
		record := kmsg.Record{TimestampDelta64: r.Timestamp - out.FirstTimestamp, OffsetDelta: int32(r.Offset - out.FirstOffset), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kmsg.Header(h))
		}
		out.Records = kbin.AppendVarintBytes(out.Records, record.AppendTo(nil)[1:]) // In place of its length of 0.
	}
	return seal(out), nil
}

// emptyBatch spans offsets and holds no record, like one that the log cleaner has emptied.
func emptyBatch(from, to int64, epoch int32) batch.Batch { return seal(header(from, to, epoch)) }

// header starts a batch over the offsets, or over as many of the last ones as a batch can span.
func header(from, to int64, epoch int32) kmsg.RecordBatch {
	const none = checkpoint.Unknown
	from = max(from, to-1<<31+1)
	return kmsg.RecordBatch{
		FirstOffset: from, LastOffsetDelta: int32(to - 1 - from), PartitionLeaderEpoch: epoch, Magic: 2,
		FirstTimestamp: none, MaxTimestamp: none, ProducerID: none, ProducerEpoch: none, FirstSequence: none,
	}
}

func seal(b kmsg.RecordBatch) batch.Batch {
	const lengthAt, epochAt, crcAt, attributesAt = 8, 12, 17, 21
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-epochAt))
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}
