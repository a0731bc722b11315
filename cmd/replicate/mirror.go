package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/archive/uploader"
	"replicate.example/replicate/internal/kafka/meta"
	"replicate.example/replicate/internal/mirror"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/report"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

func mirrorCommand() *cli.Command {
	return &cli.Command{
		Name:  "mirror",
		Usage: "follow topics into the store",
		Description: "replicate mirror -b localhost:9092 -t orders -t payments\n" +
			"replicate mirror -F client.properties --include '.*' --once --retain 30d\n" +
			"replicate mirror -b localhost:9092 -t orders --retain 2d --archive 's3://backups/kafka?region=eu-west-1'",
		Flags:  mirrorFlags(),
		Action: runMirror,
	}
}

func runMirror(c *cli.Context) error {
	config, err := parseMirrorConfig(c)
	if err != nil {
		return err
	}

	console := consoleOf(c)
	config.Logger = console.Logger
	config.Hooks = mirror.Hooks{
		LimitMemory: limitMemory,
		ShowProgress: func(sample func() progress.Sample) (stop func()) {
			return progress.Report(console.line, console.Logger, sample)
		},
		ShowSummary: func(summary mirror.Summary) error { return printMirrorSummary(c, summary) },
		Advise:      adviceFor,
	}

	outcome, err := mirror.Run(c.Context, config)
	switch {
	case errors.Is(err, uploader.ErrNoURL):
		// This is a mistake on the command line, though only the open store could tell that it has no archive.
		return usage(err)
	case err != nil:
		return err
	case len(outcome.Losses) > 0:
		return withExitCode(&newLossesError{losses: outcome.Losses}, exitLosses)
	}
	return nil
}

// printMirrorSummary prints what mirror --once has copied.
func printMirrorSummary(c *cli.Context, summary mirror.Summary) error {
	var rows []report.MirrorRow
	var logs []replica.Log
	for _, partition := range summary.Partitions {
		logs = append(logs, partition.Log)
		rows = append(rows, report.MirrorRow{
			Where:       output.At(partition.Log.Identity),
			StartOffset: partition.From,
			EndOffset:   partition.Log.LogEnd,
			Bytes:       partition.Bytes,
			Complete:    partition.Complete,
			Error:       output.Present(partition.Error),
		})
	}
	if err := output.Write(c.App.Writer, rows, c.Bool("json")); err != nil {
		return err
	}

	if !c.Bool("json") {
		fmt.Fprintf(c.App.Writer, "Copied %s (%s) from %s in %s.\n",
			units.Count(summary.Total.Done, "offset"), units.Size(summary.Total.Bytes),
			units.Count(len(rows), "partition"), summary.Elapsed.Round(time.Millisecond))
		writeRepairAdvice(c.App.Writer, logs)
	}
	return nil
}

// newLossesError is the result of a mirror --once that copied all it could, and has losses to report.
type newLossesError struct {
	losses []replica.Event // Never empty.
}

func (e *newLossesError) Error() string {
	first := e.losses[0]
	partition := meta.TopicPartition{Topic: first.Topic, Partition: first.Partition}
	return fmt.Sprintf("the copy is complete, with %s, the first of kind %s in %s (%s)",
		units.Count(len(e.losses), "new loss event"), first.Kind, partition, first.Reason)
}
