package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/archive"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

func pullCommand() *cli.Command {
	return &cli.Command{
		Name:      "pull",
		Usage:     "rebuild a store from the archive that mirror --archive wrote",
		ArgsUsage: "URL",
		Description: "replicate pull 's3://backups/kafka?region=eu-west-1'\n" +
			"replicate pull file:///mnt/archive -t orders -o @-2d --identity key.txt",
		Flags:  slices.Concat([]cli.Flag{dirFlag()}, topicFlags(), rangeFlags(), []cli.Flag{identityFlag(), compressionFlag(), jsonFlag()}),
		Action: pull,
	}
}

type pullRow struct {
	summaryRow
	SetAside *string `json:"set_aside"`
}

func (r pullRow) Header() []string { return r.Heading("SET-ASIDE", "FROM", "TO", "PULLED", "ERROR") }
func (r pullRow) Cells() []string {
	return r.Row(output.Cell(r.SetAside), r.StartOffset, r.EndOffset, units.Size(r.Bytes), output.Cell(r.Error))
}

func pull(c *cli.Context) error {
	offsets, err := parseRange(c)
	if err != nil {
		return err
	}
	console := consoleOf(c)
	options := logstore.Options{Logger: console.Logger}
	if options.Compression, err = parseCompression(c); err != nil {
		return err
	}
	limitMemory(archive.PullMemory)
	return withArchive(c, "URL", c.Args().First(), func(a *archive.Archive, filter selection.Filter) error {
		started := time.Now()
		job, err := a.Prepare(c.Context, filter, offsets, console.Logger)
		if err != nil {
			return err
		}
		s, err := logstore.Open(c.String("dir"), options)
		if err != nil {
			return err
		}
		stop := progress.Report(console.line, console.Logger, job.Progress)
		pulled, failure := job.Run(c.Context, s)
		stop()
		if err := s.Close(); err != nil || len(pulled) == 0 {
			return cmp.Or(err, failure)
		}
		var rows []pullRow
		for _, p := range pulled {
			row := pullRow{summaryRow{output.At(p.Identity), p.From, p.To, p.Bytes, p.Err == nil, nil}, output.Present(p.SetAside)}
			if p.Err != nil {
				row.Error = new(p.Err.Error())
			}
			rows = append(rows, row)
		}
		if err := output.Write(c.App.Writer, rows, c.Bool("json")); err != nil || c.Bool("json") {
			return cmp.Or(failure, err)
		}
		fmt.Fprintf(c.App.Writer, "Pulled %s into %s in %s.\n", units.Size(job.Progress().Bytes), units.Count(len(rows), "log"), time.Since(started).Round(time.Millisecond))
		return failure
	})
}
