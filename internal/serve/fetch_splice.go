package serve

import (
	"bytes"
	"crypto/rand"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// spliceFrom is the size from which a partition's records are sent from where they lie.
const spliceFrom = 64 << 10

// splice spares large records a copy into the reply. kmsg encodes only into one slice, so it is given
// a random mark in their place, and the reply is then cut at each mark.
type splice struct {
	mark    []byte
	records [][]byte
}

// takeOut puts marks in a response.
func takeOut(response kmsg.Response) (s splice) {
	for p := range fetchedPartitions(response) {
		if len(p.RecordBatches) < spliceFrom {
			continue
		}
		if s.mark == nil {
			s.mark = []byte(rand.Text())
		}
		s.records, p.RecordBatches = append(s.records, p.RecordBatches), s.mark
	}
	return s
}

// putBack returns the pieces of the encoded response with its records, and their size.
func (s splice) putBack(reply []byte, flexible bool) (pieces net.Buffers, size int) {
	length := func(data []byte) []byte {
		if flexible {
			return kbin.AppendUvarint(nil, uint32(len(data))+1)
		}
		return kbin.AppendInt32(nil, int32(len(data)))
	}
	field := append(length(s.mark), s.mark...)
	for _, records := range s.records {
		var before []byte
		before, reply, _ = bytes.Cut(reply, field)
		// A length is never longer than the field that it replaces.
		before = append(before, length(records)...)
		pieces, size = append(pieces, before, records), size+len(before)+len(records)
	}
	return append(pieces, reply), size + len(reply)
}
