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

// recordWriter writes one record in some format. Any producer can put escape sequences into a record, so for a
// terminal every format spells out control characters. A file or a pipe gets the bytes as they are.
type recordWriter func(replica.Log, replica.Record) error

// recordValues writes each record's value on a line.
func recordValues(out *bufio.Writer, terminal bool) recordWriter {
	return func(_ replica.Log, record replica.Record) error {
		value := record.Value
		if terminal {
			value = output.AppendEscaped(out.AvailableBuffer(), value, "")
		}
		_, _ = out.Write(value) // The next write returns the same error.
		return out.WriteByte('\n')
	}
}

// formattedRecords writes each record by a layout, with the formatter that rpk uses.
func formattedRecords(out *bufio.Writer, layout string, terminal bool) (recordWriter, error) {
	formatter, err := kgo.NewRecordFormatter(layout)
	if err != nil {
		return nil, fmt.Errorf("%w: %q: %w", ErrBadLayout, layout, err)
	}

	var formatted []byte // Reused from record to record.
	return func(log replica.Log, record replica.Record) error {
		consumed := kgo.Record{
			Topic:         log.Topic,
			Partition:     log.Partition,
			Offset:        record.Offset,
			Timestamp:     time.UnixMilli(record.Timestamp),
			Key:           record.Key,
			Value:         record.Value,
			LeaderEpoch:   record.LeaderEpoch,
			ProducerID:    record.ProducerID,
			ProducerEpoch: record.ProducerEpoch,
			Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{
				Codec:         kgo.CompressionCodecType(record.Codec),
				TimestampType: int8(record.TimestampType),
				Transactional: record.Transactional,
			}),
		}
		for _, header := range record.Headers {
			consumed.Headers = append(consumed.Headers, kgo.RecordHeader(header))
		}
		partition := kgo.FetchPartition{
			HighWatermark:    log.HighWatermark(),
			LastStableOffset: log.LastStableOffset(),
			LogStartOffset:   log.LogStart,
		}
		formatted = formatter.AppendPartitionRecord(formatted[:0], &partition, &consumed)

		shown := formatted
		if terminal {
			// Line ends and tabs are kept, because the layout makes its lines and columns with them.
			shown = output.AppendEscaped(out.AvailableBuffer(), formatted, "\n\t")
		}
		_, err := out.Write(shown)
		return err
	}, nil
}

// jsonRecord is the JSON line for a record.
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

// These names are pointers that all lines share, so that a nullable field costs no allocation.
var (
	encodingUTF8   = new("utf8")
	encodingBase64 = new("base64")

	timestampTypeNames = map[replica.TimestampType]*string{
		replica.CreateTime:    new("create_time"),
		replica.LogAppendTime: new("log_append_time"),
	}
)

// jsonRecords writes each record as a JSON line, from which the record's bytes can be recovered exactly.
func jsonRecords(out *bufio.Writer, terminal bool) recordWriter {
	lines := output.NewLines[*jsonRecord](out, terminal)
	return func(log replica.Log, record replica.Record) error {
		line := jsonRecord{
			Where:         output.At(log.Identity),
			Offset:        record.Offset,
			TimestampType: timestampTypeNames[record.TimestampType],
			LeaderEpoch:   output.Known(record.LeaderEpoch),
			Headers:       make([]jsonHeader, len(record.Headers)),
		}
		if record.TimestampType != replica.NoTimestamp {
			line.Timestamp = &record.Timestamp
		}
		line.Key, line.KeyEncoding = encodeBytes(record.Key)
		line.Value, line.ValueEncoding = encodeBytes(record.Value)
		for i, header := range record.Headers {
			line.Headers[i] = newJSONHeader(header.Key, header.Value)
		}
		return lines.Write(&line)
	}
}

func newJSONHeader(key string, value []byte) jsonHeader {
	header := jsonHeader{Key: key}
	if !utf8.ValidString(key) {
		header.Key = base64.StdEncoding.EncodeToString([]byte(key))
		header.KeyEncoding = *encodingBase64
	}
	header.Value, header.ValueEncoding = encodeBytes(value)
	return header
}

// encodeBytes returns bytes as a JSON string, and the name of the encoding. Null stays null, since a tombstone is not
// an empty value.
func encodeBytes(data []byte) (text, encoding *string) {
	switch {
	case data == nil:
		return nil, nil
	case utf8.Valid(data):
		return new(string(data)), encodingUTF8
	}
	return new(base64.StdEncoding.EncodeToString(data)), encodingBase64
}
