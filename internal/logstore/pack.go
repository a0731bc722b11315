package logstore

import (
	"errors"
	"fmt"
	"iter"

	"github.com/cockroachdb/pebble/v2"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

// A pack is a run of neighbouring batches, stored as one heap value. Its entry in the index is keyed
// by the log and its last offset, so that one seek finds the pack that holds an offset.
type entry struct {
	first, end   int64 // The offsets spanned. For a compressed message of format 0 or 1, first is a lower bound.
	place        place
	size         int64
	headerSum    uint32 // Covers what the batches' own checksums leave out.
	lastEpoch    int32
	maxTimestamp int64 // Of this pack.
	maxSoFar     int64 // Of the log up to here. It never falls, so a time can be found by bisection.
	storedAt     int64 // In milliseconds.
}

// place is where in the heap a pack lies.
type place struct{ segment, slot int64 }

func (p place) key() []byte        { return extend([]byte{heapSpace}, p.segment, p.slot) }
func (p place) garbageKey() []byte { return extend([]byte{garbageKind}, p.segment, p.slot) }

// pack is an entry and its bytes, on the way to the disk. The writer gives it its place.
type pack struct {
	log replica.LogID
	entry
	data []byte
}

// describe builds the pack of some whole batches. From is the least offset that they may begin at.
func describe(log replica.LogID, data []byte, from, maxSoFar, storedAt int64) pack {
	e := entry{first: -1, size: int64(len(data)), maxTimestamp: -1, storedAt: storedAt}
	for b := range batch.All(data) {
		if base, known := b.BaseOffset(); e.first < 0 && known {
			e.first = base
		} else if e.first < 0 {
			e.first = min(from, base)
		}
		e.end, e.lastEpoch = b.End(), b.Epoch()
		e.headerSum = b.AddHeader(e.headerSum)
		e.maxTimestamp = max(e.maxTimestamp, b.MaxTimestamp())
	}
	e.maxSoFar = max(maxSoFar, e.maxTimestamp)
	return pack{log, e, data}
}

// splitAt divides whole batches into those that end at or before an offset, and the rest.
func splitAt(data []byte, offset int64) (before, rest []byte) {
	n := 0
	for b := range batch.All(data) {
		if b.End() > offset {
			break
		}
		n += len(b)
	}
	return data[:n], data[n:]
}

func (e entry) key(log replica.LogID) []byte { return rowKey(log, packRows, e.end-1) }

func (e entry) encode() []byte {
	return make(fields.Writer, 0, 48).Int(e.end-e.first, e.place.segment, e.place.slot, e.size, int64(int32(e.headerSum)),
		int64(e.lastEpoch), e.maxTimestamp, e.maxSoFar-e.maxTimestamp, e.storedAt)
}

func decodeEntry(r row) (entry, error) {
	in := fields.Read(r.value)
	end := number(r.key, 1) + 1
	e := entry{
		first: end - in.Int(), end: end, place: place{in.Int(), in.Int()}, size: in.Int(),
		headerSum: uint32(in.Int32()), lastEpoch: in.Int32(), maxTimestamp: in.Int(),
	}
	e.maxSoFar, e.storedAt = e.maxTimestamp+in.Int(), in.Int()
	if in.Close() != nil || e.first < 0 || e.first >= e.end || e.size <= 0 || e.place.segment < 0 || e.place.slot < 0 {
		return entry{}, fields.ErrMalformed
	}
	return e, nil
}

// entries yields a log's packs from the one that holds the offset, or else the next.
func (x index) entries(log replica.LogID, from int64) iter.Seq2[entry, error] {
	return decoded(x, rowsFrom(log, packRows, from), decodeEntry)
}

// entryBefore returns the last pack that ends at or before the offset. Its size is 0 if there is none.
func (x index) entryBefore(log replica.LogID, offset int64) (entry, error) {
	r, err := x.last(rowsBelow(log, packRows, offset))
	if err != nil || r.key == nil {
		return entry{}, err
	}
	e, err := decodeEntry(r)
	return e, x.malformed(r, err)
}

// heap reads packs.
type heap struct {
	index index
	it    *pebble.Iterator
}

func (h *heap) close() {
	if h.it != nil {
		_ = h.it.Close() // Its error has been reported by load.
		h.it = nil
	}
}

// load appends a pack's batches to buffer, having checked every byte of them.
func (h *heap) load(log replica.Log, e entry, buffer []byte) ([]byte, error) {
	data, err := h.find(e.place.key())
	if err == nil {
		err = e.check(data)
	}
	if err != nil {
		if h.close(); !isDamage(err) {
			return nil, fmt.Errorf("%s: reading offsets %d to %d: %w", log.Identity, e.first, e.end-1, err)
		}
		return nil, &replica.DamageError{Log: log.Identity, StartOffset: max(e.first, log.LogStart), EndOffset: e.end, Cause: err}
	}
	return append(buffer, data...), nil
}

func (h *heap) find(key []byte) (data []byte, err error) {
	// Tight bounds keep a neighbouring table's damage out of this read.
	if h.it != nil {
		h.it.SetBounds(key, after(key))
	} else if h.it, err = h.index.open(&pebble.IterOptions{LowerBound: key, UpperBound: after(key)}); err != nil {
		return nil, brief(err)
	}
	data, found, err := h.index.read(h.it, h.it.First)
	if err == nil && !found {
		err = errors.New("their batches are missing")
	}
	return data, err
}

func (e entry) check(data []byte) error {
	var sum uint32
	var size, end int64
	for b := range batch.All(data) {
		if err := b.Check(); err != nil {
			return err
		}
		sum, size, end = b.AddHeader(sum), size+int64(len(b)), b.End()
	}
	if sum != e.headerSum || size != e.size || size != int64(len(data)) || end != e.end {
		return fmt.Errorf("%w: the headers do not match the index", batch.ErrCorrupt)
	}
	return nil
}

// stretch is neighbouring packs. Its data and errors are set once done is closed.
type stretch struct {
	entries []entry
	size    int64
	data    []byte  // The packs that have no error, back to back.
	errs    []error // One for each entry.
	done    chan struct{}
}

func (s *stretch) load(x index, log replica.Log) {
	defer close(s.done)
	h := heap{index: x}
	defer h.close()
	for _, e := range s.entries {
		data, err := h.load(log, e, s.data)
		if s.errs = append(s.errs, err); err == nil {
			s.data = data
		}
	}
}

// loadPack reads a single pack.
func (x index) loadPack(log replica.Log, e entry) ([]byte, error) {
	h := heap{index: x}
	defer h.close()
	return h.load(log, e, nil)
}
