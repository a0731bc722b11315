package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
)

type snapshotResult struct {
	Destination string `json:"destination"`
	Bytes       int64  `json:"bytes"`
}

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name:        "snapshot",
		Usage:       "copy the store as it is now, also while mirroring",
		ArgsUsage:   "DEST",
		Description: "replicate snapshot /mnt/backup/monday\nreplicate verify -d /mnt/backup/monday",
		Flags:       []cli.Flag{dirFlag(), jsonFlag()},
		Action: func(c *cli.Context) (err error) {
			result := snapshotResult{Destination: c.Args().First()}
			if result.Bytes, err = logstore.Snapshot(c.Context, c.String("dir"), result.Destination); err != nil {
				return err
			}
			if c.Bool("json") {
				return output.NewLines[snapshotResult](c.App.Writer, output.IsTerminal(c.App.Writer)).Write(result)
			}
			_, err = fmt.Fprintf(c.App.Writer, "Copied %s to %s.\n", units.Size(result.Bytes), output.Escape(result.Destination))
			return err
		},
	}
}
