package excerpt

import "replicate.example/replicate/internal/replica"

// Unsettled counts the transactions whose records are hidden although no marker aborted them.
// The zero value is ready.
type Unsettled struct {
	Unfinished int // Still open at the end of the excerpt.
	Undecided  int // The source lost the marker before the mirror could fetch it.

	// lastCounted holds, by producer id, the first offset of the last transaction that was counted.
	// A producer has one transaction open at a time, so this is enough to count each transaction once.
	lastCounted map[int64]int64
}

// Observe takes in the transaction of a data batch. Batches must come in order of offset.
func (u *Unsettled) Observe(transaction replica.Transaction) {
	if transaction.Outcome != replica.Unfinished && transaction.Outcome != replica.Undecided {
		return
	}
	if firstOffset, ok := u.lastCounted[transaction.ProducerID]; ok && firstOffset == transaction.FirstOffset {
		return
	}

	if u.lastCounted == nil {
		u.lastCounted = map[int64]int64{}
	}
	u.lastCounted[transaction.ProducerID] = transaction.FirstOffset

	if transaction.Outcome == replica.Unfinished {
		u.Unfinished++
	} else {
		u.Undecided++
	}
}

// Remarks returns a remark for each kind of unsettled transaction that the log has.
func (u *Unsettled) Remarks(log replica.Log) []Remark {
	var remarks []Remark
	if u.Unfinished > 0 {
		remarks = append(remarks, UnfinishedTransactions{Log: log.Identity, Count: u.Unfinished})
	}
	if u.Undecided > 0 {
		remarks = append(remarks, UndecidedTransactions{Log: log.Identity, Count: u.Undecided})
	}
	return remarks
}
