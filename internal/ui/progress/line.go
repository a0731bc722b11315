// Package progress shows how a long job is going: on a terminal as one line that is redrawn, and elsewhere in the log.
package progress

import (
	"io"
	"os"
	"sync"

	"golang.org/x/term"

	"replicate.example/replicate/internal/ui/output"
)

// Line is standard error with a status line kept beneath whatever is written to it.
type Line struct {
	w        io.Writer
	terminal bool

	mu   sync.Mutex
	text string
}

const erase = "\r\x1b[K"

// NewLine wraps standard error.
func NewLine(w io.Writer) *Line {
	return &Line{w: w, terminal: output.IsTerminal(w) && os.Getenv("TERM") != "dumb"}
}

// Write writes above the status line.
func (l *Line) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.text == "" {
		return l.w.Write(p)
	}
	_, err := io.WriteString(l.w, erase+string(p)+l.text)
	return len(p), err
}

func (l *Line) show(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f, ok := l.w.(*os.File); ok {
		// A line that wraps could not be erased.
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 && len(text) >= width {
			text = text[:width-1]
		}
	}
	if text != l.text {
		l.text = text
		_, _ = io.WriteString(l.w, erase+text)
	}
}
