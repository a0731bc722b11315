package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/ui/output"
)

// The exit codes. Scripts depend on them, and docs/commands.md lists them.
const (
	exitOK     = 0
	exitFailed = 1 // The command failed or is incomplete. The same command may work later.
	exitUsage  = 2 // The command line is wrong, so trying it again is of no use.
	exitLosses = 3 // The copy is complete, but has loss events that no earlier run has reported.
	exitCheck  = 4 // A check ran to its end, and found a problem.
)

// exitCode is the one place where an error becomes an exit code. A command returns a plain error for a failure, and
// marks any other outcome with one of the functions below.
func exitCode(err error) int {
	if err == nil {
		return exitOK
	}
	if marked, ok := errors.AsType[exitError](err); ok {
		return marked.code
	}
	if _, fromParser := errors.AsType[cli.ExitCoder](err); fromParser {
		return exitUsage
	}
	return exitFailed
}

// exitError is an error that is marked with its exit code.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

// withExitCode marks an error, if there is one.
func withExitCode(err error, code int) error {
	if err == nil {
		return nil
	}
	return exitError{error: err, code: code}
}

// usage marks an error, if there is one, as a mistake on the command line.
func usage(err error) error {
	return withExitCode(err, exitUsage)
}

// usageIfMistyped is usage, except for a file or a host name that is out of reach. Those may be there a moment later,
// so whatever has started the command should try again.
func usageIfMistyped(err error) error {
	fileOutOfReach := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
	_, hostOutOfReach := errors.AsType[*net.DNSError](err)
	if fileOutOfReach || hostOutOfReach {
		return err
	}
	return usage(err)
}

// printFailure prints the error that has ended a command, and the next step.
func printFailure(ctx context.Context, stderr io.Writer, err error) {
	interrupted := ctx.Err() != nil && errors.Is(err, context.Canceled)
	if interrupted {
		printMessage(stderr, "interrupted before it had finished", "")
		return
	}
	printMessage(stderr, err.Error(), adviceFor(err))
}

// printMessage prints a message for the user, and on the next line any advice. Both may quote a broker, so control
// characters other than line ends are spelt out.
func printMessage(stderr io.Writer, message, advice string) {
	if advice != "" {
		message += "\n" + advice
	}
	fmt.Fprintf(stderr, "replicate: %s\n", output.AppendEscaped(nil, []byte(message), "\n"))
}
