package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
)

const (
	markersPerRequest = 1000
	markerBytes       = 78
	fillerPerBatch    = 100_000    // A broker holds all of a batch's records in memory to check them.
	fillerPerDeletion = 50_000_000 // Bounds the disk space that filler takes.
	zstd              = 4
)

// filler makes batches of null records, and keeps the last, because the next is mostly the same.
type filler struct {
	last             batch.Batch
	asked, timestamp int64
}

// batch returns as many of the wanted records as fit the limit.
func (f *filler) batch(wanted, timestamp int64, limit int) batch.Batch {
	if wanted = min(wanted, fillerPerBatch); wanted == f.asked && timestamp == f.timestamp {
		return f.last
	}
	f.asked, f.timestamp = wanted, timestamp
	for ; ; wanted /= 2 {
		var u batch.Builder
		for e := batch.NewEntry(0, timestamp, nil, nil); e.Offset < wanted; e.Offset++ {
			u.Add(e)
		}
		if f.last = slices.Clone(u.Finish(zstd)); len(f.last) <= limit || wanted == 1 {
			return f.last
		}
	}
}

// reachStart uses up the offsets before the job's start, and deletes them.
func (w *writer) reachStart(ctx context.Context) error {
	start := w.job.Start
	if start == 0 || w.at.target > start {
		return nil
	}
	for {
		for stop := min(start, w.at.target+fillerPerDeletion); w.at.target < stop; {
			// Any later timestamp would be the answer to lookups by time.
			if err := w.send(ctx, w.filler.batch(stop-w.at.target, 0, w.topic.settings.batchLimit()), w.From); err != nil {
				return err
			}
			w.filled.Store(w.at.target)
		}
		if err := w.deleteBefore(ctx, w.at.target); err != nil || w.at.target == start {
			return err
		}
	}
}

func (w *writer) deleteBefore(ctx context.Context, offset int64) error {
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: int32(requestTimeout.Milliseconds()), Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: w.topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: w.Log.Partition, Offset: offset}},
	}}}
	response, err := request.RequestWith(ctx, w.leader)
	if err != nil {
		return err
	}
	topic, _ := only(response.Topics)
	result, err := only(topic.Partitions)
	if err = cmp.Or(err, kerr.ErrorForCode(result.ErrorCode)); err != nil {
		return fmt.Errorf("deleting the filler: %w", err)
	}
	return nil
}

// pad uses up the offsets before the given one.
func (w *writer) pad(ctx context.Context, offset int64) (err error) {
	for w.at.target < offset {
		switch size := offset - w.at.target; {
		case w.mayFill && w.txn.ID >= 0 && (size >= wideHole || !w.mayMark):
			err = w.abort(ctx, min(size, transactionOffsets))
		case w.mayMark:
			err = w.mark(ctx, min(size, markersPerRequest))
		default:
			err = w.abort(ctx, 1)
		}
		if err != nil {
			return err
		}
		w.at.source = w.at.target
		w.reached.Store(w.at.source)
	}
	return nil
}

// mark writes abort markers that end no transaction. The log cleaner removes them only if they bear
// the id of a producer with records.
func (w *writer) mark(ctx context.Context, count int64) error {
	if err := w.throttle(ctx, int(count)*markerBytes); err != nil {
		return err
	}
	code, err := writeMarkers(ctx, w.leader, count, kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: w.job.ProducerID, ProducerEpoch: int16(len(w.job.Epochs) - 1),
		CoordinatorEpoch: w.fence, // It rises with each attempt, which shuts out the late markers of an earlier one.
		Topics:           []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: w.topic.Name, Partitions: []int32{w.Log.Partition}}},
	})
	if err = cmp.Or(err, kerr.ErrorForCode(code)); err != nil {
		return fmt.Errorf("writing markers: %w", err)
	}
	if count == 1 {
		w.at.target++
		return nil
	}
	// The reply speaks for only one of a producer's markers.
	end, err := w.offset(ctx, latest, anyReplica)
	if err == nil && end != w.at.target+count {
		err = passingError{fmt.Errorf("%d markers took the log from offset %d to %d", count, w.at.target, end)}
	}
	if err == nil {
		w.at.target = end
	}
	return err
}

func writeMarkers(ctx context.Context, broker direct, count int64, marker kmsg.WriteTxnMarkersRequestMarker) (code int16, err error) {
	request := &kmsg.WriteTxnMarkersRequest{Markers: slices.Repeat([]kmsg.WriteTxnMarkersRequestMarker{marker}, int(count))}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return 0, err
	}
	err = errReply
	for _, m := range response.Markers {
		for _, t := range m.Topics {
			for _, p := range t.Partitions {
				code, err = cmp.Or(code, p.ErrorCode), nil
			}
		}
	}
	return code, err
}

// abort uses up offsets by a transaction that it aborts: the last by its marker, any others by filler.
// Whenever it is cut short there is thus room for the marker that the coordinator will write.
func (w *writer) abort(ctx context.Context, count int64) error {
	err := w.transact(ctx, w.at.target+count)
	for _, timedOut := range []error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.OutOfOrderSequenceNumber} {
		if errors.Is(err, timedOut) {
			return passingError{err}
		}
	}
	return err
}

func (w *writer) transact(ctx context.Context, end int64) error {
	id, client := w.transactionalID(), w.leader.client
	err := retry(ctx, func() error {
		request := &kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: w.txn.ID, ProducerEpoch: w.txn.Epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: w.topic.Name, Partitions: []int32{w.Log.Partition}}}}
		response, err := request.RequestWith(ctx, client)
		if err != nil {
			return unanswered(err)
		}
		topic, _ := only(response.Topics)
		result, err := only(topic.Partitions)
		return cmp.Or(err, kerr.ErrorForCode(result.ErrorCode))
	})
	if err != nil {
		return fmt.Errorf("beginning a transaction: %w", err)
	}
	for w.at.target < end-1 {
		d := &delivery{topic: w.topic.Name, partition: w.Log.Partition, done: make(chan error, 1)}
		d.batch = w.filler.batch(end-1-w.at.target, w.timestamp, w.topic.settings.batchLimit())
		d.batch.Stamp(w.txn)
		if err := w.throttle(ctx, len(d.batch)); err != nil {
			return err
		}
		deliver(ctx, client, w.leader.broker, &id, d)
		if err := <-d.done; err != nil {
			return err
		}
		if err := w.check(d); err != nil {
			return err
		}
		count := int64(d.batch.Count())
		w.at.target, w.txn.Sequence = w.at.target+count, batch.Sequence(int64(w.txn.Sequence)+count)
	}
	response, err := (&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: w.txn.ID, ProducerEpoch: w.txn.Epoch}).RequestWith(ctx, client)
	if err != nil {
		return unanswered(err)
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return fmt.Errorf("aborting a transaction: %w", err)
	}
	// The coordinator writes the marker after it has answered.
	var found int64
	var failure error
	err = retry(ctx, func() error {
		if found, failure = w.offset(ctx, latest, consumer); failure == nil && found < end {
			return passingError{errors.New("the transaction coordinator has not written its marker")}
		}
		return nil
	})
	if err = cmp.Or(err, failure); err == nil && found > end {
		err = passingError{fmt.Errorf("a transaction took the log to offset %d, not %d", found, end)}
	}
	if err == nil {
		w.at.target = end
	}
	return err
}
