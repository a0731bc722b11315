package conventions

import (
	"go/ast"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"replicate.example/replicate/internal/archive/manifest"
)

func readProjectFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(moduleRoot, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	architecture := readProjectFile(t, "docs/architecture.md")
	for dir, files := range readSource(t).packages {
		if !slices.ContainsFunc(files, func(file *ast.File) bool { return file.Doc != nil }) {
			t.Errorf("%s has no doc comment", dir)
		}
		name, isInternal := strings.CutPrefix(dir, "internal/")
		if isInternal && !strings.Contains(architecture, "`"+name+"`") {
			t.Errorf("the map in docs/architecture.md lacks `%s`", name)
		}
	}
}

// commandLineWords matches any flag or command of replicate, as the listing of the released ones has them.
func commandLineWords(t *testing.T) *regexp.Regexp {
	var words []string
	for line := range strings.Lines(readProjectFile(t, "internal/compat/testdata/commands.txt")) {
		fields := strings.Fields(line)
		for _, field := range fields {
			if strings.HasPrefix(field, "-") {
				words = append(words, regexp.QuoteMeta(field))
			}
		}
		if fields[1] == "command" {
			words = append(words, "replicate "+fields[0])
		}
	}
	return regexp.MustCompile(`(^|[ (])(` + strings.Join(words, "|") + `)($|[^\w-])`)
}

// The same error may reach a user of any command, or a program that embeds the packages. Only
// cmd/replicate knows which flag or command would help.
func TestOnlyTheCommandLineNamesFlagsAndCommands(t *testing.T) {
	s, words := readSource(t), commandLineWords(t)
	for dir, files := range s.packages {
		if isWithin(dir, "cmd", "e2e", "internal/testing") {
			continue
		}
		for _, file := range files {
			for node := range ast.Preorder(file) {
				literal, ok := node.(*ast.BasicLit)
				if !ok || literal.Kind != token.STRING {
					continue
				}
				text, _ := strconv.Unquote(literal.Value) // The parser has checked the quotes.
				found := words.FindStringSubmatch(text)
				isArchiveContent := text == manifest.EncryptedText // A released format's bytes cannot change.
				if found != nil && !isArchiveContent {
					t.Errorf("%s names %s: state the facts there, and give the advice in cmd/replicate", s.positions.Position(literal.Pos()), found[2])
				}
			}
		}
	}
}

// An if header may declare what it tests. One that assigns, counts or calls hides a step where nobody looks for it.
func TestIfHeadersChangeNothing(t *testing.T) {
	s := readSource(t)
	for _, files := range s.packages {
		for _, file := range files {
			for node := range ast.Preorder(file) {
				statement, ok := node.(*ast.IfStmt)
				if !ok || statement.Init == nil {
					continue
				}
				assignment, ok := statement.Init.(*ast.AssignStmt)
				if !ok || assignment.Tok != token.DEFINE {
					t.Errorf("%s: give this step a statement of its own", s.positions.Position(statement.Pos()))
				}
			}
		}
	}
}
