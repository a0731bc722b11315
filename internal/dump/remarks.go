package dump

import (
	"fmt"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

// The remarks in this file explain why a dump holds less than the user may expect. None of them fails the dump.
// They are error values so that they travel the same way as the remarks on damage.

// OutsideLog remarks that the range starts at an offset that the log does not have.
type OutsideLog struct {
	Log              checkpoint.Identity
	LogStart, LogEnd int64
}

func (r *OutsideLog) Error() string {
	return fmt.Sprintf("%s starts at offset %d and ends before %d, so the range was cut to fit",
		r.Log, r.LogStart, r.LogEnd)
}

// CrossedGap remarks that the dump has passed offsets whose records the backup has lost.
type CrossedGap struct {
	Log checkpoint.Identity
	Gap replica.Gap
}

func (r *CrossedGap) Error() string {
	lastOffset := r.Gap.EndOffset - 1
	return fmt.Sprintf("%s has a gap from offset %d to %d (%s)", r.Log, r.Gap.StartOffset, lastOffset, r.Gap.Reason)
}

// OpenTransaction remarks that a committed read has stopped short of the range's end, as a consumer would.
type OpenTransaction struct {
	Log              checkpoint.Identity
	LastStableOffset int64
	RangeEnd         int64 // Where an uncommitted read would have stopped.
}

func (r *OpenTransaction) Error() string {
	return fmt.Sprintf("%s: stopped at the last stable offset %d, where a transaction is still open",
		r.Log, r.LastStableOffset)
}
