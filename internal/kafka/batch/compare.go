package batch

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// SameOrigin reports whether two batches with overlapping offsets were once the same batch.
//
// The log cleaner may since have removed records from either batch, and encoded the rest again. So only what the
// cleaner keeps is compared: some fields of the header, and the records that both batches still have.
func SameOrigin(ours, theirs Batch) (bool, error) {
	if bytes.Equal(ours, theirs) {
		return true, nil
	}

	// The cleaner never extends a batch.
	if theirs.End() > ours.End() {
		return false, nil
	}
	if ours.Magic() == 2 && theirs.Magic() == 2 && !sameHeader(ours, theirs) {
		return false, nil
	}

	ourRecords, err := ours.Records()
	if err != nil {
		return false, err
	}
	theirRecords, err := theirs.Records()
	if err != nil {
		return false, err
	}

	if !couldBeEmptiedTo(ours, ourRecords, theirs) || !couldBeEmptiedTo(theirs, theirRecords, ours) {
		return false, nil
	}
	return sharedRecordsAgree(ourRecords, theirRecords), nil
}

func sameHeader(a, b Batch) bool {
	return a.int64(baseOffsetAt) == b.int64(baseOffsetAt) &&
		a.Epoch() == b.Epoch() &&
		a.ProducerID() == b.ProducerID() &&
		a.BaseSequence() == b.BaseSequence() &&
		a.Control() == b.Control()
}

// couldBeEmptiedTo returns false only if other has no records left, and cannot have been made from whole.
// All that an emptied batch keeps of its records is its max timestamp, which was the timestamp of one of them.
func couldBeEmptiedTo(whole Batch, wholeRecords []*Record, other Batch) bool {
	isEmptied := other.Count() == 0
	hasAllRecords := whole.Magic() == 2 && !whole.Thinned()
	if !isEmptied || !hasAllRecords || whole.MaxTimestamp() == other.MaxTimestamp() {
		return true
	}
	return slices.ContainsFunc(wholeRecords, func(r *Record) bool { return Timestamp(r) == other.MaxTimestamp() })
}

// sharedRecordsAgree compares the records at the offsets that both lists have. Each list is in order of offset.
func sharedRecordsAgree(a, b []*Record) bool {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].Offset < b[0].Offset:
			a = a[1:]
		case a[0].Offset > b[0].Offset:
			b = b[1:]
		case !sameRecord(a[0], b[0]):
			return false
		default:
			a = a[1:]
			b = b[1:]
		}
	}
	return true
}

func sameRecord(a, b *Record) bool {
	// A broker that converts a record to format 0 drops its timestamp.
	sameTime := Timestamp(a) == Timestamp(b) || Timestamp(a) < 0 || Timestamp(b) < 0

	return sameTime &&
		sameNullable(a.Key, b.Key) &&
		sameNullable(a.Value, b.Value) &&
		slices.EqualFunc(a.Headers, b.Headers, sameRecordHeader)
}

func sameRecordHeader(a, b kgo.RecordHeader) bool {
	return a.Key == b.Key && sameNullable(a.Value, b.Value)
}

// sameNullable tells null from empty, as Kafka does.
func sameNullable(a, b []byte) bool {
	return (a == nil) == (b == nil) && bytes.Equal(a, b)
}
