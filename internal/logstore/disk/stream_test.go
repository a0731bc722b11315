package disk

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// There are more streams than huge pages, so both kinds of chunk reach a real disk.
func TestStreamsShareChunksWithoutMixingBytes(t *testing.T) {
	const streams, piece = StreamMemory/chunkSize + 2, 700_001
	guard, dir := NewGuard(vfs.Default, func() bool { return false }), t.TempDir()
	noise := make([]byte, 2*chunkSize+streams)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	contents := func(i int) []byte { return noise[i:][:2*chunkSize-i] }
	var open []*Stream
	for i := range streams {
		open = append(open, guard.Stream(filepath.Join(dir, fmt.Sprint(i))))
	}
	for at := 0; at < 2*chunkSize; at += piece {
		for i, s := range open {
			_ = s.Write(contents(i)[at:min(at+piece, len(contents(i)))])
		}
	}
	for i, s := range open {
		_ = s.Finish()
		if got, err := os.ReadFile(filepath.Join(dir, fmt.Sprint(i))); guard.Err() != nil || !bytes.Equal(got, contents(i)) {
			t.Errorf("file %d has other bytes, %d of them: %v, %v", i, len(got), err, guard.Err())
		}
	}
	if len(chunks.free) != len(chunks.huge) {
		t.Errorf("%d of %d huge pages came back", len(chunks.free), len(chunks.huge))
	}
}
