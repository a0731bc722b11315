package dump

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func TestBackgroundWriterKeepsOrder(t *testing.T) {
	var got, want bytes.Buffer
	writer := backgroundWriter{out: &got}

	// The buffer is reused, as a bufio.Writer's is. The third size is written without a copy.
	buffer := make([]byte, bufferSize+1)
	for i, size := range []int{3, bufferSize, bufferSize + 1, 1} {
		copy(buffer, bytes.Repeat([]byte{byte(i)}, size))
		if _, err := io.MultiWriter(&want, &writer).Write(buffer[:size]); err != nil {
			t.Fatal(err)
		}
	}

	if err := writer.wait(); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("got %d bytes of %d, or other bytes: %v", got.Len(), want.Len(), err)
	}
}

func TestBackgroundWriterReportsAFailureWithEveryLaterCall(t *testing.T) {
	pipeReader, closedPipe := io.Pipe()
	_ = pipeReader.Close()
	writer := backgroundWriter{out: closedPipe}

	_, _ = writer.Write([]byte("a"))
	if _, err := writer.Write([]byte("b")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the next write returned %v", err)
	}
	if err := writer.wait(); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("wait returned %v", err)
	}
}
