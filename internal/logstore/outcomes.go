package logstore

import (
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/replica"
)

// transactionsPerPage is how many rows a transactionFinder reads at a time.
const transactionsPerPage = 64

// transactionFinder tells a reader the transaction of each batch, as the reader moves forward through a log.
//
// The rows of transactions are in order of their ends, so the row for a batch lies somewhere ahead. The finder reads
// ahead only until it meets the next row of the batch's producer, and keeps the rows of the other producers that it
// passes. So its memory follows the transactions in progress, and not the length of the log.
type transactionFinder struct {
	index index
	log   replica.Log

	ahead   map[int64][]replica.Transaction // The rows that were passed, by producer, oldest first.
	page    []replica.Transaction           // The rows that were read and not yet passed.
	unread  engine.Span
	allRead bool
}

func newTransactionFinder(x index, log replica.Log, from int64) *transactionFinder {
	return &transactionFinder{
		index:  x,
		log:    log,
		ahead:  map[int64][]replica.Transaction{},
		unread: transactionsAfter(log.ID, from),
	}
}

// find returns a transactional batch's transaction. It must be called with rising offsets. It returns false for
// a batch that no transaction covers, which is normal only for a marker whose transaction had no batches in this log.
func (f *transactionFinder) find(b batch.Batch) (transaction replica.Transaction, covered bool, err error) {
	for {
		if ended, ok := f.nextEnded(b); ok {
			return ended, ended.FirstOffset <= b.LastOffset(), nil
		}
		if unfinished, ok := f.unfinished(b); ok {
			return unfinished, true, nil
		}
		more, err := f.passRow(b)
		if err != nil || !more {
			return replica.Transaction{}, false, err
		}
	}
}

// nextEnded returns the first transaction of the batch's producer that ends with the batch or later, if its row has
// been passed. It forgets the producer's rows that no later batch can need.
func (f *transactionFinder) nextEnded(b batch.Batch) (next replica.Transaction, ok bool) {
	producerID := b.ProducerID()
	rows := f.ahead[producerID]
	for len(rows) > 0 && rows[0].EndOffset <= b.LastOffset() {
		rows = rows[1:]
	}

	if len(rows) > 0 {
		next, ok = rows[0], true
		if next.EndOffset == b.End() {
			rows = rows[1:]
		}
	}

	if len(rows) == 0 {
		delete(f.ahead, producerID)
	} else {
		f.ahead[producerID] = rows
	}
	return next, ok
}

// unfinished returns the batch's transaction if that transaction is still open at the log end.
func (f *transactionFinder) unfinished(b batch.Batch) (replica.Transaction, bool) {
	i := replica.IndexOfProducer(f.log.Open, b.ProducerID())
	if i < 0 || f.log.Open[i].FirstOffset > b.LastOffset() {
		return replica.Transaction{}, false
	}
	return replica.Transaction{
		ProducerID:  b.ProducerID(),
		FirstOffset: f.log.Open[i].FirstOffset,
		EndOffset:   f.log.LogEnd,
		Outcome:     replica.Unfinished,
	}, true
}

// passRow moves one more row to those ahead. It returns false if no further row can be the batch's.
func (f *transactionFinder) passRow(b batch.Batch) (more bool, err error) {
	if len(f.page) == 0 && !f.allRead {
		if err := f.readPage(); err != nil {
			return false, err
		}
	}
	if len(f.page) == 0 {
		return false, nil
	}

	// A marker's row ends where the marker does, so there is no need to look further.
	next := f.page[0]
	if b.Control() && next.EndOffset > b.End() {
		return false, nil
	}
	f.page = f.page[1:]
	f.ahead[next.ProducerID] = append(f.ahead[next.ProducerID], next)
	return true, nil
}

func (f *transactionFinder) readPage() error {
	page, err := collectUpTo(f.index.transactions(f.unread), transactionsPerPage)
	if err != nil {
		return err
	}
	f.page = page
	f.allRead = len(page) < transactionsPerPage
	if !f.allRead {
		f.unread.Start = engine.KeyAfter(transactionKey(f.log.ID, page[len(page)-1]))
	}
	return nil
}
