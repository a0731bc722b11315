package logstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
)

// table is a Pebble table being written outside the database, to be ingested.
type table struct {
	store   *Store
	path    string
	writer  *sstable.Writer
	onTrial bool // Its size decides whether the next are compressed.
	err     error

	next               place
	size, lastPack     int64
	started, lastWrite time.Time // The latter is of the backlog alone.
}

func (w *writer) newTable() *table {
	s, segment := w.store, w.newSegment()
	options := s.tableOptions
	if w.plainTables > 0 {
		options.Compression = block.NoCompression
		w.plainTables--
	}
	t := s.newTable(fmt.Sprintf("%d.sst", segment), options)
	t.next.segment, t.onTrial = segment, options.Compression == block.FastestCompression
	return t
}

// judgeCompression keeps the fast kind from costing time where it saves nothing, as on batches that
// producers have compressed. After a table that did not shrink, the next few go without.
func (w *writer) judgeCompression(t *table) {
	// The last pack waits in the writer, and is not compressed yet.
	const enough = 1 << 20
	if !t.onTrial || t.err != nil || t.size-t.lastPack < enough {
		return
	}
	if w.plainTables = 0; int64(t.writer.Raw().EstimatedSize())-t.lastPack > (t.size-t.lastPack)*9/10 {
		w.plainTables = 15
	}
}

func (s *Store) newTable(name string, options sstable.WriterOptions) *table {
	t := &table{store: s, path: s.path(incomingDir, name), started: time.Now()}
	t.writer = sstable.NewWriter(s.guard.Stream(t.path), options)
	return t
}

func (t *table) set(key, value []byte) {
	if t.err == nil {
		t.err = t.writer.Set(key, value)
	}
}

func (t *table) addPack(data []byte) place {
	where := t.next
	t.set(where.key(), data)
	t.next.slot++
	t.lastPack = int64(len(data))
	t.size += t.lastPack
	return where
}

// finish syncs and closes the file.
func (t *table) finish() error {
	if err := errors.Join(t.err, t.writer.Close()); err != nil {
		return err
	}
	return t.store.guard.Err()
}

func (t *table) ingest() error {
	if err := t.finish(); err != nil {
		return err
	}
	return t.store.db.Ingest(context.Background(), []string{t.path})
}
