package replica

import (
	"fmt"
	"slices"

	"replicate.example/replicate/internal/kafka/batch"
)

// Batch is a stored record batch.
type Batch struct {
	Data []byte // As the leader sent it. It is written over when the iteration moves on.

	// The offsets that it stands for in this read. Records outside them must be passed over: they lie
	// outside the range asked for, or the source had deleted them.
	StartOffset, EndOffset int64

	Transaction Transaction // The zero value outside a transaction.
}

// Records decodes the batch's records within its offsets. They may be kept. A control batch has none.
// A batch that decompresses to more than 256 MiB is refused.
func (b Batch) Records() ([]Record, error) {
	records, _, err := b.AppendRecords(nil, new(batch.Decoder))
	return records, err
}

// AppendRecords adds the records of the batch to a slice. It also returns roughly how much memory they take.
func (b Batch) AppendRecords(records []Record, decoder *batch.Decoder) (_ []Record, size int, _ error) {
	raw, err := batch.Next(b.Data)
	if raw == nil || raw.Control() {
		return records, 0, err
	}
	if raw.Codec() == 0 {
		raw = slices.Clone(raw)
	}
	decoded, err := decoder.Records(raw)
	if err != nil {
		return records, 0, fmt.Errorf("offsets %d to %d: %w", b.StartOffset, b.EndOffset-1, err)
	}
	records = slices.Grow(records, len(decoded))
	common := Record{
		LeaderEpoch: raw.Epoch(), ProducerID: raw.ProducerID(), ProducerEpoch: raw.ProducerEpoch(),
		Codec: raw.Codec(), Transactional: raw.Transactional(),
	}
	for _, r := range decoded {
		if size += recordOverhead + len(r.Key) + len(r.Value); r.Offset < b.StartOffset || r.Offset >= b.EndOffset {
			continue
		}
		records = append(records, common)
		record := &records[len(records)-1]
		record.Offset, record.Key, record.Value = r.Offset, r.Key, r.Value
		record.Timestamp, record.TimestampType = batch.Timestamp(r), TimestampType(r.Attrs.TimestampType())
		for _, h := range r.Headers {
			record.Headers, size = append(record.Headers, Header(h)), size+headerOverhead+len(h.Key)+len(h.Value)
		}
	}
	return records, size, nil
}

// Roughly how many bytes a Record and a Header take, without their contents.
const (
	recordOverhead = 128
	headerOverhead = 40
)
