package logread

import (
	"iter"

	"replicate.example/replicate/internal/replica"
)

// Records yields what a consumer would read from one offset up to another. The records may be kept.
// Errors are as for Batches, and the iteration can also go on past a batch that cannot be decoded.
func Records(reader Reader, log replica.Log, from, to int64, isolation replica.Isolation) iter.Seq2[replica.Record, error] {
	if isolation == replica.ReadCommitted {
		to = min(to, log.LastStableOffset())
	}
	return func(yield func(replica.Record, error) bool) {
		ahead := lookahead{log: log, yield: yield, size: firstRun}
		for b, err := range reader.Batches(log, from, to) {
			hidden := err == nil && isolation == replica.ReadCommitted && b.Transaction.Outcome != replica.Committed
			if !hidden && !ahead.add(b, err) {
				return
			}
		}
		ahead.finish()
	}
}
