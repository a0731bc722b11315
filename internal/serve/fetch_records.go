package serve

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

const zstd = 4

// read fills in a partition's batches. Those before a problem are sent, and the next fetch meets it.
func (f *fetching) read(p partition, offset int64, maxBytes int, answer *kmsg.FetchResponseTopicPartition) (problem *kerr.Error) {
	if ready, ok := f.guessed(p.log.ID, offset, maxBytes); ok {
		f.size, f.room, ready.maxBytes, f.urgent = f.size+len(ready.records), f.room-len(ready.records), maxBytes, true
		f.send(ready, answer)
		return nil
	}
	f.records = append(f.records, accumulator{})
	records, limit, next := &f.records[len(f.records)-1], p.limit(f.request.IsolationLevel), offset
	hidden, exhausted, holes := abortList{end: p.end}, true, false
	for b, err := range f.batches(p, offset, limit) {
		var data batch.Batch
		if err == nil {
			if data, err = shown(b, offset); data == nil && err == nil {
				continue
			}
		}
		// Only a reply's first batch may exceed the limits (KIP-74).
		switch exhausted = false; {
		case err != nil:
			problem = f.unreadable(p, err)
		case data.Codec() == zstd && f.request.Version < firstFetchWithZstd:
			problem = kerr.UnsupportedCompressionType
		case f.size > 0 && len(data) > f.room:
			f.room = 0
		case f.size > 0 && len(records.bytes())+len(data) > maxBytes:
		case f.request.IsolationLevel == readCommitted && !hidden.admit(data, b.Transaction):
		default:
			records.add(data)
			holes = holes || b.StartOffset > next || data.Thinned()
			f.size, f.room, next, exhausted = f.size+len(data), f.room-len(data), data.End(), true
		}
		if !exhausted {
			f.urgent = true
			break
		}
	}
	if exhausted && next < limit && limit == p.end {
		// The selection ends in a hole, and only a batch moves a client forward.
		filler := p.filler()
		records.add(filler)
		f.size, f.room, next, holes = f.size+len(filler), f.room-len(filler), limit, true
	}
	if next == offset && problem != nil {
		return problem
	}
	if holes {
		f.reportGaps(p, offset, next)
	}
	for _, t := range hidden.unfinished {
		f.warn(fmt.Sprint(p.log.ID, t.ProducerID), unfinishedMessage, unfinishedAttributes(p.log, t.ProducerID, t.FirstOffset)...)
	}
	f.send(part{p, offset, next, maxBytes, records.bytes(), hidden.list}, answer)
	return nil
}

func (f *fetching) send(p part, answer *kmsg.FetchResponseTopicPartition) {
	if answer.RecordBatches, answer.AbortedTransactions = p.records, p.aborted; len(p.records) == 0 || f.now.live() {
		return
	}
	if f.parts == nil {
		f.parts = map[replica.LogID]part{}
	}
	f.parts[p.log.ID] = p
}

func (f *fetching) reportGaps(p partition, from, to int64) {
	gaps, _ := f.now.view.Gaps(p.log, from, to) // Batches has just read them.
	for _, gap := range gaps {
		f.warn(fmt.Sprint(p.log.ID, gap.StartOffset), gapMessage, gapAttributes(p.log, gap)...)
	}
}

// abortList is the transactions that a read_committed client must hide in one partition of one reply.
//
// The client hides a listed producer's batches from the first offset up to its abort marker, or else to
// the end of the reply. A transaction that is undecided or unfinished has no such marker, so the reply
// must end before that producer's next one.
type abortList struct {
	end        int64 // Of the partition. A marker beyond it does not count.
	list       []kmsg.FetchResponseTopicPartitionAbortedTransaction
	hiding     map[int64]replica.Transaction // By producer.
	unfinished []replica.Transaction
}

// admit takes the next batch, or returns false if the reply must end before it.
func (a *abortList) admit(b batch.Batch, t replica.Transaction) bool {
	if !b.Transactional() {
		return true
	}
	current, hiding := a.hiding[b.ProducerID()]
	if hiding && current != t {
		return false
	}
	unfinished := t.Outcome == replica.Unfinished || t.EndOffset > a.end
	if !hiding && (unfinished || t.Outcome != replica.Committed) {
		if a.hiding == nil {
			a.hiding = map[int64]replica.Transaction{}
		}
		a.hiding[t.ProducerID] = t
		a.list = append(a.list, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset})
		if unfinished {
			a.unfinished = append(a.unfinished, t)
		}
	}
	if t.Outcome == replica.Aborted && b.Control() && b.End() == t.EndOffset {
		delete(a.hiding, t.ProducerID)
	}
	return true
}
