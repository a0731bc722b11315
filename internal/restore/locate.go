package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/task"
)

// The special timestamps and replica ids of ListOffsets.
const (
	latest, earliest = -1, -2

	consumer   = -1 // Its latest offset is the high watermark.
	anyReplica = -2 // Its latest offset is the log end.
)

// stillness is how long a log must stay as it is before we trust that no marker is still on its way.
var stillness = time.Second

// locate moves the cursor to where the target's log stands, having made sure that we put it there.
func (w *writer) locate(ctx context.Context) (err error) {
	if w.transacts() {
		id := w.transactionalID()
		w.txn = batch.Producer{Transactional: true}
		if w.txn.ID, w.txn.Epoch, err = w.r.cluster.newProducer(ctx, &id); err != nil {
			return err
		}
	}
	if w.job.Mode == Append && !w.doubt {
		return nil
	}
	end, err := w.settledEnd(ctx)
	switch {
	case err != nil:
		return err
	case w.job.Mode == Append:
		return w.locateAppended(ctx, end)
	case end == w.at.target:
		return nil
	case end < w.at.target:
		w.r.options.Logger.Warn("the target lost records that it had acknowledged; writing them again", "partition", w.String(), "from", end)
		w.at = w.origin()
	}
	at, inHole, err := w.seek(ctx, end)
	if err != nil {
		return err
	}
	ours, err := w.ownsEnd(ctx, at, inHole)
	if err != nil {
		return err
	}
	if !ours {
		return w.spoil("its log ends at offset %d with something that this restore did not put there", end)
	}
	w.at = at
	return nil
}

// settledEnd returns the log end once the followers have it all, and it has stopped moving.
func (w *writer) settledEnd(ctx context.Context) (int64, error) {
	end, err := w.offset(ctx, latest, anyReplica)
	if err != nil {
		return 0, err
	}
	if w.doubt && w.missing > 0 {
		if !task.Pause(ctx, stillness) {
			return 0, ctx.Err()
		}
	}
	watermark, err := w.offset(ctx, latest, consumer)
	if err == nil && watermark < end {
		err = passingError{errors.New("the followers have not caught up")}
	}
	if err != nil || w.job.Mode == Append {
		return watermark, err
	}
	if now, err := w.offset(ctx, latest, anyReplica); err != nil || now != end {
		return 0, cmp.Or(err, error(passingError{errors.New("something else is writing to the partition")}))
	}
	return end, nil
}

// seek returns the cursor that belongs to a log end, and whether the offset before that holds no record.
func (w *writer) seek(ctx context.Context, end int64) (at cursor, inHole bool, err error) {
	if w.job.Mode == Renumber {
		at, err = w.skip(ctx, end)
		at.target = end
		return at, false, err
	}
	start := w.job.Start
	at = cursor{source: max(w.From, end), sent: w.at.sent + max(0, min(end, start)-w.at.target), target: end}
	inHole = end > start && end <= w.To
	passed := excerpt.Excerpt{Log: w.Log, From: w.at.source, To: w.To}
	for run, err := range runs(ctx, w.r.view, passed, maxBatchBytes, new(excerpt.Unsettled)) {
		if err != nil || run.offset >= end {
			return at, inHole, err
		}
		at.sent += min(end, run.end()) - run.offset
		inHole = inHole && run.end() < end
	}
	return at, inHole, nil
}

// skip returns the cursor after so many records of a job that renumbers, or else after its last.
func (w *writer) skip(ctx context.Context, records int64) (cursor, error) {
	at := w.at
	rest := excerpt.Excerpt{Log: w.Log, From: at.source, To: w.To}
	for run, err := range runs(ctx, w.r.view, rest, maxBatchBytes, new(excerpt.Unsettled)) {
		if err != nil || at.sent == records {
			return at, err
		}
		n := min(run.count, records-at.sent)
		at.source, at.sent = run.offset+n, at.sent+n
	}
	return at, nil
}

// ownsEnd reports whether the target's last batch is the one that belongs before the cursor.
// Its sequence number vouches for all before it: any record of a stranger would have shifted it.
func (w *writer) ownsEnd(ctx context.Context, at cursor, inHole bool) (bool, error) {
	if w.job.Mode == Original && at.target > w.To || w.job.Mode == Renumber && at.target > w.Records {
		return false, nil
	}
	start, err := w.offset(ctx, earliest, consumer)
	if err != nil || start > w.job.Start || start == at.target {
		return start <= w.job.Start, err
	}
	for b, err := range w.fetch(ctx, at.target-1, at.target) {
		switch {
		case err != nil:
			return false, err
		case inHole && b.ProducerID() == w.job.ProducerID:
			return b.Control(), nil
		case inHole:
			return b.Transactional() && b.ProducerID() == w.txn.ID, nil
		}
		rank, ours := w.job.rank(b, at.sent-int64(b.Count()))
		return ours && rank+int64(b.Count()) == at.sent, nil
	}
	return false, nil
}

// rank returns how many records the job had sent before a batch in the target, given a lower bound
// that tells how often the sequence has wrapped.
func (j *job) rank(b batch.Batch, atLeast int64) (rank int64, ours bool) {
	epoch := int(b.ProducerEpoch())
	if b.ProducerID() != j.ProducerID || b.Control() || epoch < 0 || epoch >= len(j.Epochs) {
		return 0, false
	}
	return atLeast + int64(batch.Sequence(j.Epochs[epoch]+int64(b.BaseSequence())-atLeast)), true
}

// landing is where one of the job's batches lies in the target.
type landing struct{ rank, offset, count int64 }

// landings yields the job's batches from a cursor up to an offset, passing over other producers'.
func (w *writer) landings(ctx context.Context, from cursor, to int64) iter.Seq2[landing, error] {
	return func(yield func(landing, error) bool) {
		sent := from.sent
		for b, err := range w.fetch(ctx, from.target, to) {
			if err != nil {
				yield(landing{}, err)
				return
			}
			if rank, ours := w.job.rank(b, sent); ours {
				base, _ := b.BaseOffset()
				if sent = rank + b.End() - base; !yield(landing{rank, base, b.End() - base}, nil) {
					return
				}
			}
		}
	}
}

func (w *writer) locateAppended(ctx context.Context, end int64) error {
	if end < w.at.target {
		w.at = w.origin()
	}
	start, err := w.offset(ctx, earliest, consumer)
	if err != nil {
		return err
	}
	last := landing{rank: w.at.sent, offset: w.at.target}
	for l, err := range w.landings(ctx, cursor{sent: w.at.sent, target: max(start, w.at.target)}, end) {
		if last = l; err != nil {
			return err
		}
	}
	if last.count == 0 && start > w.at.target {
		return fmt.Errorf("offsets %d to %d have expired, so there is no telling what was appended: to append it all again, remove %s",
			w.at.target, start-1, w.topic.journal.path)
	}
	at, err := w.skip(ctx, last.rank+last.count)
	if err == nil {
		w.at = cursor{at.source, at.sent, last.offset + last.count}
	}
	return err
}

// offset asks the leader for the latest or the earliest offset.
func (w *writer) offset(ctx context.Context, which int64, as int32) (int64, error) {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp = w.Log.Partition, which
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = as
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: w.topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, w.leader)
	if err != nil {
		return 0, err
	}
	topic, _ := only(response.Topics)
	result, err := only(topic.Partitions)
	return result.Offset, cmp.Or(err, kerr.ErrorForCode(result.ErrorCode))
}

// fetch yields the target's batches that reach into the range from one offset up to another.
func (w *writer) fetch(ctx context.Context, from, to int64) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for from < to {
			data, err := w.fetchAt(ctx, from)
			before := from
			for b := range batch.All(data) {
				if b.End() > from && from < to {
					if from = b.End(); !yield(b, nil) {
						return
					}
				}
			}
			if from == before {
				yield(nil, cmp.Or(err, error(passingError{fmt.Errorf("the leader sent nothing for offset %d", from)})))
				return
			}
		}
	}
}

func (w *writer) fetchAt(ctx context.Context, offset int64) ([]byte, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = w.Log.Partition, offset, 4<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: w.topic.Name, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, w.leader)
	if err != nil {
		return nil, err
	}
	topic, _ := only(response.Topics)
	result, err := only(topic.Partitions)
	return result.RecordBatches, cmp.Or(kerr.ErrorForCode(response.ErrorCode), err, kerr.ErrorForCode(result.ErrorCode))
}
