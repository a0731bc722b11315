package logstore

import (
	"fmt"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// OffsetForTime returns the first offset whose timestamp is at least the given one, in milliseconds,
// and that offset's timestamp. As on a broker, markers count. If there is none it returns the log end and -1.
func (v *View) OffsetForTime(log replica.Log, timestamp int64) (offset, found int64, err error) {
	from, err := v.bisect(log, timestamp)
	if err != nil {
		return 0, 0, err
	}
	// The first pack is the one, unless the record that raised the maximum has been pruned.
	for e, err := range v.index.entries(log.ID, from) {
		if err != nil {
			return 0, 0, err
		}
		if e.maxTimestamp < timestamp {
			continue
		}
		for b, err := range v.Batches(log, e.first, e.end) {
			if err != nil {
				return 0, 0, err
			}
			raw := batch.Batch(b.Data)
			if raw.MaxTimestamp() < timestamp {
				continue
			}
			records, err := raw.Records()
			if err != nil {
				return 0, 0, fmt.Errorf("%s: offsets %d to %d: %w", log.Identity, b.StartOffset, b.EndOffset-1, err)
			}
			for _, r := range records {
				if r.Offset >= b.StartOffset && batch.Timestamp(r) >= timestamp {
					return r.Offset, batch.Timestamp(r), nil
				}
			}
		}
	}
	return log.LogEnd, -1, nil
}

// bisect returns an offset in or before the first pack by which the log had reached the timestamp.
func (v *View) bisect(log replica.Log, timestamp int64) (int64, error) {
	low, high := log.LogStart, log.BatchEnd
	for low < high {
		middle := low + (high-low)/2
		next, err := collect(v.index.entries(log.ID, middle), 1)
		switch {
		case err != nil:
			return 0, err
		case len(next) > 0 && next[0].maxSoFar < timestamp:
			low = next[0].end
		default:
			high = middle
		}
	}
	return low, nil
}
