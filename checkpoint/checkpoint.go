package checkpoint

import "time"

// Unknown stands for an offset, epoch or timestamp that is not known.
const Unknown = -1

// Checkpoint is where a log stands. It changes in the same commit as the log's batches.
type Checkpoint struct {
	// LogStart <= BatchEnd <= LogEnd. LogEnd is the next offset to fetch. BatchEnd is the end of the
	// last batch, or LogStart when there is none; it is below LogEnd only just after a gap.
	LogStart, BatchEnd, LogEnd int64

	LastEpoch    int32 // Of the last batch. Unknown if there is none or its format has no epochs.
	MaxTimestamp int64 // In milliseconds, over every batch appended and not cut.
	Bytes        int64 // Of the batches held.

	// ArchivedOffset is how far the store's archive, if it has one, holds the log. It is 0 before the first upload.
	ArchivedOffset int64

	Open   []Transaction // Transactions without a marker yet, oldest first.
	Status Status
}

// Transaction is a producer's transaction, from its first batch in this log.
type Transaction struct {
	ProducerID  int64
	FirstOffset int64
}

// Status is what the mirror last learnt from the leader, and what it was doing.
type Status struct {
	State State
	Error string // Why the state is Retrying, Paused or Failed.

	SourceLogStart      int64     // Or Unknown.
	SourceHighWatermark int64     // Or Unknown.
	ContactedAt         time.Time // The leader's last good answer.
	CaughtUpAt          time.Time // When the log last held all that the leader had, or else was created.
}

// State is what a mirror is doing with a log.
type State string

// The states of a log.
const (
	Stopped    State = "stopped"     // No running mirror has it selected.
	Checking   State = "checking"    // Being compared with the leader, before any fetch.
	Fetching   State = "fetching"    // Following the leader.
	Retrying   State = "retrying"    // Backing off after an error that may pass.
	Paused     State = "paused"      // Waiting for disk space.
	Failed     State = "failed"      // Given up until the leader changes or the mirror restarts.
	HandedOver State = "handed_over" // Another member of the group mirrors the partition.
	Deleted    State = "deleted"     // The source no longer has the partition.
	Superseded State = "superseded"  // A later generation has taken its place.
)

// Active reports whether the state can hold only while a mirror runs.
func (s State) Active() bool {
	return s != Stopped && s != HandedOver && s != Deleted && s != Superseded
}

// HighWatermark returns the end of the committed records. A leader gives consumers nothing else,
// so this is the log end, even while a newly elected leader reports less.
func (c Checkpoint) HighWatermark() int64 { return c.LogEnd }

// LastStableOffset returns the offset below which every transaction has ended.
func (c Checkpoint) LastStableOffset() int64 {
	if len(c.Open) == 0 {
		return c.LogEnd
	}
	return max(c.LogStart, c.Open[0].FirstOffset)
}

// Lag returns how many offsets the log was behind the leader. It is unknown, and ok is false,
// if the last attempt failed or the leader has not answered since the given time.
func (c Checkpoint) Lag(since time.Time) (offsets int64, ok bool) {
	s := c.Status
	if s.SourceHighWatermark == Unknown || s.Error != "" || s.ContactedAt.Before(since) ||
		s.State == HandedOver || s.State == Deleted || s.State == Superseded {
		return 0, false
	}
	return max(0, s.SourceHighWatermark-c.LogEnd), true
}
