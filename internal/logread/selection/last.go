package selection

import (
	"fmt"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
)

// lastRecords finds the nth record before an offset. Markers and holes take offsets too, so it
// counts through ever wider windows.
func lastRecords(view logread.Reader, log replica.Log, end, n int64, isolation replica.Isolation) (int64, error) {
	for width := n; n > 0 && end > log.LogStart; width = min(2*width, 1<<61) {
		start := end - min(width, end-log.LogStart)
		count, err := countRecords(view, log, start, end, isolation)
		if err != nil {
			return 0, err
		}
		if count > n {
			for record, err := range logread.Records(view, log, start, end, isolation) {
				if count--; err != nil || count < n {
					return record.Offset, err
				}
			}
		}
		end, n = start, n-count
	}
	return end, nil
}

// countRecords counts what View.Records yields. It decodes only the batches whose headers do not tell.
func countRecords(view logread.Reader, log replica.Log, from, to int64, isolation replica.Isolation) (count int64, err error) {
	if isolation == replica.ReadCommitted {
		to = min(to, log.LastStableOffset())
	}
	for b, err := range view.Batches(log, from, to) {
		if err != nil {
			return 0, err
		}
		raw := batch.Batch(b.Data)
		switch base, _ := raw.BaseOffset(); {
		case raw.Control() || isolation == replica.ReadCommitted && b.Transaction.Outcome != replica.Committed:
		case raw.Count() >= 0 && b.StartOffset == base && b.EndOffset == raw.End():
			count += int64(raw.Count())
		default:
			records, err := b.Records()
			if err != nil {
				return 0, fmt.Errorf("%s: %w", log.Identity, err)
			}
			count += int64(len(records))
		}
	}
	return count, nil
}
