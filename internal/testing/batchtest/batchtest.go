// Package batchtest builds record batches for tests.
package batchtest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Record is a record at an absolute offset.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
}

// Spec describes a format 2 batch that spans the offsets Base to Last.
type Spec struct {
	Base, Last int64
	Epoch      int32
	Producer   int64 // Above 0, the batch is transactional.
	Control    bool
	Records    []Record
	Stamp      int64 // A max timestamp for a batch whose records are gone.
}

// Data describes a dense batch whose values are the tag and the offset, and whose timestamps are the offsets.
func Data(epoch int32, base, last int64, tag string) Spec {
	s := Spec{Base: base, Last: last, Epoch: epoch}
	for offset := base; offset <= last; offset++ {
		s.Records = append(s.Records, Record{Offset: offset, Timestamp: offset, Value: fmt.Appendf(nil, "%s%d", tag, offset)})
	}
	return s
}

// In returns the batch as part of the producer's transaction.
func (s Spec) In(producer int64) Spec {
	s.Producer = producer
	return s
}

// Marker describes the end of a transaction.
func Marker(epoch int32, offset, producer int64, commit bool) Spec {
	key := []byte{0, 0, 0, 0}
	if commit {
		key[3] = 1
	}
	return Spec{
		Base: offset, Last: offset, Epoch: epoch, Producer: producer, Control: true,
		Records: []Record{{Offset: offset, Timestamp: offset, Key: key, Value: make([]byte, 6)}},
	}
}

// Bytes encodes the batch.
func (s Spec) Bytes() []byte {
	b := kmsg.RecordBatch{
		FirstOffset: s.Base, PartitionLeaderEpoch: s.Epoch, Magic: 2, LastOffsetDelta: int32(s.Last - s.Base),
		MaxTimestamp: cmp.Or(s.Stamp, -1), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(len(s.Records)),
	}
	if s.Producer > 0 {
		b.ProducerID, b.ProducerEpoch, b.Attributes = s.Producer, 0, 0x10
	}
	if s.Control {
		b.Attributes |= 0x20
	}
	for _, r := range s.Records {
		b.MaxTimestamp = max(b.MaxTimestamp, r.Timestamp)
		record := kmsg.Record{TimestampDelta64: r.Timestamp, OffsetDelta: int32(r.Offset - s.Base), Key: r.Key, Value: r.Value}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		b.Records = record.AppendTo(b.Records)
	}
	return Seal(b)
}

// Seal encodes a batch with the right length and CRC.
func Seal(b kmsg.RecordBatch) []byte {
	b.Length = int32(49 + len(b.Records))
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// Join encodes the batches back to back.
func Join(specs ...Spec) []byte {
	var data []byte
	for _, s := range specs {
		data = append(data, s.Bytes()...)
	}
	return data
}

// Message encodes a message of format 0 or 1. With a codec, the value must hold the compressed messages.
func Message(magic, codec int8, r Record) []byte {
	var data []byte
	if magic == 0 {
		data = (&kmsg.MessageV0{Offset: r.Offset, Attributes: codec, Key: r.Key, Value: r.Value}).AppendTo(nil)
	} else {
		data = (&kmsg.MessageV1{Offset: r.Offset, Magic: 1, Attributes: codec, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[16:]))
	return data
}
