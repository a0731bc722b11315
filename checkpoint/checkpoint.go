package checkpoint

import "time"

// Unknown stands for an offset, epoch or timestamp that is not known.
const Unknown = -1

// Checkpoint is where a log stands. It changes in the same commit as the log's batches, so after a crash the
// two always agree.
type Checkpoint struct {
	// LogStart <= BatchEnd <= LogEnd always holds. LogStart is the first offset of the log, and LogEnd is the
	// next offset to fetch. BatchEnd is the offset after the last batch, or LogStart if there is no batch.
	// BatchEnd is below LogEnd only while the log ends in a gap.
	LogStart, BatchEnd, LogEnd int64

	LastEpoch    int32 // The last batch's leader epoch. Unknown if there is no batch, or its format has no epochs.
	MaxTimestamp int64 // In milliseconds, over every batch that has been appended and not truncated.
	Bytes        int64 // The size of the batches that the log holds.

	// ArchivedOffset is the offset below which the store's archive holds the log. It is 0 before the first
	// upload, and in a store that has no archive.
	ArchivedOffset int64

	Open   []Transaction // The transactions that have no marker yet, oldest first.
	Status Status
}

// Transaction is a producer's open transaction.
type Transaction struct {
	ProducerID  int64
	FirstOffset int64 // Where the transaction's first batch in this log starts.
}

// Status is what the mirror last learnt from the leader, and what the mirror was doing.
type Status struct {
	State State
	Error string // Why the state is Retrying, Paused or Failed. A log that is Stopped keeps its last error.

	SourceLogStart      int64     // The leader's log start offset, or Unknown.
	SourceHighWatermark int64     // The leader's high watermark, or Unknown.
	ContactedAt         time.Time // When the last request that the leader accepted was sent.
	CaughtUpAt          time.Time // When the log last held all that the leader had, or else when it was created.
}

// State is what a mirror is doing with a log.
type State string

// The states of a log.
const (
	Stopped    State = "stopped"     // No running mirror has selected the partition.
	Checking   State = "checking"    // The log is being compared with the leader's, before any append.
	Fetching   State = "fetching"    // The mirror is following the leader.
	Retrying   State = "retrying"    // The mirror is backing off after an error that may pass.
	Paused     State = "paused"      // The mirror is waiting for disk space.
	Failed     State = "failed"      // The mirror has given up until the leader changes or it restarts.
	HandedOver State = "handed_over" // Another member of the group mirrors the partition.
	Deleted    State = "deleted"     // The source no longer has the partition.
	Superseded State = "superseded"  // A later generation has taken the log's place.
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

// Lag returns how many offsets the log was behind the leader's high watermark. The lag is unknown, and ok is
// false, if the last attempt failed, if the leader has not answered since the given time, or if this store no
// longer follows the partition with this log.
func (c Checkpoint) Lag(since time.Time) (offsets int64, ok bool) {
	status := c.Status
	fresh := status.SourceHighWatermark != Unknown && status.Error == "" && !status.ContactedAt.Before(since)
	followed := status.State != HandedOver && status.State != Deleted && status.State != Superseded
	if !fresh || !followed {
		return 0, false
	}

	// A newly elected leader may report a high watermark below our log end.
	return max(0, status.SourceHighWatermark-c.LogEnd), true
}
