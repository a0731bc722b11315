// Package logstore keeps Kafka logs in Pebble, byte for byte and at their own offsets.
//
// A [View] reads a store at one instant, and neither needs nor blocks the process that writes it.
// A [Store] writes one, and only one process may have it open. To mirror into it, see package fetcher.
package logstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/replica"
)

// Options configure a Store. The zero value is good for mirroring.
type Options struct {
	MustExist   bool        // Fail with ErrNoStore in place of creating a store.
	Repair      bool        // Mend a damaged index on opening, and run no compactions that could trip over damage.
	Compression Compression // For what is written from now on.
	Memory      int64       // Roughly how many bytes to use for buffers. The default is 128 MiB.
	MinFree     int64       // Disk space below which Append refuses. The default is 1 GiB or 5% of the disk, whichever is less.
	Logger      *slog.Logger
	Volume      disk.Volume // The file system and the clock. The zero value means the real ones.
	Format      Format      // The format of a store that Open creates. The zero value means NewestFormat.

	// These are called after a commit, and must neither block nor use the store.
	OnCommit func(took time.Duration)
	OnEvent  func(replica.Event)
}

// Store is a store opened for writing. Its methods are safe for concurrent use.
//
// Changes are staged in call order and committed in the background, each whole or not at all.
// What a method returns is the staged state: it is durable once Sync returns, and a View shows nothing sooner.
// After a failed write every method fails, and the store must be closed and opened again.
type Store struct {
	dir     string
	created bool
	format  atomic.Int64
	options Options
	volume  disk.Volume
	guard   *disk.Guard
	db      *pebble.DB
	unlock  func() error
	writer  *writer
	space   space

	lifetime context.Context // Ends once the database is closed.
	end      context.CancelFunc

	tableOptions sstable.WriterOptions
	reclaiming   sync.Mutex
	stuck        atomic.Int64 // Bytes of garbage that lie in damaged tables.

	// mu orders changes, and guards the staged state below.
	mu       sync.Mutex
	closed   bool
	logs     map[replica.LogID]replica.Log
	counters counters
	settings settings
	growing  map[growingKey]numberedEvent
	cuts     int64                   // Truncations since opening.
	lastCut  map[replica.LogID]int64 // What that count was after each log's latest.
}

// ErrClosed is returned by a Store that has been closed.
var ErrClosed = errors.New("the store is closed")

// Open opens the store in dir for writing, and creates it if dir is missing or empty.
func Open(dir string, options Options) (*Store, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Memory <= 0 {
		options.Memory = 128 << 20
	}
	if options.Volume.FS == nil {
		options.Volume = disk.Of(dir)
	}
	s := &Store{dir: dir, options: options, volume: options.Volume, growing: map[growingKey]numberedEvent{}, lastCut: map[replica.LogID]int64{}}
	s.lifetime, s.end = context.WithCancel(context.Background())
	s.space.files, s.space.dir, s.space.minFree = s.volume.FS, dir, options.MinFree
	s.guard = disk.NewGuard(s.volume.FS, s.space.releaseReserve)
	if err := s.open(); err != nil {
		if failure := s.Err(); failure != nil {
			err = failure
		}
		s.guard.Fail(err) // Nothing more may be written to a store that we do not understand.
		_ = s.release()
		return nil, err
	}
	return s, nil
}

func (s *Store) open() (err error) {
	defer recoverDamage(s.dir, &err)
	if _, s.created, err = prepareDirectory(s.volume.FS, s.dir, s.options); err != nil {
		return err
	}
	lock, err := s.lock()
	if err != nil {
		return err
	}
	// Another process may have upgraded the store before this one got the lock.
	format, err := readFormat(s.volume.FS, s.dir)
	if err != nil {
		return err
	}
	s.format.Store(int64(format))
	sealed, err := s.openDatabase(lock)
	if err != nil {
		return err
	}
	if s.options.Repair {
		if err := s.mendIndex(); err != nil {
			return err
		}
	}
	position, err := s.load()
	if err != nil {
		return err
	}
	if err := sealed.checkCommits(s.dir, position.commits); err != nil {
		return err
	}
	if err := s.dropUncommittedTables(position.nextSegment); err != nil {
		return err
	}
	s.writer = startWriter(s, position)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.dropUnfinishedSetAside(); err != nil {
		return err
	}
	if err := s.stopAll(); err != nil {
		return err
	}
	return s.writer.seal()
}

func (s *Store) load() (position heapPosition, err error) {
	index := s.index()
	logs, err := index.logs()
	if err != nil {
		return position, err
	}
	s.logs = make(map[replica.LogID]replica.Log, len(logs))
	for _, log := range logs {
		s.logs[log.ID] = log
	}
	if s.settings, err = index.settings(); err != nil {
		return position, err
	}
	if err := index.get(countersKey, s.counters.decode); err != nil {
		return position, err
	}
	return position, index.get(positionKey, position.decode)
}

// stopAll records that no mirror is at work on any log, and waits for the commit.
func (s *Store) stopAll() error {
	var c change
	for _, log := range s.logs {
		if log.Status.State.Active() {
			log.Status.State = checkpoint.Stopped
			c.logs = append(c.logs, log)
		}
	}
	return s.commit(c)
}

// Dir returns the store's absolute path.
func (s *Store) Dir() string {
	if abs, err := filepath.Abs(s.dir); err == nil {
		return abs
	}
	return s.dir
}

// Created reports whether Open made a new store.
func (s *Store) Created() bool { return s.created }

// Sync waits until every change staged so far is durable.
func (s *Store) Sync() error {
	done := make(chan struct{})
	s.mu.Lock()
	err := s.stage(change{done: done})
	s.mu.Unlock()
	if err != nil {
		return err
	}
	<-done
	return s.Err()
}

// Failed is closed when a write has failed. Err then says why.
func (s *Store) Failed() <-chan struct{} { return s.guard.Failed() }

// Err returns the failure that stopped the store, or nil.
func (s *Store) Err() error {
	if err := s.guard.Err(); err != nil {
		return fmt.Errorf("writing to the store in %s failed, and what was committed before is safe: %w", s.dir, err)
	}
	return nil
}

// Close commits what is staged and releases the store. Close its Views first.
func (s *Store) Close() error {
	s.reclaiming.Lock()
	defer s.reclaiming.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	err := s.stopAll()
	s.closed = true
	s.writer.stop()
	if err == nil {
		// With the write-ahead log empty, readers have nothing to replay.
		err = s.db.Flush()
	}
	if err == nil {
		err = s.writer.seal()
	}
	if closeErr := s.release(); err == nil {
		err = closeErr
	}
	if failure := s.Err(); failure != nil {
		return failure
	}
	return err
}

func (s *Store) release() (err error) {
	if s.writer != nil {
		s.writer.stop()
	}
	if s.db != nil {
		err = s.db.Close()
	}
	s.end()
	if s.unlock != nil {
		err = errors.Join(err, s.unlock())
	}
	return err
}

// stage queues a change and adopts its logs. The caller holds mu.
func (s *Store) stage(c change) error {
	if s.closed {
		return ErrClosed
	}
	if err := s.Err(); err != nil {
		return err
	}
	for _, log := range c.logs {
		old, known := s.logs[log.ID]
		if !known || old.Identity != log.Identity {
			identity, _ := log.Identity.MarshalBinary()
			c.set(logKey(identityKind, log.ID), identity)
		}
		if !old.Epochs.Equal(log.Epochs) {
			c.set(logKey(epochsKind, log.ID), encodeEpochs(log.Epochs))
		}
		s.logs[log.ID] = log
	}
	for _, id := range c.removed {
		delete(s.logs, id)
	}
	c.counters = s.counters
	s.writer.enqueue(c)
	return nil
}

// commit stages a change and waits until it is durable. The caller holds mu, so afterwards the
// database and the staged state agree.
func (s *Store) commit(c change) error {
	c.done = make(chan struct{})
	if err := s.stage(c); err != nil {
		return err
	}
	<-c.done
	return s.Err()
}

// index reads the database as it is now, which includes changes still being synced.
func (s *Store) index() index { return index{s.db.NewIter, s.dir} }
