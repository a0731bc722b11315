package dump

import "io"

// writeBehind passes one piece on while the next is being made. A write's error comes with the next call.
type writeBehind struct {
	out     io.Writer
	piece   []byte
	written chan error // Nil unless a write is under way.
	err     error
}

func (w *writeBehind) Write(p []byte) (int, error) {
	if err := w.wait(); err != nil {
		return 0, err
	}
	if len(p) > bufferSize {
		return w.out.Write(p) // Not worth a copy.
	}
	w.piece, w.written = append(w.piece[:0], p...), make(chan error, 1)
	go func(piece []byte, written chan<- error) {
		_, err := w.out.Write(piece)
		written <- err
	}(w.piece, w.written)
	return len(p), nil
}

func (w *writeBehind) wait() error {
	if w.written != nil {
		w.err, w.written = <-w.written, nil
	}
	return w.err
}
