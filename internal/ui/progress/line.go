package progress

import (
	"io"
	"os"
	"sync"

	"golang.org/x/term"

	"replicate.example/replicate/internal/ui/output"
)

// Line is standard error with a status line that stays beneath whatever else is written. Log messages must go through
// it, or they would be written into the middle of the status line. It is safe for concurrent use.
type Line struct {
	out      io.Writer
	terminal bool // The stream can erase a line. If it cannot, no status is ever shown.

	mu     sync.Mutex
	status string // What is on the screen, with the cursor at its end.
}

// eraseLine returns the cursor to the start of its line, and clears the line.
const eraseLine = "\r\x1b[K"

// NewLine wraps standard error.
func NewLine(out io.Writer) *Line {
	return &Line{out: out, terminal: output.IsTerminal(out) && os.Getenv("TERM") != "dumb"}
}

// Write writes whole lines above the status line.
func (l *Line) Write(lines []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()

	if l.status == "" {
		return l.out.Write(lines)
	}
	_, err := io.WriteString(l.out, eraseLine+string(lines)+l.status)
	return len(lines), err
}

// show replaces the status line. An empty status removes it.
func (l *Line) show(status string) {
	l.mu.Lock()
	defer l.mu.Unlock()

	// A line that wraps could not be erased.
	width := l.width()
	if width > 0 && len(status) >= width {
		status = status[:width-1]
	}

	if status != l.status {
		l.status = status
		_, _ = io.WriteString(l.out, eraseLine+status) // Progress is not worth failing a job for.
	}
}

// width returns the terminal's present number of columns, or 0 if that is unknown.
func (l *Line) width() int {
	file, isFile := l.out.(*os.File)
	if !isFile {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}
