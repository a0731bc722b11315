package disk

import (
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Stream writes a large file from start to end, in the background and past the page cache where the
// system allows. That spares the kernel a copy and the cache's other users their pages.
type Stream struct {
	file    vfs.File
	chunk   *chunk
	filled  int
	full    chan *chunk
	drained chan struct{}
}

// Stream creates a file. Its errors are the guard's to report.
func (g *Guard) Stream(name string) *Stream {
	file, _ := g.Create(name, vfs.WriteCategoryUnspecified)
	s := &Stream{file: file, chunk: chunks.get(), full: make(chan *chunk, 3), drained: make(chan struct{})}
	go s.drain()
	return s
}

func (s *Stream) drain() {
	defer close(s.drained)
	direct := setDirect(s.file, true)
	for c := range s.full {
		_, _ = s.file.Write(c[:])
		chunks.put(c)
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
			s.chunk, s.filled = chunks.get(), 0
		}
	}
	return nil
}

// Finish writes the rest, and syncs and closes the file.
func (s *Stream) Finish() error {
	close(s.full)
	<-s.drained
	_, _ = s.file.Write(s.chunk[:s.filled])
	chunks.put(s.chunk)
	_ = s.file.Sync()
	return s.file.Close()
}

// Abort is Finish: what is left behind is removed at the next start.
func (s *Stream) Abort() { _ = s.Finish() }
