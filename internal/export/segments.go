package export

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
)

const defaultSegmentBytes = 1 << 30

func (x *Export) writeSegments(ctx context.Context, p *Partition) (err error) {
	s := newSegments(p, cmp.Or(x.options.segmentBytes, defaultSegmentBytes))
	defer func() { err = cmp.Or(err, s.close()) }()
	// The first file's name sets the log start.
	if err := s.roll(p.From); err != nil {
		return err
	}
	reached := p.From
	for b, err := range p.Batches(ctx, x.view) {
		if err != nil {
			return err
		}
		x.bytes.Add(int64(len(b.Batch)))
		x.offsets.Add(b.EndOffset - reached)
		reached = b.EndOffset
		if err := s.copy(b); err != nil {
			return err
		}
	}
	if err := s.replaceLostMarkers(p.To); err != nil {
		return err
	}
	// An empty last file would keep the log end too, but no follower or consumer could fetch up to it.
	if p.LogEnd < p.To {
		if err := s.write(batch.Placeholder(p.To-1, s.timestamp)); err != nil {
			return err
		}
	}
	for _, producer := range slices.Sorted(maps.Keys(s.open)) {
		if err := s.write(batch.AbortMarker.Encode(p.LogEnd, s.timestamp, producer, s.open[producer].epoch)); err != nil {
			return err
		}
	}
	return nil
}

// openTransaction is one whose data has been written, and whose marker has not.
type openTransaction struct {
	replica.Transaction
	epoch int16
}

func (s *segments) copy(b excerpt.Batch) (err error) {
	out := b.Batch
	if !b.Control() {
		s.partition.Observe(b.Transaction)
	}
	switch {
	case b.Transaction.Outcome == replica.Undecided:
		return nil // No offset is free for a marker, and without one the producer's next marker would decide it.
	case b.Control() && b.Count() == 0:
		return nil // The log cleaner has emptied it, so it ends nothing.
	case !b.Whole():
		if out, err = b.Clip(b.StartOffset, b.EndOffset); err != nil {
			return s.partition.Undecodable(b, err)
		} else if out == nil {
			return nil
		}
	}
	if b.StartOffset > s.partition.LogEnd {
		if err := s.replaceLostMarkers(b.StartOffset); err != nil {
			return err
		}
	}
	if b.Control() {
		delete(s.open, b.ProducerID())
	} else if b.Transactional() {
		s.open[b.ProducerID()] = openTransaction{b.Transaction, b.ProducerEpoch()}
	}
	return s.write(out)
}

// replaceLostMarkers ends the transactions that ended before an offset. The store still knows how
// they did when damage has taken the marker itself.
func (s *segments) replaceLostMarkers(before int64) error {
	var lost []openTransaction
	for producer, t := range s.open {
		if t.Outcome != replica.Unfinished && t.EndOffset <= before {
			lost = append(lost, t)
			delete(s.open, producer)
		}
	}
	slices.SortFunc(lost, func(a, b openTransaction) int { return cmp.Compare(a.EndOffset, b.EndOffset) })
	for _, t := range lost {
		marker := batch.AbortMarker
		if t.Outcome == replica.Committed {
			marker = batch.CommitMarker
		}
		if t.EndOffset <= s.partition.LogEnd {
			return fmt.Errorf("%s lacks the marker at offset %d: run replicate verify", s.partition.Log.Identity, t.EndOffset-1)
		}
		if err := s.write(marker.Encode(t.EndOffset-1, s.timestamp, t.ProducerID, t.epoch)); err != nil {
			return err
		}
	}
	return nil
}

// segments writes one partition's .log files.
type segments struct {
	partition *Partition
	limit     int64
	timestamp int64                     // The last batch's. Those that we add take it, so that lookups by time stay true.
	open      map[int64]openTransaction // By producer.

	file       *os.File
	out        *bufio.Writer
	base, size int64
	scratch    batch.Batch
}

func newSegments(p *Partition, limit int64) *segments {
	return &segments{partition: p, limit: limit, timestamp: -1, open: map[int64]openTransaction{}, out: bufio.NewWriterSize(nil, 1<<20)}
}

func (s *segments) write(b batch.Batch) error {
	// A segment's index holds offsets in 31 bits, counted from its base.
	if b.LastOffset()-s.base > math.MaxInt32 || s.size > 0 && s.size+int64(len(b)) > s.limit {
		if s.size == 0 {
			if err := s.write(batch.Placeholder(s.base, b.MaxTimestamp())); err != nil {
				return err
			}
		}
		base, _ := b.BaseOffset()
		if err := s.roll(base); err != nil {
			return err
		}
	}
	s.scratch = append(s.scratch[:0], b...)
	s.scratch.Transplant()
	s.size, s.timestamp = s.size+int64(len(b)), b.MaxTimestamp()
	s.partition.Bytes, s.partition.LogEnd = s.partition.Bytes+int64(len(b)), b.End()
	_, err := s.out.Write(s.scratch)
	return err
}

func (s *segments) roll(base int64) (err error) {
	if err := s.close(); err != nil {
		return err
	}
	name := filepath.Join(s.partition.staging, fmt.Sprintf("%020d.log", base))
	if s.file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
		return err
	}
	s.out.Reset(s.file)
	s.base, s.size = base, 0
	s.partition.Segments, s.partition.LogEnd = s.partition.Segments+1, base
	return nil
}

func (s *segments) close() error {
	file := s.file
	if s.file = nil; file == nil {
		return nil
	}
	return errors.Join(s.out.Flush(), file.Sync(), file.Close())
}
