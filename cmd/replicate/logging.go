package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/ui/progress"
)

func logFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "log at `LEVEL` and above: debug, info, warn or error", EnvVars: environment("log-level")},
		&cli.StringFlag{Name: "log-format", Value: "text", Usage: "log as `FORMAT`: text or json", EnvVars: environment("log-format")},
	}
}

// console is standard error: the log, and beneath it any line of progress.
type console struct {
	*slog.Logger
	line *progress.Line
}

type consoleKey struct{}

func consoleOf(c *cli.Context) console { return c.Context.Value(consoleKey{}).(console) }

// prepare runs before every command.
func prepare(c *cli.Context, command *cli.Command) error {
	var level slog.Level
	if level.UnmarshalText([]byte(c.String("log-level"))) != nil {
		return usage(fmt.Errorf("--log-level %q is not debug, info, warn or error", c.String("log-level")))
	}
	line, options := progress.NewLine(c.App.ErrWriter), &slog.HandlerOptions{Level: level}
	var handler slog.Handler
	switch strings.ToLower(c.String("log-format")) {
	case "text":
		handler = slog.NewTextHandler(line, options)
	case "json":
		handler = slog.NewJSONHandler(line, options)
	default:
		return usage(fmt.Errorf("--log-format %q is not text or json", c.String("log-format")))
	}
	c.Context = context.WithValue(c.Context, consoleKey{}, console{slog.New(handler), line})
	return checkArguments(c, command)
}
