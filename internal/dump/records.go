package dump

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

func values(out *bufio.Writer, terminal bool) func(replica.Log, replica.Record) error {
	return func(_ replica.Log, r replica.Record) error {
		if terminal {
			r.Value = output.AppendEscaped(out.AvailableBuffer(), r.Value, "")
		}
		_, _ = out.Write(r.Value) // The next write returns the same error.
		return out.WriteByte('\n')
	}
}

func formattedRecords(out *bufio.Writer, layout string, terminal bool) (func(replica.Log, replica.Record) error, error) {
	formatter, err := kgo.NewRecordFormatter(layout)
	if err != nil {
		return nil, fmt.Errorf("-f %q: %w", layout, err)
	}
	var line []byte
	return func(log replica.Log, r replica.Record) error {
		record := kgo.Record{
			Topic: log.Topic, Partition: log.Partition, Offset: r.Offset, Timestamp: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value,
			LeaderEpoch: r.LeaderEpoch, ProducerID: r.ProducerID, ProducerEpoch: r.ProducerEpoch,
			Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{
				Codec: kgo.CompressionCodecType(r.Codec), TimestampType: int8(r.TimestampType), Transactional: r.Transactional,
			}),
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader(h))
		}
		partition := kgo.FetchPartition{HighWatermark: log.HighWatermark(), LastStableOffset: log.LastStableOffset(), LogStartOffset: log.LogStart}
		line = formatter.AppendPartitionRecord(line[:0], &partition, &record)
		shown := line
		if terminal {
			shown = output.AppendEscaped(out.AvailableBuffer(), line, "\n\t")
		}
		_, err := out.Write(shown)
		return err
	}, nil
}

type jsonRecord struct {
	output.Where
	Offset        int64        `json:"offset"`
	Timestamp     *int64       `json:"timestamp"`
	TimestampType *string      `json:"timestamp_type"`
	LeaderEpoch   *int32       `json:"leader_epoch"`
	Key           *string      `json:"key"`
	KeyEncoding   *string      `json:"key_encoding"`
	Value         *string      `json:"value"`
	ValueEncoding *string      `json:"value_encoding"`
	Headers       []jsonHeader `json:"headers"`
}

type jsonHeader struct {
	Key           string  `json:"key"`
	KeyEncoding   string  `json:"key_encoding,omitempty"` // Only for a key that breaks Kafka's rule and is not UTF-8.
	Value         *string `json:"value"`
	ValueEncoding *string `json:"value_encoding"`
}

var asUTF8, asBase64 = new("utf8"), new("base64")

func encode(data []byte) (text, encoding *string) {
	switch {
	case data == nil:
		return nil, nil
	case utf8.Valid(data):
		return new(string(data)), asUTF8
	}
	return new(base64.StdEncoding.EncodeToString(data)), asBase64
}

var timestampTypes = map[replica.TimestampType]*string{replica.CreateTime: new("create_time"), replica.LogAppendTime: new("log_append_time")}

func jsonRecords(out *bufio.Writer, terminal bool) func(replica.Log, replica.Record) error {
	lines := output.NewLines[*jsonRecord](out, terminal)
	return func(log replica.Log, r replica.Record) error {
		line := jsonRecord{
			Where: output.At(log.Identity), Offset: r.Offset, TimestampType: timestampTypes[r.TimestampType],
			LeaderEpoch: output.Known(r.LeaderEpoch), Headers: make([]jsonHeader, len(r.Headers)),
		}
		if r.TimestampType != replica.NoTimestamp {
			line.Timestamp = &r.Timestamp
		}
		line.Key, line.KeyEncoding = encode(r.Key)
		line.Value, line.ValueEncoding = encode(r.Value)
		for i, h := range r.Headers {
			header := &line.Headers[i]
			if header.Key = h.Key; !utf8.ValidString(h.Key) {
				header.Key, header.KeyEncoding = base64.StdEncoding.EncodeToString([]byte(h.Key)), *asBase64
			}
			header.Value, header.ValueEncoding = encode(h.Value)
		}
		return lines.Write(&line)
	}
}
