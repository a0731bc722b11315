package dump

import (
	"bufio"
	"fmt"
	"strconv"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

type batchHeader struct {
	output.Where
	BaseOffset    *int64  `json:"base_offset"`
	LastOffset    int64   `json:"last_offset"`
	Count         *int32  `json:"count"`
	LeaderEpoch   *int32  `json:"leader_epoch"`
	ProducerID    *int64  `json:"producer_id"`
	ProducerEpoch *int16  `json:"producer_epoch"`
	BaseSequence  *int32  `json:"base_sequence"`
	Transactional bool    `json:"transactional"`
	Control       bool    `json:"control"`
	Outcome       *string `json:"outcome"`
	MaxTimestamp  *int64  `json:"max_timestamp"`
	TimestampType *string `json:"timestamp_type"`
	Bytes         int     `json:"bytes"`
	Magic         int8    `json:"magic"`
	Codec         string  `json:"codec"`
	CRC           uint32  `json:"crc"`
}

var (
	codecs   = []string{"none", "gzip", "snappy", "lz4", "zstd"}
	outcomes = map[replica.Outcome]*string{
		replica.Committed: new("committed"), replica.Aborted: new("aborted"), replica.Undecided: new("undecided"), replica.Unfinished: new("open"),
	}
)

func describe(log replica.Log, stored replica.Batch) batchHeader {
	b := batch.Batch(stored.Data)
	h := batchHeader{
		Where: output.At(log.Identity), LastOffset: b.LastOffset(), Count: output.Known(b.Count()), LeaderEpoch: output.Known(b.Epoch()),
		ProducerID: output.Known(b.ProducerID()), ProducerEpoch: output.Known(b.ProducerEpoch()), BaseSequence: output.Known(b.BaseSequence()),
		Transactional: b.Transactional(), Control: b.Control(), Bytes: len(b), Magic: b.Magic(), Codec: strconv.Itoa(int(b.Codec())), CRC: b.CRC(),
	}
	if base, err := b.FirstOffset(); err == nil {
		h.BaseOffset = &base
	}
	if stored.Transaction != (replica.Transaction{}) {
		h.Outcome = outcomes[stored.Transaction.Outcome]
	}
	if b.Magic() > 0 {
		if h.MaxTimestamp, h.TimestampType = new(b.MaxTimestamp()), timestampTypes[replica.CreateTime]; b.LogAppendTime() {
			h.TimestampType = timestampTypes[replica.LogAppendTime]
		}
	}
	if int(b.Codec()) < len(codecs) {
		h.Codec = codecs[b.Codec()]
	}
	return h
}

// batchHeaders uses the field names of kafka-dump-log, so that the two can be read side by side.
func batchHeaders(out *bufio.Writer, asJSON, terminal bool) func(replica.Log, replica.Batch) error {
	lines := output.NewLines[batchHeader](out, terminal)
	return func(log replica.Log, stored replica.Batch) error {
		h, b := describe(log, stored), batch.Batch(stored.Data)
		if asJSON {
			return lines.Write(h)
		}
		clock := "CreateTime"
		if b.LogAppendTime() {
			clock = "LogAppendTime"
		}
		fmt.Fprintf(out, "%s-%d baseOffset: %s lastOffset: %d count: %d baseSequence: %d producerId: %d producerEpoch: %d "+
			"partitionLeaderEpoch: %d isTransactional: %t isControl: %t %s: %d size: %d magic: %d compresscodec: %s crc: %d",
			output.Escape(h.Topic), h.Partition, output.Cell(h.BaseOffset), h.LastOffset, b.Count(), b.BaseSequence(), b.ProducerID(),
			b.ProducerEpoch(), b.Epoch(), h.Transactional, h.Control, clock, b.MaxTimestamp(), h.Bytes, h.Magic, h.Codec, h.CRC)
		if h.Outcome != nil {
			fmt.Fprintf(out, " outcome: %s", *h.Outcome)
		}
		return out.WriteByte('\n')
	}
}
