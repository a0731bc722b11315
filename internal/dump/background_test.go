package dump

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func TestWriteBehindKeepsOrder(t *testing.T) {
	var got, want bytes.Buffer
	w, piece := writeBehind{out: &got}, make([]byte, bufferSize+1)
	for i, size := range []int{3, bufferSize, bufferSize + 1, 1} {
		copy(piece, bytes.Repeat([]byte{byte(i)}, size))
		if _, err := io.MultiWriter(&want, &w).Write(piece[:size]); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.wait(); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("got %d bytes of %d, or others: %v", got.Len(), want.Len(), err)
	}
}

func TestWriteBehindReportsTheLastWrite(t *testing.T) {
	reader, writer := io.Pipe()
	_ = reader.Close()
	w := writeBehind{out: writer}
	_, _ = w.Write([]byte("a"))
	if _, next := w.Write([]byte("b")); !errors.Is(next, io.ErrClosedPipe) || !errors.Is(w.wait(), io.ErrClosedPipe) {
		t.Errorf("got %v, and then %v", next, w.wait())
	}
}
