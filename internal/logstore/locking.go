package logstore

import (
	"sync"

	"replicate.example/replicate/internal/replica"
)

// lockLog takes mu in order to change one log.
//
// A truncation takes as long as its tail is large, so it releases mu while it copies rows, and the other logs go on
// being mirrored. The log that is being truncated must stand still meanwhile, so lockLog waits for that truncation.
func (s *Store) lockLog(id replica.LogID) {
	s.mu.Lock()
	for s.truncating != 0 && s.truncating == id {
		s.truncationEnded.Wait()
	}
}

// lockAllLogs takes mu once no truncation is under way. It is for a change to any number of logs, and for a change
// that takes a new log id, because a truncation writes its tail under the next id that is not yet taken.
func (s *Store) lockAllLogs() {
	s.mu.Lock()
	for s.truncating != 0 {
		s.truncationEnded.Wait()
	}
}

// operations keeps the database open for the calls that use it without holding the store's mutex. Pebble panics
// if it is used after it has been closed.
//
// Unlike a read lock, an operation may begin within another. The inner one then fails if Close is already waiting.
type operations struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// begin returns ErrClosed once close has been called. Otherwise the caller must call end.
func (o *operations) begin() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return ErrClosed
	}
	o.running.Add(1)
	return nil
}

func (o *operations) end() {
	o.running.Done()
}

// checkOpen returns ErrClosed once close has been called.
func (o *operations) checkOpen() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return ErrClosed
	}
	return nil
}

// close refuses new operations, and waits for those that have begun.
func (o *operations) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	o.running.Wait()
}
