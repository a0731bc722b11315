package replica

// Outcome says how a transaction ended.
type Outcome int8

// The outcomes of a transaction. A batch outside any transaction counts as Committed.
const (
	Committed Outcome = iota
	Aborted
	Undecided // Its marker was lost before we could fetch it.
	Unfinished
)

// Transaction is one producer's transaction in one log.
type Transaction struct {
	ProducerID  int64
	FirstOffset int64
	EndOffset   int64 // After its marker; for an Undecided one, where we gave up; for an Unfinished one, the log end.
	Outcome     Outcome
}
