package checkpoint

import (
	"fmt"

	"replicate.example/replicate/internal/logstore/fields"
)

// MarshalBinary encodes the identity. It never fails.
func (id Identity) MarshalBinary() ([]byte, error) {
	return fields.Writer(nil).Text(id.Topic).Int(int64(id.Partition), int64(id.Generation)).
		Text(string(id.TopicID[:])).Text(id.ClusterID).Text(id.SetAside), nil
}

// UnmarshalBinary decodes what MarshalBinary wrote.
func (id *Identity) UnmarshalBinary(data []byte) error {
	r := fields.Read(data)
	got := Identity{Topic: r.Text(), Partition: r.Int32(), Generation: r.Int32()}
	topicID := r.Text()
	got.ClusterID, got.SetAside = r.Text(), r.Text()
	if r.Close() != nil || len(topicID) != len(got.TopicID) {
		return fmt.Errorf("log identity: %w", fields.ErrMalformed)
	}
	copy(got.TopicID[:], topicID)
	*id = got
	return nil
}

// MarshalBinary encodes the checkpoint, with times cut to milliseconds. It never fails.
func (c Checkpoint) MarshalBinary() ([]byte, error) {
	w := make(fields.Writer, 0, 64).
		Int(c.LogStart, c.BatchEnd, c.LogEnd, int64(c.LastEpoch), c.MaxTimestamp, c.Bytes, c.ArchivedOffset, int64(len(c.Open)))
	for _, t := range c.Open {
		w = w.Int(t.ProducerID, t.FirstOffset)
	}
	s := c.Status
	return w.Text(string(s.State)).Text(s.Error).Int(s.SourceLogStart, s.SourceHighWatermark).
		Time(s.ContactedAt).Time(s.CaughtUpAt), nil
}

// UnmarshalBinary decodes what MarshalBinary wrote, and refuses bounds that are out of order.
func (c *Checkpoint) UnmarshalBinary(data []byte) error {
	r := fields.Read(data)
	got := Checkpoint{
		LogStart: r.Int(), BatchEnd: r.Int(), LogEnd: r.Int(),
		LastEpoch: r.Int32(), MaxTimestamp: r.Int(), Bytes: r.Int(), ArchivedOffset: r.Int(),
	}
	for range r.Count() {
		got.Open = append(got.Open, Transaction{ProducerID: r.Int(), FirstOffset: r.Int()})
	}
	got.Status = Status{
		State: State(r.Text()), Error: r.Text(), SourceLogStart: r.Int(), SourceHighWatermark: r.Int(),
		ContactedAt: r.Time(), CaughtUpAt: r.Time(),
	}
	if r.Close() != nil || got.LogStart < 0 || got.LogStart > got.BatchEnd || got.BatchEnd > got.LogEnd || got.Bytes < 0 {
		return fmt.Errorf("checkpoint: %w", fields.ErrMalformed)
	}
	*c = got
	return nil
}
