package clientconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	javaproperties "github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is far above any settings file or store, and stops a wrong path from filling memory.
const maxFileSize = 16 << 20

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	var data []byte
	if err == nil {
		defer func() { _ = f.Close() }()
		data, err = io.ReadAll(io.LimitReader(f, maxFileSize+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err == nil && len(data) > maxFileSize {
		err = errors.New("it is larger than 16 MiB")
	}
	if err != nil {
		if len(path) > 200 && !strings.Contains(path, ".") { // Likely a key in base64, given in place of its path.
			path = path[:8] + "..."
		}
		return nil, fmt.Errorf("cannot read %s: %w", shownText(path), err)
	}
	return data, nil
}

// decodeText accepts UTF-8, UTF-16 with a byte order mark, and Java's Latin-1, with any line ending.
func decodeText(data []byte) string {
	fallback := textunicode.UTF8.NewDecoder()
	if !utf8.Valid(data) {
		fallback = charmap.ISO8859_1.NewDecoder()
	}
	if decoded, _, err := transform.Bytes(textunicode.BOMOverride(fallback), data); err == nil {
		data = decoded
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	return strings.ReplaceAll(string(data), "\r", "\n")
}

// A pair is one property of a file.
type pair struct {
	key, text string
	line      int
}

var leadingKey = regexp.MustCompile(`^[^\s=:]*`)

// parseFile returns the properties of a file in order. It joins continued
// lines itself, to know line numbers and forgive spaces after the backslash.
func parseFile(data []byte) ([]pair, error) {
	text := decodeText(data)
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not a text file: give a properties file, saved as UTF-8")
	}
	var pairs []pair
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		line, number := trimSpace(lines[i]), i+1
		if line == "" || strings.ContainsAny(line[:1], "#!=:") {
			continue
		}
		if takesBackslashesLiterally(canonicalKey(leadingKey.FindString(line))) {
			line = strings.ReplaceAll(line, `\`, `\\`)
		}
		var joined strings.Builder
		for continues(line) {
			joined.WriteString(line[:len(line)-1])
			line = ""
			if i++; i < len(lines) {
				line = trimSpace(lines[i])
			}
		}
		joined.WriteString(line)

		loader := javaproperties.Loader{Encoding: javaproperties.UTF8, DisableExpansion: true}
		parsed, err := loader.LoadBytes([]byte(joined.String()))
		if err != nil { // Not wrapped, because it may quote the value.
			return nil, fmt.Errorf(`line %d has a malformed \u escape: write each backslash twice, or use / in paths`, number)
		}
		for key, text := range parsed.Map() {
			pairs = append(pairs, pair{key: trimSpace(key), text: trimSpace(text), line: number})
		}
	}
	return pairs, nil
}

func continues(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}

// trimSpace also drops the invisible characters that come along when text is copied from a web page.
func trimSpace(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' })
}
