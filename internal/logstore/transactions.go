package logstore

import (
	"cmp"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

// put writes an ended transaction's row, keyed by its end. Committed ones are kept too, because a
// truncation must reopen those whose marker it cuts.
func putTransaction(c *change, log replica.LogID, t replica.Transaction) {
	c.set(transactionKey(t, log), fields.Writer(nil).Int(t.EndOffset-t.FirstOffset, int64(t.Outcome)))
}

func transactionKey(t replica.Transaction, log replica.LogID) []byte {
	return rowKey(log, transactionRows, t.EndOffset, t.ProducerID)
}

func decodeTransaction(r row) (replica.Transaction, error) {
	in := fields.Read(r.value)
	end := number(r.key, 2)
	first, outcome := end-in.Int(), in.Int()
	if in.Close() != nil || outcome < int64(replica.Committed) || outcome > int64(replica.Undecided) || first < 0 || first >= end {
		return replica.Transaction{}, fields.ErrMalformed
	}
	return replica.Transaction{ProducerID: number(r.key, 1), FirstOffset: first, EndOffset: end, Outcome: replica.Outcome(outcome)}, nil
}

// tracker follows the transactions of a log as its batches pass.
type tracker struct {
	open  []checkpoint.Transaction // Shared with older checkpoints until owned.
	owned bool
	ended []replica.Transaction
}

func (t *tracker) find(producer int64) int {
	return slices.IndexFunc(t.open, func(o checkpoint.Transaction) bool { return o.ProducerID == producer })
}

func (t *tracker) own() {
	if !t.owned {
		t.open, t.owned = slices.Clone(t.open), true
	}
}

func (t *tracker) observe(b batch.Batch) error {
	if !b.Transactional() {
		return nil
	}
	base, _ := b.BaseOffset()
	if !b.Control() {
		if t.find(b.ProducerID()) < 0 {
			t.own()
			t.open = append(t.open, checkpoint.Transaction{ProducerID: b.ProducerID(), FirstOffset: base})
		}
		return nil
	}
	marker, err := b.Marker()
	switch marker {
	case batch.CommitMarker:
		t.end(b.ProducerID(), b.End(), replica.Committed)
	case batch.AbortMarker:
		t.end(b.ProducerID(), b.End(), replica.Aborted)
	case batch.CleanedMarker:
		t.end(b.ProducerID(), b.End(), replica.Undecided)
	}
	return err
}

func (t *tracker) end(producer, end int64, outcome replica.Outcome) {
	i := t.find(producer)
	if i < 0 {
		return
	}
	t.own()
	t.ended = append(t.ended, replica.Transaction{ProducerID: producer, FirstOffset: t.open[i].FirstOffset, EndOffset: end, Outcome: outcome})
	t.open = slices.Delete(t.open, i, i+1)
}

// saveTransactions adds what a tracker saw to a change. The caller holds mu.
func (s *Store) saveTransactions(c *change, log *replica.Log, t *tracker, whyUndecided replica.Reason) {
	log.Open = t.open
	for _, row := range t.ended {
		putTransaction(c, log.ID, row)
		if row.Outcome == replica.Undecided {
			s.record(c, *log, replica.EventUndecided, whyUndecided, row.FirstOffset, row.EndOffset)
		}
	}
}

// openAt returns the transactions that had begun, and not ended, before an offset.
func (x index) openAt(log replica.Log, offset int64) ([]checkpoint.Transaction, error) {
	open := slices.DeleteFunc(slices.Clone(log.Open), func(o checkpoint.Transaction) bool { return o.FirstOffset >= offset })
	for row, err := range decoded(x, rowsFrom(log.ID, transactionRows, offset+1), decodeTransaction) {
		if err != nil {
			return nil, err
		}
		if row.FirstOffset < offset {
			open = append(open, checkpoint.Transaction{ProducerID: row.ProducerID, FirstOffset: row.FirstOffset})
		}
	}
	return oldestFirst(open), nil
}

func (x index) undecided(log replica.LogID, firstEnd, lastEnd int64) (found []replica.Transaction, err error) {
	rows := span{rowKey(log, transactionRows, firstEnd), rowKey(log, transactionRows, lastEnd+1)}
	for t, err := range decoded(x, rows, decodeTransaction) {
		if err != nil {
			return nil, err
		}
		if t.Outcome == replica.Undecided {
			found = append(found, t)
		}
	}
	return found, nil
}

func oldestFirst(open []checkpoint.Transaction) []checkpoint.Transaction {
	slices.SortFunc(open, func(a, b checkpoint.Transaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return open
}

// outcomes tells a reader the transaction of each batch, reading the index only as far ahead as it must.
type outcomes struct {
	index  index
	log    replica.Log
	unread span
	page   []replica.Transaction
	known  map[int64][]replica.Transaction // By producer, oldest first.
	done   bool
}

func newOutcomes(x index, log replica.Log, from int64) *outcomes {
	return &outcomes{index: x, log: log, unread: rowsFrom(log.ID, transactionRows, from+1), known: map[int64][]replica.Transaction{}}
}

// of must be called with rising offsets. It returns false for a batch that no transaction covers,
// which is normal only for a marker whose transaction had no batches here.
func (o *outcomes) of(b batch.Batch) (replica.Transaction, bool, error) {
	producer, offset := b.ProducerID(), b.LastOffset()
	for {
		list := o.known[producer]
		for len(list) > 0 && list[0].EndOffset <= offset {
			list = list[1:]
		}
		if o.known[producer] = list; len(list) > 0 {
			if list[0].EndOffset == b.End() {
				o.forgetFirst(producer)
			}
			return list[0], list[0].FirstOffset <= offset, nil
		}
		delete(o.known, producer)
		if i := (&tracker{open: o.log.Open}).find(producer); i >= 0 && o.log.Open[i].FirstOffset <= offset {
			return replica.Transaction{ProducerID: producer, FirstOffset: o.log.Open[i].FirstOffset, EndOffset: o.log.LogEnd, Outcome: replica.Unfinished}, true, nil
		}
		if more, err := o.readAhead(b); err != nil || !more {
			return replica.Transaction{}, false, err
		}
	}
}

func (o *outcomes) readAhead(b batch.Batch) (more bool, err error) {
	if len(o.page) == 0 && !o.done {
		const pageSize = 64
		if o.page, err = collect(decoded(o.index, o.unread, decodeTransaction), pageSize); err != nil {
			return false, err
		}
		if o.done = len(o.page) < pageSize; !o.done {
			o.unread.start = after(transactionKey(o.page[pageSize-1], o.log.ID))
		}
	}
	// A marker's row is at its own offset, so there is no need to look past it.
	if len(o.page) == 0 || b.Control() && o.page[0].EndOffset > b.End() {
		return false, nil
	}
	t := o.page[0]
	o.page = o.page[1:]
	o.known[t.ProducerID] = append(o.known[t.ProducerID], t)
	return true, nil
}

// forgetFirst keeps memory in step with the transactions in progress, not with the producers ever seen.
func (o *outcomes) forgetFirst(producer int64) {
	if o.known[producer] = o.known[producer][1:]; len(o.known[producer]) == 0 {
		delete(o.known, producer)
	}
}
