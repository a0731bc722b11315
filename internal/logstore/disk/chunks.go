package disk

import (
	"slices"
	"sync"
)

// A chunk is one huge page, and a multiple of any disk's block size. Go gives an allocation this large
// its own pages, so a chunk is aligned as direct I/O demands.
type chunk [chunkSize]byte

const (
	chunkSize  = 2 << 20
	hugeChunks = 8
)

// StreamMemory is the most that all streams together hold outside the Go heap.
const StreamMemory = hugeChunks * chunkSize

// chunkPool lends chunks in huge pages while it has any, and ordinary chunks after that. The disk takes a huge
// page as one piece of memory and not as 512, which can nearly double the speed of direct I/O on a virtual machine.
type chunkPool struct {
	mapOnce sync.Once
	huge    []*chunk

	mu sync.Mutex
	// freeHuge is a stack. The chunk that was used last is used next, so the others may never need real memory.
	freeHuge []*chunk
	ordinary sync.Pool
}

var chunks chunkPool

func (p *chunkPool) get() *chunk {
	p.mapOnce.Do(func() {
		p.huge = hugePages(hugeChunks)
		p.freeHuge = slices.Clone(p.huge)
	})

	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.freeHuge) - 1; last >= 0 {
		c := p.freeHuge[last]
		p.freeHuge = p.freeHuge[:last]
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
	p.freeHuge = append(p.freeHuge, c)
}
