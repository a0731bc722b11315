package batch

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// SameOrigin reports whether two batches with overlapping offsets were once the same batch. The log
// cleaner may since have removed records from either and encoded it anew, but it keeps what is compared here.
func SameOrigin(ours, theirs Batch) (bool, error) {
	if bytes.Equal(ours, theirs) {
		return true, nil
	}
	if theirs.End() > ours.End() {
		return false, nil
	}
	if ours.Magic() == 2 && theirs.Magic() == 2 && !sameHeader(ours, theirs) {
		return false, nil
	}
	a, err := ours.Records()
	if err != nil {
		return false, err
	}
	b, err := theirs.Records()
	if err != nil {
		return false, err
	}
	if !couldBecome(ours, a, theirs) || !couldBecome(theirs, b, ours) {
		return false, nil
	}
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].Offset < b[0].Offset:
			a = a[1:]
		case a[0].Offset > b[0].Offset:
			b = b[1:]
		case !sameRecord(a[0], b[0]):
			return false, nil
		default:
			a, b = a[1:], b[1:]
		}
	}
	return true, nil
}

// couldBecome judges a batch that the cleaner has emptied by all that it has left, which is the timestamp of one of its records.
func couldBecome(whole Batch, records []*Record, emptied Batch) bool {
	if emptied.Count() != 0 || whole.Magic() != 2 || whole.Thinned() || whole.MaxTimestamp() == emptied.MaxTimestamp() {
		return true
	}
	return slices.ContainsFunc(records, func(r *Record) bool { return Timestamp(r) == emptied.MaxTimestamp() })
}

func sameHeader(a, b Batch) bool {
	return a.int64(0) == b.int64(0) && a.Epoch() == b.Epoch() && a.ProducerID() == b.ProducerID() &&
		a.BaseSequence() == b.BaseSequence() && a.Control() == b.Control()
}

func sameRecord(a, b *Record) bool {
	// A broker that converts to format 0 drops the timestamp.
	ta, tb := Timestamp(a), Timestamp(b)
	return (ta == tb || ta < 0 || tb < 0) && sameBytes(a.Key, b.Key) && sameBytes(a.Value, b.Value) &&
		slices.EqualFunc(a.Headers, b.Headers, func(x, y kgo.RecordHeader) bool {
			return x.Key == y.Key && sameBytes(x.Value, y.Value)
		})
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }
