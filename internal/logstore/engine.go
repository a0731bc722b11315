package logstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

// Compression is applied by Pebble beneath the batches, which stay untouched. A block that it does
// not shrink is stored as it is.
type Compression string

// The kinds of compression. The zero value means CompressionFast.
const (
	CompressionNone Compression = "none"
	CompressionFast Compression = "fast"
	CompressionZstd Compression = "zstd"
)

func (c Compression) profile() (*block.CompressionProfile, error) {
	switch c {
	case CompressionNone:
		return block.NoCompression, nil
	case CompressionFast, "":
		return block.FastestCompression, nil
	case CompressionZstd:
		return block.ZstdCompression, nil
	}
	return nil, fmt.Errorf("unknown compression %q: use none, fast or zstd", string(c))
}

// sizes are the thresholds of the write path, in bytes unless said.
type sizes struct {
	pack       int   // Neighbouring batches share a value up to this size.
	commit     int   // A commit takes no more changes past this size.
	step       int   // Index entries per commit, when pruning or setting aside.
	rows       int64 // Roughly what a pack's index rows take in the memtable.
	minSegment int64 // Segments grow with the store, so that a small store has little slack.
	maxTable   int64
	memtable   int64
	queue      int64
	cache      int64
}

func sizesFor(volume disk.Volume, memory int64) sizes {
	if volume.Miniature {
		return sizes{pack: 256, commit: 2 << 10, step: 2, minSegment: 1 << 10, maxTable: 4 << 10, memtable: 128 << 10, queue: 8 << 10, cache: 1 << 20}
	}
	return sizes{
		pack:   224 << 10, // Pebble allocates anew for each block of over 256 KiB.
		commit: 4 << 20, step: 4096, rows: 512, minSegment: 2 << 20, maxTable: 64 << 20,
		memtable: min(max(memory/4, 4<<20), 64<<20), queue: max(memory/8, 1<<20), cache: max(memory/16, 1<<20),
	}
}

// segment returns the size at which a segment is closed, in a store that holds so many bytes.
func (z sizes) segment(held int64) int64 { return min(max(held/16, z.minSegment), z.maxTable) }

func engineOptions(files vfs.FS, z sizes, profile *block.CompressionProfile, logger *slog.Logger) *pebble.Options {
	o := &pebble.Options{
		FS:                 disk.CheckBlocks(files, func(err error) error { return corruption{err} }),
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             engineLogger{logger},
		// The default ends the process. Each read reports damage to its own caller.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
		Cleaner:       noRecycling{},
		CacheSize:     z.cache,
		MemTableSize:  uint64(z.memtable),
		// A missing table must cost only the records in it.
		DisableConsistencyCheck: true,
		// Statistics would open every table at each start, and we compact after deleting anyway.
		DisableTableStats: true,
		// A compaction out of level 0 takes along the segment that was just flushed, so they are kept rare.
		L0CompactionThreshold: 32,
		L0StopWritesThreshold: 1000,
		FlushSplitBytes:       1 << 30,
		MaxManifestFileSize:   4 << 20,
		MaxOpenFiles:          256,
	}
	o.Experimental.SpanPolicyFunc = func(start []byte) (pebble.SpanPolicy, []byte, error) {
		return pebble.SpanPolicy{PreferFastCompression: profile != block.NoCompression && start[0] != heapSpace}, spanEnd(start), nil
	}
	// Reads must not set off compactions: segments are never rewritten for their sake.
	o.Experimental.ReadSamplingMultiplier = -1
	o.Experimental.FileCacheShards = 1
	for i := range o.Levels {
		o.Levels[i].BlockSize = 32 << 10
		o.Levels[i].Compression = func() *block.CompressionProfile { return profile }
		o.TargetFileSizes[i] = 2 * z.maxTable
	}
	o.EnsureDefaults()
	return o
}

// noRecycling deletes old write-ahead logs. Pebble would write over them, under the eyes of a View,
// unless its cleaner has the archiving cleaner's unexported mark. Embedded one level deeper, that
// cleaner lends its mark and nothing else.
type noRecycling struct {
	pebble.DeleteCleaner
	archiveMark
}

type archiveMark struct{ pebble.ArchiveCleaner }

type engineLogger struct{ *slog.Logger }

func (engineLogger) Infof(string, ...any) {}

func (l engineLogger) Errorf(format string, args ...any) {
	l.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf must not return. Pebble never sees a failed write, so only a broken invariant gets here.
func (engineLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (s *Store) sizes() sizes { return sizesFor(s.volume, s.options.Memory) }

func (s *Store) openDatabase(lock *pebble.Lock) (seal, error) {
	files, dir := s.volume.FS, s.path(databaseDir)
	// Pebble deletes the tables that its manifest does not name, so the manifest is checked first.
	sealed, err := readSeal(files, s.dir)
	if err != nil {
		return sealed, err
	}
	if err := sealed.checkManifest(files, s.dir); err != nil {
		return sealed, err
	}
	names, err := files.List(dir)
	if err != nil {
		return sealed, err
	}
	s.space.useReserveIfShort()
	// An error here is harmless: what is left is written over.
	_ = files.RemoveAll(s.path(incomingDir))
	_ = s.guard.MkdirAll(s.path(incomingDir), 0o755)
	_ = disk.SyncDir(s.guard, s.dir)

	profile, err := s.options.Compression.profile()
	if err != nil {
		return sealed, err
	}
	options := engineOptions(s.guard, s.sizes(), profile, s.options.Logger)
	s.tableOptions = options.MakeWriterOptions(0, options.FormatMajorVersion.MaxTableFormat())
	options.Lock = lock
	options.DisableAutomaticCompactions = s.options.Repair
	options.ErrorIfNotExists = sealed.Manifest != "" || slices.ContainsFunc(names, isTable)
	options.EventListener.BackgroundError = s.backgroundError()
	if s.db, err = pebble.Open(dir, options); err != nil {
		return sealed, unopenable(s.dir, err)
	}
	return sealed, s.Err()
}

func isTable(name string) bool { return strings.HasSuffix(name, ".sst") }

// backgroundError handles a failed compaction. Damaged batches are their own log's trouble, but an
// index that cannot be compacted would stall every write in the end.
func (s *Store) backgroundError() func(error) {
	var once sync.Once
	return func(err error) {
		switch damage := pebble.ExtractDataCorruptionInfo(err); {
		case errors.Is(err, pebble.ErrCancelledCompaction) || errors.Is(err, context.Canceled):
		case s.guard.Err() != nil:
			time.Sleep(5 * time.Millisecond) // Pebble retries at once, until the owner closes the store.
		case damage == nil:
			s.guard.Fail(err)
		case len(damage.Bounds.Start) > 0 && damage.Bounds.Start[0] == heapSpace:
			once.Do(func() { s.options.Logger.Error("a table is damaged: run replicate verify", "file", damage.Path) })
		default:
			s.guard.Fail(fmt.Errorf("one copy of the index is damaged in %s: run replicate verify --repair", damage.Path))
		}
	}
}

// dropUncommittedTables removes tables that were ingested for a commit that a crash then prevented.
func (s *Store) dropUncommittedTables(nextSegment int64) error {
	span := pebble.KeyRange{Start: segmentKey(nextSegment), End: []byte{heapSpace + 1}}
	for _, firstKey := range tablesOf(s.db) {
		if span.Contains(bytes.Compare, pebble.InternalKey{UserKey: firstKey}) {
			return s.db.Excise(context.Background(), span)
		}
	}
	return nil
}

// tablesOf returns the first key of each table in use, by its file's name. DB.SSTables fails if one is missing.
func tablesOf(db *pebble.DB) map[string][]byte {
	tables := map[string][]byte{}
	for _, level := range db.DebugCurrentVersion().Levels {
		for t := range level.All() {
			tables[t.TableBacking.DiskFileNum.String()+".sst"] = t.Smallest().UserKey
		}
	}
	return tables
}

func (s *Store) compactSegment(ctx context.Context, segment int64) error {
	return s.compact(ctx, segmentKey(segment), after(place{segment, 1 << 62}.key()))
}

// compact rewrites a range of keys. Pebble would keep it waiting for ever behind compactions that fail,
// and can panic if one that is waiting is cancelled. So it is left behind, until the database is closed.
func (s *Store) compact(ctx context.Context, start, end []byte) error {
	if err := cmp.Or(s.Err(), ctx.Err()); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() { done <- err }()
		defer recoverDamage(s.dir, &err) // One that was left behind may go on to find the database closed.
		err = s.db.Compact(s.lifetime, start, end, false)
	}()
	select {
	case err := <-done:
		return cmp.Or(s.Err(), brief(err))
	case <-s.Failed():
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return cmp.Or(s.Err(), ctx.Err(), brief(err))
	case <-time.After(250 * time.Millisecond): // By now it is past its start, where it would race with Close.
	}
	return cmp.Or(s.Err(), ctx.Err())
}
