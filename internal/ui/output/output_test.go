package output

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

const hostile = "a\x1b[2J\r\n\t\x7f\u009b\u202e\xff é"

func TestEscape(t *testing.T) {
	if got, want := Escape(hostile), `a\x1b[2J\r\n\t\x7f\u009b\u202e\xff é`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzNothingActsOnATerminal(f *testing.F) {
	f.Add(hostile)
	f.Fuzz(func(t *testing.T, text string) {
		var line bytes.Buffer
		var back string
		if err := NewLines[string](&line, true).Write(text); err != nil || json.Unmarshal(line.Bytes(), &back) != nil || utf8.ValidString(text) && back != text {
			t.Fatalf("%q comes back as %q: %v", text, back, err)
		}
		if shown := Escape(text) + strings.TrimSuffix(line.String(), "\n"); strings.ContainsFunc(shown, unsafe) || !utf8.ValidString(shown) {
			t.Fatalf("%q is shown as %q", text, shown)
		}
	})
}

type testRow struct{ Where }

func (r testRow) Header() []string { return r.Heading() }
func (r testRow) Cells() []string  { return r.Row() }

func TestACellCannotBreakTheTable(t *testing.T) {
	var table bytes.Buffer
	if err := Write(&table, []testRow{{Where{"a\tb\nc", 10, 1}}}, false); err != nil {
		t.Fatal(err)
	}
	if want := "TOPIC    PARTITION  GENERATION\na\\tb\\nc  10         1\n"; table.String() != want {
		t.Errorf("got\n%s", &table)
	}
}
