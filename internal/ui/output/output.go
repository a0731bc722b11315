// Package output writes results as tables or JSON lines, and keeps text from brokers from acting on a terminal.
package output

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// IsTerminal reports whether a reader or writer is a terminal.
func IsTerminal[Stream any](stream Stream) bool {
	f, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func unsafe(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// AppendEscaped appends text with its control characters and invalid bytes spelt out, except for those in keep.
func AppendEscaped(out, text []byte, keep string) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == utf8.RuneError && size == 1:
			out = fmt.Appendf(out, `\x%02x`, text[0])
		case !unsafe(r) || strings.ContainsRune(keep, r):
			out = append(out, text[:size]...)
		default:
			out = append(out, strings.Trim(fmt.Sprintf("%+q", r), "'")...)
		}
		text = text[size:]
	}
	return out
}

// Escape returns text that is safe to show on one line.
func Escape(text string) string { return string(AppendEscaped(nil, []byte(text), "")) }

// Row is a result that can be shown as JSON, by its fields, or in a table.
type Row interface {
	Header() []string
	Cells() []string
}

// Write prints rows as an aligned table, or as one JSON object a line.
func Write[R Row](w io.Writer, rows []R, asJSON bool) error {
	out := bufio.NewWriter(w)
	if asJSON {
		lines := NewLines[R](out, IsTerminal(w))
		for _, row := range rows {
			if err := lines.Write(row); err != nil {
				return err
			}
		}
		return out.Flush()
	}
	var aligned bytes.Buffer
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	var first R
	if len(rows) > 0 {
		first = rows[0]
	}
	fmt.Fprintln(table, strings.Join(first.Header(), "\t"))
	for _, row := range rows {
		cells := row.Cells()
		for i := range cells {
			cells[i] = Escape(cells[i])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // It writes to memory.
	for line := range bytes.Lines(aligned.Bytes()) {
		fmt.Fprintf(out, "%s\n", bytes.TrimRight(line, " \n"))
	}
	return out.Flush()
}

// Lines writes one JSON object a line.
type Lines[T any] struct {
	w        io.Writer
	terminal bool
	buffer   bytes.Buffer
	encoder  *json.Encoder
}

// NewLines starts such lines. For a terminal it also escapes the control characters that JSON allows.
func NewLines[T any](w io.Writer, terminal bool) *Lines[T] {
	l := &Lines[T]{w: w, terminal: terminal}
	l.encoder = json.NewEncoder(&l.buffer)
	l.encoder.SetEscapeHTML(false)
	return l
}

// Write writes one line.
func (l *Lines[T]) Write(value T) error {
	l.buffer.Reset()
	if err := l.encoder.Encode(value); err != nil {
		return err
	}
	line := l.buffer.Bytes()
	if l.terminal {
		var safe []byte
		for _, r := range string(line) {
			if r != '\n' && unsafe(r) {
				safe = fmt.Appendf(safe, `\u%04x`, r)
			} else {
				safe = utf8.AppendRune(safe, r)
			}
		}
		line = safe
	}
	_, err := l.w.Write(line)
	return err
}

// Known returns nil for a negative number, which stands for an unknown one.
func Known[N int16 | int32 | int64](n N) *N {
	if n < 0 {
		return nil
	}
	return &n
}

// Present returns nil for a zero value.
func Present[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// Cell shows a value that may be missing.
func Cell[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// Ago shows how long ago a time was, roughly.
func Ago(t *time.Time) string {
	if t == nil {
		return "never"
	}
	switch d := max(0, time.Since(*t)); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds ago", int(d.Seconds()))
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm ago", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh ago", int(d.Hours()))
	default:
		return fmt.Sprintf("%dd ago", int(d.Hours()/24))
	}
}
