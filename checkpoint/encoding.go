package checkpoint

import (
	"fmt"

	"replicate.example/replicate/internal/logstore/fields"
)

// These encodings are part of the store's format: a sequence of fields with no names, whose order must never
// change. The decoders rely on Go evaluating the calls in a struct literal from top to bottom.

// typicalCheckpointBytes is room for a checkpoint without an error or open transactions.
const typicalCheckpointBytes = 64

// MarshalBinary encodes the identity. It never fails.
func (id Identity) MarshalBinary() ([]byte, error) {
	var w fields.Writer
	w = w.Text(id.Topic)
	w = w.Int(int64(id.Partition), int64(id.Generation))
	w = w.Text(string(id.TopicID[:]))
	w = w.Text(id.ClusterID)
	w = w.Text(id.SetAside)
	return w, nil
}

// UnmarshalBinary decodes what MarshalBinary wrote. After an error the identity is unchanged.
func (id *Identity) UnmarshalBinary(data []byte) error {
	r := fields.Read(data)
	decoded := Identity{
		Topic:      r.Text(),
		Partition:  r.Int32(),
		Generation: r.Int32(),
	}
	topicID := r.Text()
	decoded.ClusterID = r.Text()
	decoded.SetAside = r.Text()

	if r.Close() != nil || len(topicID) != len(decoded.TopicID) {
		return fmt.Errorf("log identity: %w", fields.ErrMalformed)
	}
	copy(decoded.TopicID[:], topicID)
	*id = decoded
	return nil
}

// MarshalBinary encodes the checkpoint, with its times rounded down to milliseconds. It never fails.
func (c Checkpoint) MarshalBinary() ([]byte, error) {
	w := make(fields.Writer, 0, typicalCheckpointBytes)
	w = w.Int(c.LogStart, c.BatchEnd, c.LogEnd)
	w = w.Int(int64(c.LastEpoch), c.MaxTimestamp, c.Bytes, c.ArchivedOffset)

	w = w.Int(int64(len(c.Open)))
	for _, transaction := range c.Open {
		w = w.Int(transaction.ProducerID, transaction.FirstOffset)
	}

	w = w.Text(string(c.Status.State))
	w = w.Text(c.Status.Error)
	w = w.Int(c.Status.SourceLogStart, c.Status.SourceHighWatermark)
	w = w.Time(c.Status.ContactedAt)
	w = w.Time(c.Status.CaughtUpAt)
	return w, nil
}

// UnmarshalBinary decodes what MarshalBinary wrote, and refuses offsets that are out of order. After an error
// the checkpoint is unchanged.
func (c *Checkpoint) UnmarshalBinary(data []byte) error {
	r := fields.Read(data)
	decoded := Checkpoint{
		LogStart:       r.Int(),
		BatchEnd:       r.Int(),
		LogEnd:         r.Int(),
		LastEpoch:      r.Int32(),
		MaxTimestamp:   r.Int(),
		Bytes:          r.Int(),
		ArchivedOffset: r.Int(),
	}
	for range r.Count() {
		decoded.Open = append(decoded.Open, Transaction{ProducerID: r.Int(), FirstOffset: r.Int()})
	}
	decoded.Status = Status{
		State:               State(r.Text()),
		Error:               r.Text(),
		SourceLogStart:      r.Int(),
		SourceHighWatermark: r.Int(),
		ContactedAt:         r.Time(),
		CaughtUpAt:          r.Time(),
	}

	inOrder := 0 <= decoded.LogStart && decoded.LogStart <= decoded.BatchEnd && decoded.BatchEnd <= decoded.LogEnd
	if r.Close() != nil || !inOrder || decoded.Bytes < 0 {
		return fmt.Errorf("checkpoint: %w", fields.ErrMalformed)
	}
	*c = decoded
	return nil
}
