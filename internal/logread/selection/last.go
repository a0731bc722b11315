package selection

import (
	"fmt"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
)

// maxWindowWidth keeps the doubling of a window's width from overflowing.
const maxWindowWidth = 1 << 61

// startOfLastRecords returns the offset from which a consumer reads the wanted number of records before an end.
// If the log has fewer, it returns the log start.
//
// Subtracting would not do, because markers, holes and aborted records take offsets too. So the search counts the
// records in windows that move back from the end, each twice as wide as the last.
func startOfLastRecords(
	reader logread.Reader, log replica.Log, end, wanted int64, isolation replica.Isolation,
) (int64, error) {
	width := wanted
	for wanted > 0 && end > log.LogStart {
		start := end - min(width, end-log.LogStart)
		count, err := countRecords(reader, log, start, end, isolation)
		if err != nil {
			return 0, err
		}

		// The window has more records than are wanted, so the answer lies past the surplus.
		if count > wanted {
			for record, err := range logread.Records(reader, log, start, end, isolation) {
				count--
				if err != nil || count < wanted {
					return record.Offset, err
				}
			}
		}

		wanted -= count
		end = start
		width = min(2*width, maxWindowWidth)
	}
	return end, nil
}

// countRecords counts what logread.Records yields. It decodes only the batches whose headers do not give the count.
func countRecords(reader logread.Reader, log replica.Log, from, to int64, isolation replica.Isolation) (int64, error) {
	if isolation == replica.ReadCommitted {
		to = min(to, log.LastStableOffset())
	}

	var count int64
	for stored, err := range reader.Batches(log, from, to) {
		if err != nil {
			return 0, err
		}

		header := batch.Batch(stored.Data)
		hidden := isolation == replica.ReadCommitted && stored.Transaction.Outcome != replica.Committed
		if header.Control() || hidden {
			continue
		}

		// The header's count is for the whole batch, and the old message formats may have no count.
		baseOffset, _ := header.BaseOffset()
		whollyInRange := stored.StartOffset == baseOffset && stored.EndOffset == header.End()
		if whollyInRange && header.Count() >= 0 {
			count += int64(header.Count())
			continue
		}

		records, err := stored.Records()
		if err != nil {
			return 0, fmt.Errorf("%s: %w", log.Identity, err)
		}
		count += int64(len(records))
	}
	return count, nil
}
