package compat

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// checkListing holds facts against a listing, which has one a line. Recording only ever adds.
func checkListing(t *testing.T, file string, facts []string) {
	t.Helper()
	name := filepath.Join("testdata", file)
	text, err := os.ReadFile(name)
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	promised := splitLines(string(text))
	gone, added := without(promised, facts), without(facts, promised)
	if len(gone) > 0 {
		t.Errorf("%s promises these, and they no longer hold:\n%s", name, strings.Join(gone, "\n"))
	}
	switch {
	case len(added) == 0:
	case (*record || *newRelease != "") && !t.Failed():
		writeLines(t, name, slices.Sorted(slices.Values(slices.Concat(promised, added))))
	default:
		t.Errorf("%s lacks these. To promise them for good, run go test ./internal/compat -record\n%s", name, strings.Join(added, "\n"))
	}
}

func without(lines, others []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(lines)))
	return slices.DeleteFunc(sorted, func(line string) bool { return slices.Contains(others, line) })
}
