package compat

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"replicate.example/replicate/internal/testing/clitest"
)

var (
	newRelease = flag.String("release", "", "write the folder testdata/`NAME` for a new release, and record")
	record     = flag.Bool("record", false, "add new lines to the listings")
)

const (
	module     = "replicate.example/replicate"
	moduleRoot = "../.."
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "REPLICATE_") {
			_ = os.Unsetenv(name) // The binary would take it for a flag.
		}
	}
	os.Exit(clitest.Main(m))
}

// begin starts every check. Being parallel makes it wait for TestWriteRelease.
//
// go test reuses a pass until a file changes that the test imports or has looked at. The binary is built
// by another process, so its sources are looked at here.
func begin(t *testing.T) {
	t.Parallel()
	for _, name := range append([]string{"go.mod", "cmd/replicate", "internal"}, publicPackages...) {
		check(t, filepath.WalkDir(filepath.Join(moduleRoot, name), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// result lets a call's error end the test: try(f()).in(t).
type result[T any] struct {
	value T
	err   error
}

func try[T any](value T, err error) result[T] { return result[T]{value, err} }

func (r result[T]) in(t *testing.T) T {
	t.Helper()
	check(t, r.err)
	return r.value
}

// eachRelease runs a check on every folder of testdata.
func eachRelease(t *testing.T, run func(t *testing.T, release string)) {
	begin(t)
	found := false
	for _, entry := range try(os.ReadDir("testdata")).in(t) {
		if entry.IsDir() {
			found = true
			t.Run(entry.Name(), func(t *testing.T) { run(t, filepath.Join("testdata", entry.Name())) })
		}
	}
	if !found {
		t.Fatal("testdata holds no release")
	}
}

// copyOf returns a copy that lasts as long as the test. Nothing may open the original, as opening writes.
func copyOf(t *testing.T, dir string) string {
	t.Helper()
	work := t.TempDir()
	check(t, os.CopyFS(work, os.DirFS(dir)))
	return work
}

func fileURL(dir string) string { return "file://" + filepath.ToSlash(dir) }

func writeLines(t *testing.T, name string, lines []string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(name), 0o755))
	check(t, os.WriteFile(name, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

func readLines(t *testing.T, name string) []string {
	t.Helper()
	return splitLines(string(try(os.ReadFile(name)).in(t)))
}

func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
}
