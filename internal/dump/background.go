package dump

import "io"

// backgroundWriter writes one buffer while its caller fills the next, so that formatting need not wait for a slow
// pipe. At most one write is under way, which keeps the order. The error of a write comes with the next call, so the
// caller must end with wait.
type backgroundWriter struct {
	out     io.Writer
	copied  []byte     // What the write that is under way is writing. The caller may reuse its own buffer.
	pending chan error // Receives the result of the write that is under way. Nil if there is none.
	err     error      // The first failure, after which nothing more is written.
}

func (w *backgroundWriter) Write(data []byte) (int, error) {
	if err := w.wait(); err != nil {
		return 0, err
	}

	// A bufio.Writer passes on what is larger than its buffer. That is not worth a copy.
	if len(data) > bufferSize {
		return w.out.Write(data)
	}

	w.copied = append(w.copied[:0], data...)
	w.pending = make(chan error, 1)
	go func(copied []byte, result chan<- error) {
		_, err := w.out.Write(copied)
		result <- err
	}(w.copied, w.pending)
	return len(data), nil
}

// wait returns once no write is under way.
func (w *backgroundWriter) wait() error {
	if w.pending != nil {
		w.err = <-w.pending
		w.pending = nil
	}
	return w.err
}
