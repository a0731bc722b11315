package disk

import (
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// chunkSize is a multiple of any disk's block size. Go gives an allocation this large its own pages,
// so it is aligned as direct I/O demands.
const chunkSize = 2 << 20

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Stream writes a large file from start to end, in the background and past the page cache where the
// system allows. That spares the kernel a copy and the cache's other users their pages.
type Stream struct {
	file    vfs.File
	chunk   *[chunkSize]byte
	filled  int
	full    chan *[chunkSize]byte
	drained chan struct{}
}

// Stream creates a file. Its errors are the guard's to report.
func (g *Guard) Stream(name string) *Stream {
	file, _ := g.Create(name, vfs.WriteCategoryUnspecified)
	s := &Stream{file: file, chunk: chunks.Get().(*[chunkSize]byte), full: make(chan *[chunkSize]byte, 3), drained: make(chan struct{})}
	go s.drain()
	return s
}

func (s *Stream) drain() {
	defer close(s.drained)
	direct := setDirect(s.file, true)
	for chunk := range s.full {
		_, _ = s.file.Write(chunk[:])
		chunks.Put(chunk)
	}
	if direct {
		setDirect(s.file, false) // The last piece is not a whole number of blocks.
	}
}

// Write adds to the file.
func (s *Stream) Write(p []byte) error {
	for len(p) > 0 {
		n := copy(s.chunk[s.filled:], p)
		if p, s.filled = p[n:], s.filled+n; s.filled == chunkSize {
			s.full <- s.chunk
			s.chunk, s.filled = chunks.Get().(*[chunkSize]byte), 0
		}
	}
	return nil
}

// Finish writes the rest, and syncs and closes the file.
func (s *Stream) Finish() error {
	close(s.full)
	<-s.drained
	_, _ = s.file.Write(s.chunk[:s.filled])
	chunks.Put(s.chunk)
	_ = s.file.Sync()
	return s.file.Close()
}

// Abort is Finish: what is left behind is removed at the next start.
func (s *Stream) Abort() { _ = s.Finish() }
