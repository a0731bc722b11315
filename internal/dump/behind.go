package dump

import "io"

// writeBehind lets the next piece be read and decoded while the last is being written.
type writeBehind struct {
	w       io.Writer
	piece   []byte
	pending chan error
	err     error
}

// Write returns an earlier write's error, if there was one.
func (b *writeBehind) Write(p []byte) (int, error) {
	if err := b.wait(); err != nil {
		return 0, err
	}
	done := make(chan error, 1)
	b.piece, b.pending = append(b.piece[:0], p...), done
	go func() {
		_, err := b.w.Write(b.piece)
		done <- err
	}()
	return len(p), nil
}

func (b *writeBehind) wait() error {
	if b.pending != nil {
		b.err, b.pending = <-b.pending, nil
	}
	return b.err
}
