package logstore

import (
	"errors"
	"fmt"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// ErrBadBatch means that Append refused its batches, and stored none of them.
var ErrBadBatch = errors.New("batches refused")

// Append is what one fetch brought for one log.
type Append struct {
	// Batches are whole batches, back to back, that follow the log's last. The store keeps the slice
	// until they are written, so it must not be changed.
	Batches []byte
	Status  checkpoint.Status

	// Backlog says that much more is on its way, so the commit may wait for it and be cheaper.
	Backlog bool

	// Undecided names the producers whose open transactions lost their marker before these batches.
	Undecided []int64

	// CompactionGap makes a gap of any offsets that the log cleaner has removed from these batches.
	CompactionGap bool
}

// Append checks the batches' CRCs and offsets, and stages them with the log's new checkpoint,
// epochs and transactions. It blocks while the disk is behind.
func (s *Store) Append(id replica.LogID, a Append) (replica.Log, error) {
	if err := checkBatches(a.Batches); err != nil {
		return replica.Log{}, fmt.Errorf("%w: %w", ErrBadBatch, err)
	}
	if err := s.space.take(int64(len(a.Batches))); err != nil {
		return replica.Log{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(id)
	if err != nil {
		return log, err
	}
	if !log.Current() {
		return log, fmt.Errorf("%s is no longer written to", log.Identity)
	}
	transactions := tracker{open: log.Open}
	for _, producer := range a.Undecided {
		transactions.end(producer, log.LogEnd, replica.Undecided)
	}
	old := log
	cleaned, err := advance(&log, &transactions, a.Batches)
	if err != nil {
		return old, fmt.Errorf("%w: %w", ErrBadBatch, err)
	}
	c := change{bulk: a.Backlog, packs: s.packs(old, a.Batches, s.volume.Now())}
	s.saveTransactions(&c, &log, &transactions, replica.ReasonCompaction)
	if a.CompactionGap && cleaned.EndOffset > 0 {
		s.grow(&c, log, replica.EventGap, replica.ReasonCompaction, cleaned.StartOffset, cleaned.EndOffset, old.Status.CaughtUpAt).gap().put(&c, id)
	}
	log.Status = a.Status
	c.logs = []replica.Log{log}
	return log, s.stage(c)
}

func checkBatches(data []byte) error {
	for len(data) > 0 {
		b, err := batch.Next(data)
		if err == nil && b == nil {
			err = errors.New("the last one is cut off")
		}
		if err == nil {
			err = b.Check()
		}
		if err != nil {
			return err
		}
		data = data[len(b):]
	}
	return nil
}

// advance moves a log past the batches, and returns the range in which the cleaner has been at work.
func advance(log *replica.Log, transactions *tracker, data []byte) (cleaned replica.Gap, err error) {
	for b := range batch.All(data) {
		base, known := b.BaseOffset()
		if !known {
			base = log.LogEnd
		}
		// Only the batch that spans the log start, or the end of a gap, may begin below the log end.
		if b.End() <= log.LogEnd || base < log.BatchEnd && log.Bytes > 0 {
			return cleaned, fmt.Errorf("the one with offsets %d to %d does not follow offset %d", base, b.LastOffset(), log.LogEnd-1)
		}
		if err := transactions.observe(b); err != nil {
			return cleaned, err
		}
		if base > log.LogEnd || b.Thinned() {
			if cleaned.EndOffset == 0 {
				cleaned.StartOffset = log.LogEnd
			}
			if cleaned.EndOffset = base; b.Thinned() {
				cleaned.EndOffset = b.End()
			}
		}
		log.Epochs = log.Epochs.Assign(b.Epoch(), max(base, log.LogEnd))
		log.LastEpoch, log.BatchEnd, log.LogEnd = b.Epoch(), b.End(), b.End()
		log.MaxTimestamp = max(log.MaxTimestamp, b.MaxTimestamp())
		log.Bytes += int64(len(b))
	}
	return cleaned, nil
}

// packs divides the batches that follow a log's last into packs.
func (s *Store) packs(log replica.Log, data []byte, now time.Time) (packs []pack) {
	from, maxSoFar, limit := log.LogEnd, log.MaxTimestamp, s.sizes().pack
	for len(data) > 0 {
		size := 0
		for b := range batch.All(data) {
			if size > 0 && size+len(b) > limit {
				break
			}
			size += len(b)
		}
		p := describe(log.ID, data[:size], from, maxSoFar, now.UnixMilli())
		packs, data, from, maxSoFar = append(packs, p), data[size:], p.end, p.maxSoFar
	}
	return packs
}

// RestartAt moves a log's end forward to where the source now starts. What the log holds stays, the
// offsets between become a gap, and the open transactions become undecided.
func (s *Store) RestartAt(id replica.LogID, offset int64) (replica.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.log(id)
	if err != nil {
		return log, err
	}
	if offset <= log.LogEnd || !log.Current() {
		return log, fmt.Errorf("cannot restart %s at %d: it ends at %d", log.Identity, offset, log.LogEnd)
	}
	var c change
	s.record(&c, log, replica.EventGap, replica.ReasonSourceRetention, log.LogEnd, offset).gap().put(&c, id)
	transactions := tracker{open: log.Open}
	for _, t := range log.Open {
		transactions.end(t.ProducerID, log.LogEnd, replica.Undecided)
	}
	s.saveTransactions(&c, &log, &transactions, replica.ReasonSourceRetention)
	log.LogEnd, log.Status.SourceLogStart = offset, offset
	c.logs = []replica.Log{log}
	return log, s.stage(c)
}
