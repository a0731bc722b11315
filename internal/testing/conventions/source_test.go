package conventions

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"
)

const (
	modulePrefix = "replicate.example/replicate/"
	moduleRoot   = "../../.."
)

// source is the module's Go files, without the tests.
type source struct {
	positions *token.FileSet
	packages  map[string][]*ast.File // By directory, such as "internal/serve".
}

func readSource(t *testing.T) source {
	t.Helper()
	s := source{positions: token.NewFileSet(), packages: map[string][]*ast.File{}}
	root := os.DirFS(moduleRoot)

	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		isHidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (isHidden || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}

		text, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(s.positions, name, text, parser.ParseComments|parser.SkipObjectResolution)
		s.packages[path.Dir(name)] = append(s.packages[path.Dir(name)], file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if s.packages["cmd/replicate"] == nil {
		t.Fatal("the module's source was not found")
	}
	return s
}

// imports returns what a package imports. The module's own packages are named by directory.
func (s source) imports(dir string) []string {
	var paths []string
	for _, file := range s.packages[dir] {
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // The parser has checked the quotes.
			paths = append(paths, strings.TrimPrefix(imported, modulePrefix))
		}
	}
	return paths
}

// isWithin reports whether a package is one of the given packages, or lies below one of them.
func isWithin(dir string, parents ...string) bool {
	for _, parent := range parents {
		if dir == parent || strings.HasPrefix(dir, parent+"/") {
			return true
		}
	}
	return false
}
