package main

import (
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/mirror/groupoffsets"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

type groupRow struct {
	Group string `json:"group"`
	output.Where
	Offset   int64     `json:"offset"`
	At       time.Time `json:"at"`
	Metadata string    `json:"metadata"`
}

func (r groupRow) Header() []string { return r.Heading("GROUP", "OFFSET", "AT") }
func (r groupRow) Cells() []string  { return r.Row(r.Group, r.Offset, r.At.Format(time.RFC3339)) }

func groupsCommand() *cli.Command {
	return &cli.Command{
		Name:        "groups",
		Usage:       "list the saved offsets of consumer groups",
		Description: "replicate groups\nreplicate groups -t orders -g billing --at -2h",
		Flags: storeFlags("all",
			listFlag("group", "g", "only this `GROUP`; repeat it for more"),
			&cli.StringFlag{Name: "at", Usage: "as they were at time `T`: epoch ms, a date, RFC 3339 or -48h", DefaultText: "the latest"},
		),
		Action: listGroups,
	}
}

// parseInstant returns the zero time for a flag that is not set.
func parseInstant(c *cli.Context, flag string) (time.Time, error) {
	if !c.IsSet(flag) {
		return time.Time{}, nil
	}
	t, err := selection.ParseTime(c.String(flag), time.Now())
	if err != nil {
		return t, usage(fmt.Errorf("--%s %w", flag, err))
	}
	return t, nil
}

func listGroups(c *cli.Context) error {
	at, err := parseInstant(c, "at")
	if err != nil {
		return err
	}
	return withLogs(c, selection.Filter.Select, func(view logread.Reader, logs []replica.Log) error {
		positions, err := groupoffsets.List(view, logs, c.StringSlice("group"), at)
		if err != nil {
			return err
		}
		var rows []groupRow
		for _, p := range positions {
			rows = append(rows, groupRow{p.Group, output.At(p.Log), p.Offset, p.At, p.Metadata})
		}
		return output.Write(c.App.Writer, rows, c.Bool("json"))
	})
}

func groupsCompanion() companion {
	return companion{parse: func(r *mirrorRun) (startCompanion, error) {
		return func(s *logstore.Store, manager *follower.Manager) (running, error) {
			saver, err := groupoffsets.Start(s, manager, r.config.Client, r.Logger)
			if err != nil {
				return running{}, err
			}
			return running{stop: saver.Stop, finish: func() error {
				if r.Bool("once") {
					saver.Finish(r.Context.Context)
				}
				return nil
			}}, nil
		}, nil
	}}
}
