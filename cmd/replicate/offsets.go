package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/archive"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/mirror/health"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
)

func offsetsCommand() *cli.Command {
	return &cli.Command{
		Name:  "offsets",
		Usage: "show where each log stands",
		Description: "replicate offsets -t orders\n" +
			"replicate offsets --watch\n" +
			"replicate offsets --archive file:///mnt/archive\n" +
			"replicate offsets --max-lag 10000 || alert",
		Flags: storeFlags("all",
			switchFlag("watch", "show it again every second, until interrupted"),
			&cli.Int64Flag{Name: "max-lag", Usage: "exit 4 if a partition is more than `N` offsets behind, has failed or is stale", DefaultText: "no check"},
			&cli.StringFlag{Name: "max-age", Value: "1m", Usage: "a partition is stale when its leader has not answered for this `DURATION`"},
			readArchiveFlag(),
		),
		Action: offsets,
	}
}

type offsetsRow struct {
	output.Where
	TopicID             *string          `json:"topic_id"`
	LogStartOffset      int64            `json:"log_start_offset"`
	LogEndOffset        int64            `json:"log_end_offset"`
	HighWatermark       int64            `json:"high_watermark"`
	LastStableOffset    int64            `json:"last_stable_offset"`
	LeaderEpoch         *int32           `json:"leader_epoch"`
	SourceLogStart      *int64           `json:"source_log_start_offset"`
	SourceHighWatermark *int64           `json:"source_high_watermark"`
	Lag                 *int64           `json:"lag"`
	Bytes               int64            `json:"bytes"`
	State               checkpoint.State `json:"state"`
	Error               *string          `json:"error"`
	ContactedAt         *time.Time       `json:"contacted_at"`
	ArchivedOffset      *int64           `json:"archived_offset"`
}

func (r offsetsRow) Header() []string {
	return r.withArchived(r.Heading("START", "END", "STABLE", "EPOCH", "LAG", "SIZE", "STATE", "CONTACTED", "ERROR"), "ARCHIVED")
}

// withArchived adds a column after the end, in a store that has an archive.
func (r offsetsRow) withArchived(cells []string, cell string) []string {
	if r.ArchivedOffset == nil {
		return cells
	}
	return slices.Insert(cells, len(r.Heading("START", "END")), cell)
}

func (r offsetsRow) Cells() []string {
	lag := output.Cell(r.Lag)
	if r.Lag == nil && r.State != checkpoint.Superseded && r.State != checkpoint.Deleted && r.State != checkpoint.HandedOver {
		lag = "unknown"
	}
	return r.withArchived(r.Row(r.LogStartOffset, r.LogEndOffset, r.LastStableOffset, output.Cell(r.LeaderEpoch), lag, units.Size(r.Bytes),
		r.State, output.Ago(r.ContactedAt), output.Cell(r.Error)), output.Cell(r.ArchivedOffset))
}

func newOffsetsRow(log replica.Log, archived bool, freshSince time.Time) offsetsRow {
	status := log.Status
	row := offsetsRow{
		Where: output.At(log.Identity), LogStartOffset: log.LogStart, LogEndOffset: log.LogEnd, HighWatermark: log.HighWatermark(),
		LastStableOffset: log.LastStableOffset(), LeaderEpoch: output.Known(log.LastEpoch), SourceLogStart: output.Known(status.SourceLogStart),
		SourceHighWatermark: output.Known(status.SourceHighWatermark), Bytes: log.Bytes, State: status.State,
		Error: output.Present(status.Error), ContactedAt: output.Present(status.ContactedAt),
	}
	if !log.TopicID.IsZero() {
		row.TopicID = new(log.TopicID.String())
	}
	if archived {
		row.ArchivedOffset = new(landmark.Unarchived(log.Checkpoint))
	}
	if lag, known := log.Lag(freshSince); known {
		row.Lag = &lag
	}
	return row
}

// withOffsets passes on the selected logs of the archive that the flags name, or else of the store.
func withOffsets(c *cli.Context, use func(logs []replica.Log, archived bool) error) error {
	if !c.IsSet("archive") {
		return withLogs(c, selection.Filter.Select, func(view logread.Reader, logs []replica.Log) error {
			url, err := view.ArchiveURL()
			if err != nil {
				return err
			}
			return use(logs, url != "")
		})
	}
	return withArchive(c, "--archive", c.String("archive"), func(a *archive.Archive, filter selection.Filter) error {
		logs, err := a.Logs(c.Context, filter)
		if err == nil {
			logs, err = filter.Select(logs)
		}
		if err != nil {
			return err
		}
		return use(logs, true)
	})
}

func offsets(c *cli.Context) error {
	maxAge, err := parseDuration(c, "max-age")
	switch {
	case err != nil:
		return err
	case c.Int64("max-lag") < 0:
		return usage(errors.New("--max-lag cannot be negative"))
	case c.IsSet("max-lag") && c.Bool("watch"):
		return usage(errors.New("--max-lag checks once, so it does not go with --watch"))
	case c.IsSet("archive") && (c.IsSet("max-lag") || c.Bool("watch")):
		return usage(errors.New("an archive does not know how the source stands now, so --archive does not go with --max-lag or --watch"))
	}
	show := func(w io.Writer) error {
		return withOffsets(c, func(logs []replica.Log, archived bool) error {
			var rows []offsetsRow
			for _, log := range logs {
				rows = append(rows, newOffsetsRow(log, archived, time.Now().Add(-maxAge)))
			}
			if err := output.Write(w, rows, c.Bool("json")); err != nil || !c.IsSet("max-lag") {
				return err
			}
			if err := health.Check(logs, c.Int64("max-lag"), maxAge, time.Now()); err != nil {
				return exitError{err, exitCheck}
			}
			return nil
		})
	}
	if !c.Bool("watch") {
		return show(c.App.Writer)
	}
	for {
		var frame bytes.Buffer
		if output.IsTerminal(c.App.Writer) && !c.Bool("json") {
			fmt.Fprintf(&frame, "\x1b[H\x1b[2J%s\n\n", time.Now().Format(time.DateTime))
		}
		if err := show(&frame); err != nil {
			return err
		}
		if _, err := frame.WriteTo(c.App.Writer); err != nil {
			return err
		}
		select {
		case <-time.After(time.Second):
		case <-c.Done():
			return nil
		}
	}
}
