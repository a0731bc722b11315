package export

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/testing/batchtest"
)

// loadedLog is an exported directory as a broker would load it.
type loadedLog struct {
	start, end int64
	visible    []batchtest.Record           // What a read_committed consumer gets.
	open       map[int64][]batchtest.Record // The records of the open transactions, by producer id.
}

// loadAsBroker reads a partition's directory, and fails the test if a broker could not use it.
func loadAsBroker(t *testing.T, dir string) *loadedLog {
	t.Helper()
	segments, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)

	log := &loadedLog{open: map[int64][]batchtest.Record{}}
	for i, segment := range segments {
		baseOffset, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(segment), ".log"), 10, 64)
		must(t, err)
		if i == 0 {
			log.start = baseOffset
		}
		log.loadSegment(t, segment, baseOffset)
	}

	if len(log.open) > 0 {
		t.Fatalf("%s leaves %d transactions open", dir, len(log.open))
	}
	slices.SortFunc(log.visible, func(a, b batchtest.Record) int { return cmp.Compare(a.Offset, b.Offset) })
	return log
}

func (l *loadedLog) loadSegment(t *testing.T, path string, baseOffset int64) {
	t.Helper()
	if baseOffset < l.end {
		t.Fatalf("%s overlaps the segment before it", path)
	}
	l.end = baseOffset

	data, err := os.ReadFile(path)
	must(t, err)
	unread := len(data)
	for b := range batch.All(data) {
		unread -= len(b)
		must(t, b.Check())

		firstOffset, _ := b.BaseOffset()
		inOrder := firstOffset >= l.end
		fitsIndex := b.LastOffset()-baseOffset <= math.MaxInt32
		producerMayClash := 0 <= b.ProducerID() && b.ProducerID() < 1<<62
		if !inOrder || !fitsIndex || b.Epoch() != 0 || producerMayClash {
			t.Fatalf("%s: after offset %d, a batch at %d of epoch %d and producer %d",
				path, l.end, firstOffset, b.Epoch(), b.ProducerID())
		}

		l.end = b.End()
		l.consume(t, b)
	}
	if unread > 0 {
		t.Fatalf("%s ends in %d bytes that are no batch", path, unread)
	}
}

func (l *loadedLog) consume(t *testing.T, b batch.Batch) {
	t.Helper()
	producerID := b.ProducerID()
	if marker, _ := b.Marker(); marker != batch.NoMarker {
		if marker == batch.CommitMarker {
			l.visible = append(l.visible, l.open[producerID]...)
		}
		delete(l.open, producerID)
		return
	}

	decoded, err := b.Records()
	must(t, err)
	var records []batchtest.Record
	for _, r := range decoded {
		plain := batchtest.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
		records = append(records, plain)
	}

	if b.Transactional() {
		l.open[producerID] = append(l.open[producerID], records...)
	} else {
		l.visible = append(l.visible, records...)
	}
}
