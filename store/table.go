package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// table is a Pebble table being written outside the database, to be ingested.
type table struct {
	store  *Store
	path   string
	writer *sstable.Writer
	err    error

	next               place
	size               int64
	started, lastWrite time.Time
}

func (s *Store) newTable(segment int64) *table {
	t := s.newTableNamed(fmt.Sprintf("%d.sst", segment))
	t.next.segment = segment
	return t
}

func (s *Store) newTableNamed(name string) *table {
	t := &table{store: s, path: s.path(incomingDir, name), started: time.Now()}
	file, _ := s.guard.Create(t.path, vfs.WriteCategoryUnspecified) // The guard keeps any error.
	// Writing back as we go leaves the final sync little to do.
	file = vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: 1 << 20})
	t.writer = sstable.NewWriter(objstorageprovider.NewFileWritable(file), s.tableOptions)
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
	return t.store.db.Ingest(context.Background(), []string{t.path})
}
