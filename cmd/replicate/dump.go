package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/dump"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
)

func dumpCommand() *cli.Command {
	return &cli.Command{
		Name:  "dump",
		Usage: "print records, batch headers or raw batches",
		Description: "replicate dump -t orders -p 0 -o @-1h\n" +
			`replicate dump -t orders -o -10 -f '%p %o %k %v\n'` + "\n" +
			"replicate dump -t orders -p 0 --raw > 00000000000000000000.log",
		Flags: storeFlags("the newest", slices.Concat(rangeFlags(), []cli.Flag{
			setAsideFlag(),
			&cli.Int64Flag{Name: "num", Aliases: []string{"n"}, Usage: "stop after `N` records, or N batches with --batches or --raw", DefaultText: "all"},
			&cli.StringFlag{Name: "isolation-level", Value: "read_committed", Usage: "`LEVEL` is read_committed or read_uncommitted"},
			&cli.StringFlag{Name: "format", Aliases: []string{"f"}, Usage: "print each record by a `LAYOUT`, as rpk does: %t %p %o %d %k %v %h{...}"},
			switchFlag("batches", "print each batch's header"),
			switchFlag("raw", "write the batches as they are in a broker's .log file"),
		})...),
		Action: dumpLogs,
	}
}

func dumpLogs(c *cli.Context) (err error) {
	options := dump.Options{Limit: c.Int64("num"), Format: c.String("format"), JSON: c.Bool("json"), Batches: c.Bool("batches"), Raw: c.Bool("raw")}
	if options.Range, err = parseRange(c); err != nil {
		return err
	}
	switch level := c.String("isolation-level"); strings.ToLower(level) {
	case "read_committed":
	case "read_uncommitted":
		options.Isolation = replica.ReadUncommitted
	default:
		return usage(fmt.Errorf("--isolation-level %q is not read_committed or read_uncommitted", level))
	}
	if options.Limit < 0 {
		return usage(errors.New("-n cannot be negative; -o -N gives the last records"))
	}
	dumper, err := dump.New(c.App.Writer, c.App.ErrWriter, options)
	if err != nil {
		return usage(err)
	}
	collectRarely()
	return withLogs(c, selection.Filter.Newest, func(view logread.Reader, logs []replica.Log) error {
		return dumper.Write(c.Context, view, logs)
	})
}
