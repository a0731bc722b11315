package logread

import (
	"iter"

	"replicate.example/replicate/internal/replica"
)

// Records yields what a consumer would read from one offset up to another. The caller may keep the records.
// Errors are as for Reader.Batches, and the iteration can also go on past a batch that cannot be decoded.
func Records(
	reader Reader, log replica.Log, from, to int64, isolation replica.Isolation,
) iter.Seq2[replica.Record, error] {
	committedOnly := isolation == replica.ReadCommitted
	if committedOnly {
		to = min(to, log.LastStableOffset())
	}

	return func(yield func(replica.Record, error) bool) {
		decoder := lookahead{log: log, yield: yield, runBytes: firstRunBytes}
		for b, err := range reader.Batches(log, from, to) {
			isHidden := err == nil && committedOnly && b.Transaction.Outcome != replica.Committed
			if isHidden {
				continue
			}
			if !decoder.add(b, err) {
				return
			}
		}
		decoder.finish()
	}
}
