package serve

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// abortedTransactions lists the transactions that a read_committed client must hide, in one partition of one response.
//
// In Kafka the client does the hiding (KIP-98). The broker sends every batch, and lists the producer and the first
// offset of each aborted transaction. The client drops that producer's batches from that offset up to the producer's
// abort marker, or else to the end of the response.
//
// A backup has two more kinds of transaction to hide, and neither has an abort marker. An undecided transaction lost
// its marker, and an unfinished one has no marker before the high watermark. Both are listed as aborted. But with no
// marker to stop it, the client would go on to drop the producer's later, committed batches. So the response has to
// end before that producer's next transaction. The client starts each response with a new list.
type abortedTransactions struct {
	highWatermark int64 // A marker at or beyond this offset is not served, and does not count.

	list       []kmsg.FetchResponseTopicPartitionAbortedTransaction
	unfinished []replica.Transaction // Those in list that are hidden only because their marker is not served.

	// hiding holds, by producer id, the transactions that the client is hiding at this point of the response.
	hiding map[int64]replica.Transaction
}

// admit takes the next batch and its transaction. It returns false if the response has to end before the batch.
func (a *abortedTransactions) admit(data batch.Batch, transaction replica.Transaction) bool {
	if !data.Transactional() {
		return true
	}

	hidden, isHiding := a.hiding[data.ProducerID()]
	if isHiding && hidden != transaction {
		return false
	}
	if !isHiding {
		a.hideUnlessCommitted(transaction)
	}

	isAbortMarker := transaction.Outcome == replica.Aborted && data.Control() && data.End() == transaction.EndOffset
	if isAbortMarker {
		delete(a.hiding, transaction.ProducerID)
	}
	return true
}

func (a *abortedTransactions) hideUnlessCommitted(transaction replica.Transaction) {
	unfinished := transaction.Outcome == replica.Unfinished || transaction.EndOffset > a.highWatermark
	if transaction.Outcome == replica.Committed && !unfinished {
		return
	}

	if a.hiding == nil {
		a.hiding = map[int64]replica.Transaction{}
	}
	a.hiding[transaction.ProducerID] = transaction
	a.list = append(a.list, kmsg.FetchResponseTopicPartitionAbortedTransaction{
		ProducerID:  transaction.ProducerID,
		FirstOffset: transaction.FirstOffset,
	})
	if unfinished {
		a.unfinished = append(a.unfinished, transaction)
	}
}
