package serve

import (
	"encoding/binary"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/replica"
)

// shown returns the bytes to send for a batch, or nil if there are none. A client passes over the
// records before the offset that it asked for, but over no others. So a batch in which the selection
// or a gap ends is written anew without them.
func shown(b replica.Batch, fetchOffset int64) (batch.Batch, error) {
	raw := batch.Batch(b.Data)
	if b.EndOffset == raw.End() {
		if base, known := raw.BaseOffset(); b.StartOffset <= fetchOffset || b.StartOffset <= base && known {
			return raw, nil
		}
		if first, err := raw.FirstOffset(); err != nil || b.StartOffset <= first {
			return raw, err
		}
	}
	clipped, err := raw.Clip(b.StartOffset, b.EndOffset)
	if clipped == nil {
		return nil, err
	}
	return inEpoch(clipped, raw.Epoch()), nil
}

// filler holds no record, and moves a client to the end of a partition.
func (p partition) filler() batch.Batch {
	return inEpoch(batch.Placeholder(p.end-1, checkpoint.Unknown), p.epochAt(p.end-1))
}

// inEpoch sets a new batch's leader epoch, by which clients check their position. No checksum covers it.
func inEpoch(b batch.Batch, epoch int32) batch.Batch {
	const epochAt = 12
	binary.BigEndian.PutUint32(b[epochAt:], uint32(epoch))
	return b
}
