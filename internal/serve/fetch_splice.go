package serve

import (
	"bytes"
	"crypto/rand"
	"iter"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// minSplicedBytes is the size from which a partition's records are sent from the buffer that they were read into.
// Smaller ones are copied into the encoded response.
const minSplicedBytes = 64 << 10

// splicedRecords spares large records a copy into the encoded response.
//
// kmsg can encode a response only into one slice. So before encoding, each partition's large records are swapped for
// a short placeholder. Afterwards the encoded response is cut at every placeholder, and the socket is given the
// pieces with the records in between. The placeholder is random and new for each response, so that no topic name and
// no small record can contain it.
//
// The zero value stands for a response with nothing taken out.
type splicedRecords struct {
	placeholder []byte
	records     [][]byte // In the order of the response.
}

// spliceOutLargeRecords replaces the large records in a response with placeholders.
func spliceOutLargeRecords(response *kmsg.FetchResponse) splicedRecords {
	var spliced splicedRecords
	for answer := range fetchedPartitions(response) {
		if len(answer.RecordBatches) < minSplicedBytes {
			continue
		}
		if spliced.placeholder == nil {
			spliced.placeholder = []byte(rand.Text())
		}
		spliced.records = append(spliced.records, answer.RecordBatches)
		answer.RecordBatches = spliced.placeholder
	}
	return spliced
}

// spliceInto returns the pieces of an encoded response with its records back in place, and the size of all pieces.
// It writes over the placeholders. The first piece begins where the encoded response does.
func (s splicedRecords) spliceInto(encoded []byte, flexible bool) (pieces net.Buffers, size int) {
	placeholderField := appendBytesLength(nil, len(s.placeholder), flexible)
	placeholderField = append(placeholderField, s.placeholder...)

	rest := encoded
	for _, records := range s.records {
		before, after, _ := bytes.Cut(rest, placeholderField)
		// The true length goes where the placeholder's field was. A length is shorter than that field, so this append
		// does not reach into the bytes after the field.
		before = appendBytesLength(before, len(records), flexible)

		pieces = append(pieces, before, records)
		size += len(before) + len(records)
		rest = after
	}
	return append(pieces, rest), size + len(rest)
}

// appendBytesLength encodes the length that precedes a field of bytes. Flexible versions use a varint of the length
// plus one, and keep 0 for null (KIP-482).
func appendBytesLength(encoded []byte, length int, flexible bool) []byte {
	if flexible {
		return kbin.AppendUvarint(encoded, uint32(length)+1)
	}
	return kbin.AppendInt32(encoded, int32(length))
}

// fetchedPartitions yields every partition's answer, in the order in which the answers are encoded.
func fetchedPartitions(response *kmsg.FetchResponse) iter.Seq[*kmsg.FetchResponseTopicPartition] {
	return func(yield func(*kmsg.FetchResponseTopicPartition) bool) {
		for _, topic := range response.Topics {
			for i := range topic.Partitions {
				if !yield(&topic.Partitions[i]) {
					return
				}
			}
		}
	}
}
