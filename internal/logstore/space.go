package logstore

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/ui/units"
)

// ErrLowSpace means that the disk is nearly full. The store is unharmed, and takes batches again once there is room.
var ErrLowSpace = errors.New("the disk is nearly full")

// space keeps the store from filling its disk, and holds a reserve file for when something else does:
// even deleting needs room to write.
type space struct {
	files   vfs.FS
	dir     string
	minFree int64

	mu        sync.Mutex
	allowance int64 // What may still be appended before the disk is measured again.
	measured  time.Time
	refused   int64 // The size of the append that did not fit. Fetching it again is of no use until it does.
	reserve   int64 // The size of the reserve file, as far as this process knows.
}

// FreeSpace returns the bytes available on the store's disk, or -1 if the system does not tell.
func (s *Store) FreeSpace() int64 {
	free, _ := s.space.measure()
	return free
}

// CheckSpace returns an error that wraps ErrLowSpace while Append would refuse for lack of room.
func (s *Store) CheckSpace() error {
	s.space.mu.Lock()
	refused := s.space.refused
	s.space.mu.Unlock()
	return s.space.take(refused)
}

func (p *space) measure() (free, minFree int64) {
	usage, err := p.files.GetDiskUsage(p.dir)
	if err != nil {
		return -1, 0
	}
	if p.minFree > 0 {
		return int64(usage.AvailBytes), p.minFree
	}
	return int64(usage.AvailBytes), min(1<<30, int64(usage.TotalBytes/20))
}

func (p *space) take(size int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	size *= 2 // A batch may be written to the write-ahead log and then to a table.
	if p.allowance > size && time.Since(p.measured) < 100*time.Millisecond {
		p.allowance -= size
		return nil
	}
	free, minFree := p.measure()
	if free < 0 {
		return nil
	}
	// Half is kept back for what is staged and not yet on the disk.
	p.allowance, p.measured = (free-minFree)/2-size, time.Now()
	if p.refused = 0; free-size < minFree {
		p.refused = size / 2
		return fmt.Errorf("%w: %s is free for %s and %s must stay so; prune the store or make room", ErrLowSpace,
			units.Size(free), p.dir, units.Size(minFree))
	}
	return nil
}

func (p *space) reservePath() string { return p.files.PathJoin(p.dir, reserveFile) }

// keepReserve resizes the reserve file if it is far from the wanted size and there is room.
// A failure only leaves the store without one.
func (p *space) keepReserve(wanted int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if wanted <= p.reserve*5/4 && wanted >= p.reserve*3/4 {
		return
	}
	if free, minFree := p.measure(); free < 0 || wanted > p.reserve && free-wanted < max(minFree, wanted) {
		return
	}
	p.reserve = wanted
	f, err := p.files.Create(p.reservePath(), vfs.WriteCategoryUnspecified)
	if err != nil {
		return
	}
	defer f.Close()
	if f.Preallocate(0, wanted) == nil {
		_, _ = f.WriteAt([]byte{0}, wanted-1)
	}
}

func (p *space) releaseReserve() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reserve = 0
	return p.files.Remove(p.reservePath()) == nil
}

// useReserveIfShort gives up the reserve when the disk has less than that left.
func (p *space) useReserveIfShort() {
	info, err := p.files.Stat(p.reservePath())
	if err != nil {
		return
	}
	if free, _ := p.measure(); free >= 0 && free < info.Size() {
		p.releaseReserve()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reserve = info.Size()
}
