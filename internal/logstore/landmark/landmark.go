// Package landmark is what a store knows of its archive without asking it.
package landmark

import (
	"encoding/base64"
	"fmt"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/fields"
)

// Unarchived returns the offset from which a log's batches have yet to be uploaded.
func Unarchived(c checkpoint.Checkpoint) int64 { return max(c.ArchivedOffset, c.LogStart) }

// Link ties a store to an archive.
type Link struct {
	URL       string `json:"url"`       // Empty while the store is detached.
	ID        string `json:"id"`        // Of the archive that the logs' archived offsets speak of.
	Confirmed bool   `json:"confirmed"` // The URL has been seen to hold that archive.
	Writer    string `json:"writer"`    // Marks the segments that this store uploads.

	Recipients     []string `json:"recipients"`
	Plain          bool     `json:"plain"` // The user has said to stop encrypting.
	Retain         string   `json:"retain"`
	PruneCompacted bool     `json:"prune_compacted"`
}

// Reach says how far the archive has one of a store's logs.
type Reach struct {
	Log       int64 // Its id in the store.
	End       int64
	Landmarks Landmarks
}

// Landmark is enough of an archived batch to know it again at the leader, and to resume after it.
// It holds nothing of the records, so it serves for an encrypted archive too.
type Landmark struct {
	End   int64
	Epoch int32
	Open  []checkpoint.Transaction // After the batch.

	crc, origin  uint32
	cleaned      bool
	maxTimestamp int64
}

// Mark describes a batch.
func Mark(b batch.Batch, open []checkpoint.Transaction) Landmark {
	return Landmark{End: b.End(), Epoch: b.Epoch(), Open: open, crc: b.CRC(), origin: b.Origin(), cleaned: b.Cleaned(), maxTimestamp: b.MaxTimestamp()}
}

// Is reports whether the batch is the one described, or what the log cleaner has made of it.
func (l Landmark) Is(b batch.Batch) bool {
	switch {
	case b.End() != l.End || b.Origin() != l.origin:
		return false
	case b.CRC() == l.crc:
		return true
	case b.Cleaned():
		return l.cleaned || b.MaxTimestamp() <= l.maxTimestamp
	case !l.cleaned:
		return false
	}
	// Ours was cleaned, and this replica's is whole: our newest record must be among its own.
	records, _ := b.Records()
	return b.MaxTimestamp() == l.maxTimestamp || slices.ContainsFunc(records, func(r *batch.Record) bool { return batch.Timestamp(r) == l.maxTimestamp })
}

// Landmarks are in order of offset: each of a log's last batches, and ever fewer of the older ones.
type Landmarks []Landmark

const (
	dense     = 16
	thinAbove = 160
)

// Add returns the list with a later landmark. The receiver may be written over.
func (all Landmarks) Add(l Landmark) Landmarks {
	if all = append(all, l); len(all) > thinAbove {
		return all.Thin()
	}
	return all
}

// Thin drops landmarks while no stretch between two is longer than its distance from the end. So a cut
// that falls back to a landmark takes at most twice the offsets that it must. The receiver is written over.
func (all Landmarks) Thin() Landmarks {
	if len(all) <= dense {
		return all
	}
	kept, end := all[:1], all[len(all)-1].End
	for i := 1; i < len(all); i++ {
		if i >= len(all)-dense || all[i+1].End-kept[len(kept)-1].End > end-all[i+1].End {
			kept = append(kept, all[i])
		}
	}
	return kept
}

// UpTo returns the landmarks that end at or before an offset.
func (all Landmarks) UpTo(offset int64) Landmarks {
	if i := slices.IndexFunc(all, func(l Landmark) bool { return l.End > offset }); i >= 0 {
		return all[:i:i]
	}
	return all
}

// GiveUp notes that a producer's transaction became undecided at an offset, in case a landmark ends there.
func (all Landmarks) GiveUp(producer, offset int64) {
	if upTo := all.UpTo(offset); len(upTo) > 0 && upTo[len(upTo)-1].End == offset {
		l := &upTo[len(upTo)-1]
		l.Open = slices.DeleteFunc(slices.Clone(l.Open), func(t checkpoint.Transaction) bool { return t.ProducerID == producer })
	}
}

// Last returns the newest landmark, if there is one.
func (all Landmarks) Last() (Landmark, bool) {
	if len(all) == 0 {
		return Landmark{}, false
	}
	return all[len(all)-1], true
}

// MarshalBinary never fails.
func (all Landmarks) MarshalBinary() ([]byte, error) {
	w, end := fields.Writer(nil).Int(int64(len(all))), int64(0)
	for _, l := range all {
		var cleaned int64
		if l.cleaned {
			cleaned = 1
		}
		w, end = w.Int(l.End-end, int64(l.Epoch), int64(int32(l.crc)), int64(int32(l.origin)), cleaned, l.maxTimestamp, int64(len(l.Open))), l.End
		for _, t := range l.Open {
			w = w.Int(t.ProducerID, t.FirstOffset)
		}
	}
	return w, nil
}

// UnmarshalBinary refuses offsets that do not rise.
func (all *Landmarks) UnmarshalBinary(data []byte) error {
	r := fields.Read(data)
	var got Landmarks
	end, rising := int64(0), true
	for range r.Count() {
		l := Landmark{End: end + r.Int(), Epoch: r.Int32(), crc: uint32(r.Int32()), origin: uint32(r.Int32()), cleaned: r.Int() != 0, maxTimestamp: r.Int()}
		for range r.Count() {
			l.Open = append(l.Open, checkpoint.Transaction{ProducerID: r.Int(), FirstOffset: r.Int()})
		}
		got, rising, end = append(got, l), rising && l.End > end, l.End
	}
	if r.Close() != nil || !rising {
		return fmt.Errorf("landmarks: %w", fields.ErrMalformed)
	}
	*all = got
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
