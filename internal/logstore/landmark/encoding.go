package landmark

import (
	"encoding/base64"
	"fmt"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/fields"
)

// MarshalBinary encodes the landmarks as docs/archive-format.md describes. It never fails.
func (all Landmarks) MarshalBinary() ([]byte, error) {
	w := fields.Writer(nil).Int(int64(len(all)))
	var previousEnd int64
	for _, l := range all {
		var cleaned int64
		if l.cleaned {
			cleaned = 1
		}
		w = w.Int(l.End-previousEnd, int64(l.Epoch), int64(int32(l.crc)), int64(int32(l.origin)), cleaned, l.maxTimestamp)
		w = w.Int(int64(len(l.Open)))
		for _, transaction := range l.Open {
			w = w.Int(transaction.ProducerID, transaction.FirstOffset)
		}
		previousEnd = l.End
	}
	return w, nil
}

// UnmarshalBinary decodes what MarshalBinary wrote. It refuses landmarks whose offsets do not rise.
func (all *Landmarks) UnmarshalBinary(data []byte) error {
	r := fields.Read(data)
	var decoded Landmarks
	var previousEnd int64
	for range r.Count() {
		l := Landmark{
			End:          previousEnd + r.Int(),
			Epoch:        r.Int32(),
			crc:          uint32(r.Int32()),
			origin:       uint32(r.Int32()),
			cleaned:      r.Int() != 0,
			maxTimestamp: r.Int(),
		}
		for range r.Count() {
			l.Open = append(l.Open, checkpoint.Transaction{ProducerID: r.Int(), FirstOffset: r.Int()})
		}
		if l.End <= previousEnd {
			return fmt.Errorf("landmarks: %w", fields.ErrMalformed)
		}
		decoded = append(decoded, l)
		previousEnd = l.End
	}
	if err := r.Close(); err != nil {
		return fmt.Errorf("landmarks: %w", err)
	}
	*all = decoded
	return nil
}

// MarshalText returns the binary form in base64, which keeps a manifest small.
func (all Landmarks) MarshalText() ([]byte, error) {
	data, err := all.MarshalBinary()
	return base64.StdEncoding.AppendEncode(nil, data), err
}

// UnmarshalText decodes what MarshalText wrote.
func (all *Landmarks) UnmarshalText(text []byte) error {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return err
	}
	return all.UnmarshalBinary(data)
}
