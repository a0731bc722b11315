//go:build kafka

package manual

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

// A terminal types a page's commands into bash, in a directory of its own.
type terminal struct {
	t   *testing.T
	dir string // The working directory.
	bin string // First on the PATH. It has replicate and Kafka's scripts.

	// A page names servers that the test does not have, such as kafka:9092. These lists hold each such
	// name and the real one by turns, as strings.NewReplacer takes them.
	toReal, toPage []string

	// before holds what has to happen, off the page, ahead of the command that begins with the key.
	before map[string]func()

	background *job // Started by a command that ends in "&".
}

// A job is a command and the file that takes both of its output streams.
type job struct {
	*exec.Cmd
	outputPath string
}

func newTerminal(t *testing.T, kafka *kafkatest.Cluster) *terminal {
	term := &terminal{t: t, dir: t.TempDir(), bin: t.TempDir(), before: map[string]func(){}}
	must(t, os.Symlink(clitest.Binary(), filepath.Join(term.bin, "replicate")))

	for _, tool := range []string{"topics", "console-consumer", "consumer-groups"} {
		script := "#!/bin/sh\nexec '" + strings.Join(kafka.Tool(tool).Args, "' '") + "' \"$@\"\n"
		must(t, os.WriteFile(filepath.Join(term.bin, "kafka-"+tool+".sh"), []byte(script), 0o700))
	}

	term.toPage = []string{term.dir, "/home/you"}
	t.Cleanup(term.stopBackground)
	return term
}

// standIn has the page's name for a server mean a real one.
func (term *terminal) standIn(name, actual string) {
	term.toReal = append(term.toReal, name, "'"+actual+"'")
	term.toPage = append(term.toPage, actual, name)
}

// follow runs every command of a page. Each must succeed, and print what the page shows.
func (term *terminal) follow(page string) {
	steps := parseSteps(readFile(term.t, filepath.Join(moduleRoot, page)))
	if len(steps) == 0 {
		term.t.Fatalf("%s has no commands", page)
	}
	for _, s := range steps {
		term.step(fmt.Sprintf("%s:%d", page, s.line), s)
	}
	for prefix := range term.before {
		term.t.Errorf("%s has no command that begins with %q", page, prefix)
	}
}

func (term *terminal) step(place string, s step) {
	for prefix, prepare := range term.before {
		if strings.HasPrefix(s.command, prefix) {
			delete(term.before, prefix)
			prepare()
		}
	}

	command, inBackground := strings.CutSuffix(s.command, "&")
	switch {
	case command == "go test ./...":
		// Running the tests from within a test would double their time.
		if !strings.Contains(readFile(term.t, filepath.Join(moduleRoot, ".ci/run")), "\n"+command+"\n") {
			term.t.Errorf("%s: CI does not run %s", place, command)
		}
	case command == "kill %1":
		term.stopBackground()
	case inBackground:
		term.background = term.start("exec " + command)
		clitest.Await(term.t, place+" has printed what it shows", func() bool {
			return outputMatches(s.output, term.printed(term.background))
		})
	default:
		printed := term.run(command)
		if s.showsOutput && !outputMatches(s.output, printed) {
			term.t.Errorf("%s: the page shows other output than this:\n$ %s\n%s", place, command, printed)
		}
	}
}

// run waits for a command, which must succeed, and returns its output in the page's names.
func (term *terminal) run(command string) string {
	j := term.start(command)
	err := j.Wait()
	if err != nil {
		term.t.Fatalf("%s: %v\n%s", command, err, term.printed(j))
	}
	return term.printed(j)
}

func (term *terminal) start(command string) *job {
	output, err := os.CreateTemp(term.bin, "output")
	must(term.t, err)
	defer output.Close()

	cmd := exec.Command("bash", "-o", "pipefail", "-c", strings.NewReplacer(term.toReal...).Replace(command))
	cmd.Stdout, cmd.Stderr = output, output
	cmd.Dir = term.dir
	if strings.Contains(command, "go install ") {
		cmd.Dir = moduleRoot
	}
	cmd.Env = append(os.Environ(),
		"PATH="+term.bin+":"+os.Getenv("PATH"),
		"GOBIN="+term.bin,
		"XDG_STATE_HOME="+filepath.Join(term.dir, ".local/state"),
		"TZ=UTC",
	)
	must(term.t, cmd.Start())
	return &job{Cmd: cmd, outputPath: output.Name()}
}

func (term *terminal) printed(j *job) string {
	return strings.NewReplacer(term.toPage...).Replace(readFile(term.t, j.outputPath))
}

func (term *terminal) stopBackground() {
	j := term.background
	if j == nil {
		return
	}
	term.background = nil

	err := errors.Join(j.Process.Signal(syscall.SIGTERM), j.Wait())
	if err != nil {
		term.t.Errorf("the command in the background failed: %v", err)
	}
	if term.t.Failed() {
		term.t.Logf("the command in the background printed:\n%s", term.printed(j))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
