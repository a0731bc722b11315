package disk

import (
	"slices"
	"sync"
)

// A chunk is one huge page, and a multiple of any disk's block size. Go gives an allocation this large
// its own pages, so it is aligned as direct I/O demands.
type chunk [chunkSize]byte

const chunkSize = 2 << 20

// StreamMemory is the most that all streams together hold outside the Go heap.
const StreamMemory = 8 * chunkSize

// chunkPool lends chunks in huge pages while it has any. The disk takes such a chunk as one piece of
// memory and not as 512, which can nearly double the speed of direct I/O on a virtual machine.
type chunkPool struct {
	mapped sync.Once
	huge   []*chunk

	mu       sync.Mutex
	free     []*chunk // Of the huge ones. The last used is the next, so that the rest may never be touched.
	ordinary sync.Pool
}

var chunks chunkPool

func (p *chunkPool) get() *chunk {
	p.mapped.Do(func() {
		p.huge = hugePages(StreamMemory / chunkSize)
		p.free = slices.Clone(p.huge)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		c := p.free[last]
		p.free = p.free[:last]
		return c
	}
	if c, ok := p.ordinary.Get().(*chunk); ok {
		return c
	}
	return new(chunk)
}

func (p *chunkPool) put(c *chunk) {
	if !slices.Contains(p.huge, c) {
		p.ordinary.Put(c)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, c)
}
