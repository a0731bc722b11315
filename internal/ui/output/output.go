// Package output writes results as tables or as JSON lines, and keeps text from brokers from acting on a terminal.
//
// Start at [Write]. The helpers that rows use to show missing values are in cells.go, and the escaping is in
// escape.go.
package output

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Row is one line of a result. As JSON it is its fields, and in a table it is its cells.
type Row interface {
	// Header returns the names of the columns. Write asks the first row, or a zero row if there is none.
	Header() []string

	// Cells returns one text for each column. Write escapes the texts.
	Cells() []string
}

// Write prints rows as an aligned table, or as one JSON object a line.
func Write[R Row](w io.Writer, rows []R, asJSON bool) error {
	if asJSON {
		return writeJSON(w, rows)
	}
	return writeTable(w, rows)
}

func writeJSON[R Row](w io.Writer, rows []R) error {
	out := bufio.NewWriter(w)
	lines := NewLines[R](out, IsTerminal(w))
	for _, row := range rows {
		if err := lines.Write(row); err != nil {
			return err
		}
	}
	return out.Flush()
}

// columnSpacing is the number of spaces between two columns.
const columnSpacing = 2

func writeTable[R Row](w io.Writer, rows []R) error {
	var first R
	if len(rows) > 0 {
		first = rows[0]
	}

	var aligned bytes.Buffer
	table := tabwriter.NewWriter(&aligned, 0, 0, columnSpacing, ' ', 0)
	fmt.Fprintln(table, strings.Join(first.Header(), "\t"))
	for _, row := range rows {
		cells := row.Cells()
		for i := range cells {
			cells[i] = Escape(cells[i])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // Writing to memory cannot fail.

	// A line whose last cell is empty would end in padding.
	out := bufio.NewWriter(w)
	for line := range bytes.Lines(aligned.Bytes()) {
		fmt.Fprintf(out, "%s\n", bytes.TrimRight(line, " \n"))
	}
	return out.Flush()
}

// Lines writes one JSON object a line, for a result that is too long to collect first.
type Lines[T any] struct {
	out      io.Writer
	terminal bool
	encoded  bytes.Buffer // The encoder writes here, one line at a time.
	encoder  *json.Encoder
}

// NewLines returns Lines that write to out. For a terminal they also escape the control characters that JSON allows.
func NewLines[T any](out io.Writer, terminal bool) *Lines[T] {
	l := &Lines[T]{out: out, terminal: terminal}
	l.encoder = json.NewEncoder(&l.encoded)
	l.encoder.SetEscapeHTML(false)
	return l
}

// Write writes one line.
func (l *Lines[T]) Write(value T) error {
	l.encoded.Reset()
	if err := l.encoder.Encode(value); err != nil {
		return err
	}

	line := l.encoded.Bytes()
	if l.terminal {
		line = escapeJSONLine(line)
	}
	_, err := l.out.Write(line)
	return err
}
