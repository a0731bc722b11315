// Command replicate keeps a follower replica of Kafka partitions on local disk.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/ui/nearest"
	"replicate.example/replicate/internal/ui/output"
)

// version is set by the release build.
var version string

func main() {
	log.SetOutput(io.Discard) // The AWS SDK prints errors there that it also returns.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once, which the store survives. One right on the heels of the first
	// is the same request: timeout(1) signals both its child and its group.
	context.AfterFunc(ctx, func() { time.AfterFunc(100*time.Millisecond, stop) })
	os.Exit(run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}

func commands() []*cli.Command {
	return []*cli.Command{
		demoCommand(), mirrorCommand(), offsetsCommand(), epochsCommand(), eventsCommand(), groupsCommand(), dumpCommand(),
		verifyCommand(), pruneCommand(), snapshotCommand(), serveCommand(), restoreCommand(), exportCommand(), pullCommand(),
		completionCommand(),
	}
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := &cli.App{
		Name:  "replicate",
		Usage: "keep a follower replica of Kafka partitions on local disk",
		Description: "Try it with no cluster:  replicate demo\n" +
			"Mirror a topic:          replicate mirror -b localhost:9092 -t orders",
		Version:  buildVersion(),
		Commands: commands(),
		Reader:   stdin, Writer: stdout, ErrWriter: stderr,

		DisableSliceFlagSeparator: true,
		ExitErrHandler:            func(*cli.Context, error) {},
		OnUsageError:              badFlag,
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return unknownCommand(c.App, c.Args().First())
			}
			_ = cli.ShowAppHelp(c)
			return usage(errors.New("no command was given"))
		},
	}
	for _, command := range app.Commands {
		command.OnUsageError, command.HideHelpCommand = badFlag, true
		command.Flags = append(command.Flags, logFlags()...)
		command.CustomHelpTemplate = helpTemplate(command.Flags)
		command.Before = func(c *cli.Context) error {
			if err := openConsole(c); err != nil {
				return err
			}
			return checkArguments(c, command)
		}
	}
	args, err := flagsFirst(app, args)
	if err == nil {
		err = app.RunContext(ctx, args)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "replicate: %s\n", output.AppendEscaped(nil, []byte(advise(ctx, err)), "\n"))
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	if _, fromParser := errors.AsType[cli.ExitCoder](err); fromParser {
		return exitUsage
	}
	return exitFailed
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

const (
	exitFailed = 1
	exitUsage  = 2
	exitLosses = 3
	exitCheck  = 4
)

type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

// usage marks an error, if there is one, as a mistake on the command line.
func usage(err error) error {
	if err == nil {
		return nil
	}
	return exitError{err, exitUsage}
}

// usageIfMistyped is usage, but for a file or a host name that is out of reach, and may be there a moment later.
func usageIfMistyped(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.As(err, new(*net.DNSError)) {
		return err
	}
	return usage(err)
}

func badFlag(c *cli.Context, err error, _ bool) error {
	return usage(fmt.Errorf("%w; see %s --help", err, c.Command.HelpName))
}

func unknownCommand(app *cli.App, name string) error {
	var names []string
	for _, command := range app.Commands {
		names = append(names, command.Name)
	}
	hint := nearest.Hint(name, names)
	if hint == "" {
		hint = "; see replicate --help"
	}
	return usage(fmt.Errorf("unknown command %q%s", name, hint))
}

// advise returns an error's text, and on a line of its own the next step.
func advise(ctx context.Context, err error) string {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return "interrupted before it had finished"
	}
	if advice := adviceFor(err); advice != "" {
		return err.Error() + "\n" + advice
	}
	return err.Error()
}
