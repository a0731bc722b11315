package main

import (
	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

type epochRow struct {
	output.Where
	Epoch       int32 `json:"epoch"`
	StartOffset int64 `json:"start_offset"`
}

func (r epochRow) Header() []string { return r.Heading("EPOCH", "START") }
func (r epochRow) Cells() []string  { return r.Row(r.Epoch, r.StartOffset) }

func epochsCommand() *cli.Command {
	return &cli.Command{
		Name:        "epochs",
		Usage:       "show each log's leader epochs",
		Description: "replicate epochs -t orders -p 0",
		Flags:       storeFlags("all", setAsideFlag()),
		Action: func(c *cli.Context) error {
			return withLogs(c, selection.Filter.Select, func(_ logread.Reader, logs []replica.Log) error {
				var rows []epochRow
				for _, log := range logs {
					for _, e := range log.Epochs.Entries() {
						rows = append(rows, epochRow{output.At(log.Identity), e.Epoch, e.StartOffset})
					}
				}
				return output.Write(c.App.Writer, rows, c.Bool("json"))
			})
		},
	}
}
