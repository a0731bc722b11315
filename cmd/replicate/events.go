package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

type eventRow struct {
	output.Where
	ID          string            `json:"id"`
	At          time.Time         `json:"at"`
	Kind        replica.EventKind `json:"kind"`
	StartOffset int64             `json:"start_offset"`
	EndOffset   int64             `json:"end_offset"`
	Reason      replica.Reason    `json:"reason"`
}

func (r eventRow) Header() []string { return r.Heading("ID", "AT", "KIND", "START", "END", "REASON") }
func (r eventRow) Cells() []string {
	return r.Row(r.ID, r.At.Format(time.RFC3339), r.Kind, r.StartOffset, r.EndOffset, r.Reason)
}

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name:        "events",
		Usage:       "list truncations, gaps, new generations, undecided transactions and prunes",
		Description: "replicate events\nreplicate events -t orders --json",
		Flags:       storeFlags("all"),
		Action:      events,
	}
}

func events(c *cli.Context) error {
	var filter selection.Filter
	everything := func(f selection.Filter, logs []replica.Log) ([]replica.Log, error) {
		filter = f
		return logs, nil
	}
	return withLogs(c, everything, func(view logread.Reader, logs []replica.Log) error {
		all, err := view.Events()
		if err != nil {
			return err
		}
		selected, err := filter.Events(all, logs)
		if err != nil {
			return err
		}
		var rows []eventRow
		for _, e := range selected {
			where := output.Where{Topic: e.Topic, Partition: e.Partition, Generation: e.Generation}
			rows = append(rows, eventRow{where, e.ID, e.At, e.Kind, e.StartOffset, e.EndOffset, e.Reason})
		}
		return output.Write(c.App.Writer, rows, c.Bool("json"))
	})
}
