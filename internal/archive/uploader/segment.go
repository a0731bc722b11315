package archive

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"slices"

	"filippo.io/age"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// segmentBytes is the size at which a log's batches are uploaded without waiting for the interval.
const segmentBytes = 64 << 20

// upload adds the log's next segment, if it has batches that the archive lacks.
func (d *draft) upload(ctx context.Context, l *archivedLog, log replica.Log) error {
	if len(d.Segments) > 0 {
		return nil // One at a time, so that a failure never wastes an upload that has worked.
	}
	a := d.archiver
	from := max(l.BatchEnd, log.LogStart)
	end, size, storedAt, err := d.view.SizeFromOffset(log, from, a.segmentBytes)
	if err != nil || size == 0 {
		return err
	}
	s := segment{
		Name: segmentName(from, d.Number, a.mark(end, storedAt), d.Encrypted), span: span{Branch: l.Branch, Start: l.BatchEnd, End: end},
		MaxTimestamp: checkpoint.Unknown, StoredAt: storedAt,
	}
	ctx, cancel := context.WithTimeout(ctx, segmentTimeout)
	defer cancel()
	err = a.bucket.Create(ctx, d.key().object(s.Name), func(w io.Writer) error {
		w = summing{w, &s, a}
		if !d.Encrypted {
			return d.copyBatches(w, l, log, &s)
		}
		sealed, err := age.Encrypt(w, a.recipients...)
		if err == nil {
			err = d.copyBatches(sealed, l, log, &s)
		}
		if err != nil {
			return err
		}
		return sealed.Close()
	})
	// The name is new, so only the SDK's repeat of this very request can have taken it.
	if err != nil && !errors.Is(err, bucket.ErrExists) {
		a.sent.Add(-s.Size) // Or each failed try would pass for progress.
		return err
	}
	d.Segments = append(d.Segments, s)
	if n := len(l.Spans); n == 0 || l.Spans[n-1].Branch != s.Branch {
		l.Spans = append(l.Spans, span{Branch: s.Branch, Start: s.Start})
	}
	last := &l.Spans[len(l.Spans)-1]
	last.End, last.Bytes, l.BatchEnd, l.LastManifest = s.End, last.Bytes+s.Bytes, s.End, d.Number
	return nil
}

// copyBatches writes a segment's batches, and moves what describes the log's end past them.
func (d *draft) copyBatches(w io.Writer, l *archivedLog, log replica.Log, s *segment) error {
	undecided, err := d.view.UndecidedTransactions(log, s.Start, s.End)
	if err != nil {
		return err
	}
	// Landmarks share this slice, so it is replaced and never changed.
	open := convert(l.Open, transaction.open)
	find := func(producer int64) int {
		return slices.IndexFunc(open, func(t checkpoint.Transaction) bool { return t.ProducerID == producer })
	}
	end := func(t replica.Transaction) {
		if i := find(t.ProducerID); i >= 0 {
			open = slices.Concat(open[:i], open[i+1:])
		}
	}
	for stored, err := range d.view.Batches(log, s.Start, s.End) {
		if err == nil {
			_, err = w.Write(stored.Data)
		}
		if err != nil {
			return err
		}
		b, t := batch.Batch(stored.Data), stored.Transaction
		for ; len(undecided) > 0 && undecided[0].EndOffset < b.End(); undecided = undecided[1:] {
			end(undecided[0])
		}
		if b.Control() && t.EndOffset == b.End() && t.Outcome != replica.Unfinished {
			end(t)
		} else if b.Transactional() && !b.Control() && find(t.ProducerID) < 0 {
			open = append(slices.Clip(open), checkpoint.Transaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset})
		}
		l.Highest = highest{max(l.Highest.Offset, b.End()), max(l.Highest.Timestamp, b.MaxTimestamp())}
		s.Bytes, s.MaxTimestamp, l.LastEpoch = s.Bytes+int64(len(b)), max(s.MaxTimestamp, b.MaxTimestamp()), b.Epoch()
		if log.Current() {
			l.Landmarks = l.Landmarks.Add(landmark.Mark(b, open))
		}
	}
	l.Landmarks = l.Landmarks.Thin()
	l.setOpen(open)
	return nil
}

// summing takes the size and the checksum of an object as it is written.
type summing struct {
	io.Writer
	segment  *segment
	archiver *Archiver
}

func (s summing) Write(p []byte) (int, error) {
	s.segment.Size, s.segment.CRC = s.segment.Size+int64(len(p)), crc32.Update(s.segment.CRC, castagnoli, p)
	s.archiver.sent.Add(int64(len(p)))
	return s.Writer.Write(p)
}
