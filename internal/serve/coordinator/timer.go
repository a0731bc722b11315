package coordinator

import (
	"sync"
	"time"
)

// lockedTimer is a timer whose function runs under a lock, and never after the timer is stopped or reset.
//
// A plain time.Timer cannot promise that: its function may already be waiting for the lock when Stop is called.
// A member would then be expired just after its heartbeat. The zero value is a stopped timer.
type lockedTimer struct {
	current *time.Timer
}

// reset makes expire run after a delay, with mu held. The caller holds mu.
func (t *lockedTimer) reset(mu *sync.Mutex, delay time.Duration, expire func()) {
	t.stop()

	var started *time.Timer
	started = time.AfterFunc(delay, func() {
		mu.Lock()
		defer mu.Unlock()
		if t.current == started {
			expire()
		}
	})
	t.current = started
}

// stop must be called under the lock that reset was given.
func (t *lockedTimer) stop() {
	if t.current != nil {
		t.current.Stop()
		t.current = nil
	}
}
