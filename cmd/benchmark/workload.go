//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"

	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/testing/batchtest"
)

// workload describes a topic's contents at scale 1.
type workload struct {
	name       string
	partitions int
	records    int
	perBatch   int // 15 random values, or 85 of JSON, fill a producer's default batch of 16 KiB.
	json       bool
	lz4        bool // For each batch that it shrinks.
}

var (
	bulk      = workload{name: "bulk", partitions: 16, records: 2 << 20, perBatch: 15}
	events    = workload{name: "events", partitions: 16, records: 20e6, perBatch: 85, json: true, lz4: true}
	wide      = workload{name: "wide", partitions: 1000, records: 2e6, perBatch: 2, json: true, lz4: true}
	large     = workload{name: "large", partitions: 16, records: 10 * bulk.records, perBatch: 15}
	plainJSON = workload{name: "json", partitions: 16, records: 4e6, perBatch: 85, json: true}
	many      = workload{name: "many", partitions: 10_000, records: 2e6, perBatch: 20, json: true, lz4: true}
	live      = workload{name: "live", partitions: 16, perBatch: 15}

	mainWorkloads = []workload{bulk, events, wide}
)

// Batches repeat after this many bytes, which is beyond the reach of any compressor here.
const poolBytes = 32 << 20

// pool returns batches to produce in rotation. They are the same on every run.
func (w workload) pool() (batches [][]byte) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	compressor := lz4.NewWriter(nil)
	_ = compressor.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)) // As the Java producer has it.
	for size, sequence := 0, 0; size < poolBytes; {
		b := kmsg.RecordBatch{
			PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: int32(w.perBatch - 1), NumRecords: int32(w.perBatch),
			ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		}
		for i := range w.perBatch {
			record := kmsg.Record{OffsetDelta: int32(i)}
			if sequence++; w.json {
				record.Value = jsonEvent(random, sequence)
			} else {
				record.Value = make([]byte, 1024)
				_, _ = source.Read(record.Value)
			}
			record.Length = int32(len(record.AppendTo(nil)) - 1)
			b.Records = record.AppendTo(b.Records)
		}
		size += len(b.Records)
		if w.lz4 {
			var packed bytes.Buffer // Writing to it cannot fail.
			compressor.Reset(&packed)
			_, _ = compressor.Write(b.Records)
			_ = compressor.Close()
			if packed.Len() < len(b.Records) {
				b.Records, b.Attributes = packed.Bytes(), 3
			}
		}
		batches = append(batches, batchtest.Seal(b))
	}
	return batches
}

// jsonEvent returns about 180 bytes, which lz4 shrinks to a third in a full batch.
func jsonEvent(random *rand.Rand, sequence int) []byte {
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	return fmt.Appendf(nil,
		`{"event_id":"%012x","time":%d,"user_id":%d,"action":%q,"path":"/catalog/items/%d","country":%q,"device":%q,"price_cents":%d,"ok":true}`,
		random.Uint64()>>16, firstTimestamp+int64(sequence)*7, 100_000+random.IntN(900_000), pick("page_view", "add_to_cart", "checkout", "search"),
		random.IntN(10_000), pick("US", "DE", "BR", "IN", "JP", "FR"), pick("android", "desktop", "iphone"), random.IntN(20_000))
}

// A partition's batch n is stamped n seconds after the start of 2025, so a seek by time has one right answer.
const firstTimestamp int64 = 1_735_689_600_000

func timestampOf(batch int) int64 { return firstTimestamp + 1000*int64(batch) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stamp copies a batch into buffer, and gives its records the timestamp.
func stamp(buffer, batch []byte, timestamp int64) []byte {
	const crcAt, attributesAt, firstTimestampAt, maxTimestampAt = 17, 21, 27, 35
	buffer = append(buffer[:0], batch...)
	binary.BigEndian.PutUint64(buffer[firstTimestampAt:], uint64(timestamp))
	binary.BigEndian.PutUint64(buffer[maxTimestampAt:], uint64(timestamp))
	binary.BigEndian.PutUint32(buffer[crcAt:], crc32.Checksum(buffer[attributesAt:], castagnoli))
	return buffer
}
