package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
)

// table is a Pebble table being written outside the database, to be ingested.
type table struct {
	store  *Store
	path   string
	writer *sstable.Writer
	trial  *compressionTrial // Set if this table's outcome counts.
	err    error

	next               place
	size               int64
	started, lastWrite time.Time
}

// compressionTrial keeps the fast kind of compression from costing time where it saves nothing, as on
// batches that producers have compressed. After a table that did not shrink, the next few go without.
type compressionTrial struct{ skip atomic.Int32 }

func (w *writer) newTable() *table {
	s, segment := w.store, w.newSegment()
	options, trying := s.tableOptions, s.tableOptions.Compression == block.FastestCompression
	if trying && w.trial.skip.Add(-1) >= 0 {
		options.Compression, trying = block.NoCompression, false
	}
	t := s.newTable(fmt.Sprintf("%d.sst", segment), options)
	if t.next.segment = segment; trying {
		t.trial = &w.trial
	}
	return t
}

func (c *compressionTrial) judge(batches, table int64) {
	const tablesWithout = 15
	if table > batches*9/10 {
		c.skip.Store(tablesWithout)
	} else {
		c.skip.Store(0)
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
	t.size += int64(len(data))
	t.lastWrite = time.Now()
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
	if written, err := t.writer.Metadata(); err == nil && t.trial != nil {
		t.trial.judge(t.size, int64(written.Size))
	}
	return t.store.db.Ingest(context.Background(), []string{t.path})
}
