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

// maxFileBytes is far above the size of any properties file or keystore. It stops a wrong path from filling memory.
const maxFileBytes = 16 << 20

// readFile reads a file that the user has named. Its error shows the path only in redacted form.
func readFile(path string) ([]byte, error) {
	data, err := readAtMost(path, maxFileBytes+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // The text of a PathError has the whole path.
	}
	if err == nil && len(data) > maxFileBytes {
		err = errors.New("it is larger than 16 MiB")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", redactPath(path), err)
	}
	return data, nil
}

func readAtMost(path string, limitBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, limitBytes))
}

// decodeText converts a file to UTF-8 whose lines end in "\n". It accepts UTF-8, UTF-16 with a byte order mark,
// and Latin-1, which is Java's encoding for properties files.
func decodeText(data []byte) string {
	withoutByteOrderMark := textunicode.UTF8.NewDecoder()
	if !utf8.Valid(data) {
		withoutByteOrderMark = charmap.ISO8859_1.NewDecoder()
	}
	if decoded, _, err := transform.Bytes(textunicode.BOMOverride(withoutByteOrderMark), data); err == nil {
		data = decoded
	}

	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	return strings.ReplaceAll(string(data), "\r", "\n")
}

// A fileEntry is one key and its value in a properties file, with Java's escapes undone.
type fileEntry struct {
	key, text string
	line      int // Where the entry starts, counting from 1.
}

// leadingKey matches the key at the start of a line. Java ends a key at a space, "=" or ":".
var leadingKey = regexp.MustCompile(`^[^\s=:]*`)

// parseFile returns the entries of a properties file in order.
//
// A library undoes Java's escapes, but is given one entry at a time. Continued lines are joined here, so that
// messages can give line numbers, and so that stray spaces after the backslash are forgiven.
func parseFile(data []byte) ([]fileEntry, error) {
	text := decodeText(data)
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not a text file: give a properties file, saved as UTF-8")
	}

	var entries []fileEntry
	lines := strings.Split(text, "\n")
	for next := 0; next < len(lines); {
		lineNumber := next + 1
		if hasNoKey(trimSpace(lines[next])) {
			next++
			continue
		}
		joined, linesUsed := joinContinuedLines(lines[next:])
		next += linesUsed

		loader := javaproperties.Loader{Encoding: javaproperties.UTF8, DisableExpansion: true}
		parsed, err := loader.LoadBytes([]byte(joined))
		if err != nil {
			// The library's error is not wrapped, because it may quote the value.
			return nil, fmt.Errorf(`line %d has a malformed \u escape: write each backslash twice, or use / in paths`,
				lineNumber)
		}
		for key, value := range parsed.Map() {
			entries = append(entries, fileEntry{key: trimSpace(key), text: trimSpace(value), line: lineNumber})
		}
	}
	return entries, nil
}

// hasNoKey reports whether a trimmed line is blank, is a comment, or has an empty key.
func hasNoKey(line string) bool {
	return line == "" || strings.ContainsAny(line[:1], "#!=:")
}

// joinContinuedLines returns the entry that starts at lines[0] as one line in Java's syntax, and how many lines
// the entry takes up.
func joinContinuedLines(lines []string) (joined string, linesUsed int) {
	line := trimSpace(lines[0])
	if takesBackslashesLiterally(canonicalKey(leadingKey.FindString(line))) {
		return strings.ReplaceAll(line, `\`, `\\`), 1
	}

	var entry strings.Builder
	linesUsed = 1
	for isContinued(line) {
		entry.WriteString(strings.TrimSuffix(line, `\`))
		if linesUsed == len(lines) {
			return entry.String(), linesUsed
		}
		line = trimSpace(lines[linesUsed])
		linesUsed++
	}
	entry.WriteString(line)
	return entry.String(), linesUsed
}

// isContinued reports whether a line ends in a backslash that is not itself escaped.
func isContinued(line string) bool {
	backslashes := len(line) - len(strings.TrimRight(line, `\`))
	return backslashes%2 == 1
}

// trimSpace also drops the invisible characters that come along when text is copied from a web page.
func trimSpace(text string) string {
	const zeroWidthSpace, byteOrderMark = '\u200b', '\ufeff'
	return strings.TrimFunc(text, func(r rune) bool {
		return unicode.IsSpace(r) || r == zeroWidthSpace || r == byteOrderMark
	})
}
