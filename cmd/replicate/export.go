package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/export"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name:  "export",
		Usage: "write a topic as a broker's own segment files",
		Description: "Create the topic in the new cluster, stop its brokers, and on each replica move the topic's empty directories away. Then:\n" +
			"replicate export -t orders --log-dir /var/lib/kafka/data --topic-id 4mVxq0ZbTQy1fJ8cR2nKpA",
		Flags: recoveryFlags(
			&cli.StringFlag{Name: "log-dir", Usage: "write a directory for each partition into `DIRECTORY`", TakesFile: true},
			&cli.StringFlag{Name: "topic-id", Usage: "the new topic's `ID`, as kafka-topics.sh --describe shows it"},
		),
		Action: exportLogs,
	}
}

// recoveryFlags are those of restore and export.
func recoveryFlags(others ...cli.Flag) []cli.Flag {
	return storeFlags("the only one", slices.Concat(rangeFlags(), []cli.Flag{
		setAsideFlag(),
		switchFlag("allow-gaps", "go on although records of the selection could not be mirrored"),
		listFlag("rename", "", "give a topic another name: `OLD=NEW`"),
	}, others)...)
}

type exportRow struct {
	output.Where
	SetAside     *string `json:"set_aside"`
	Directory    string  `json:"directory"`
	StartOffset  int64   `json:"start_offset"`
	EndOffset    int64   `json:"end_offset"`
	LogEndOffset int64   `json:"log_end_offset"`
	Bytes        int64   `json:"bytes"`
	Segments     int     `json:"segments"`
	Unfinished   int     `json:"unfinished_transactions"`
	Undecided    int     `json:"undecided_transactions"`

	SourcePartitions        *int32            `json:"source_partitions"`
	SourceReplicationFactor *int16            `json:"source_replication_factor"`
	Settings                map[string]string `json:"settings"`
}

func (r exportRow) Header() []string {
	return r.Heading("START", "END", "LOG-END", "SIZE", "SEGMENTS", "DIRECTORY")
}

func (r exportRow) Cells() []string {
	return r.Row(r.StartOffset, r.EndOffset, r.LogEndOffset, units.Size(r.Bytes), r.Segments, r.Directory)
}

func exportLogs(c *cli.Context) (err error) {
	options := export.Options{LogDir: c.String("log-dir"), AllowGaps: c.Bool("allow-gaps")}
	if options.LogDir == "" {
		return usage(errors.New("export needs --log-dir, the directory to write into"))
	}
	if !c.IsSet("topic-id") {
		return usage(errors.New("export needs --topic-id: create the topic in the new cluster, and read its TopicId from kafka-topics.sh --describe"))
	}
	if err := excerpt.CheckOutside("--log-dir", options.LogDir, c.String("dir")); err != nil {
		return usage(err)
	}
	if options.TopicID, err = export.ParseTopicID(c.String("topic-id")); err != nil {
		return usage(err)
	}
	if options.Renames, err = excerpt.ParseRenames(c.StringSlice("rename")); err != nil {
		return usage(err)
	}
	if options.Range, err = parseRange(c); err != nil {
		return err
	}
	return withLogs(c, excerpt.OneGeneration, func(view logread.Reader, logs []replica.Log) error {
		x, err := export.Prepare(view, logs, options)
		if err != nil {
			return err
		}
		stop := progress.Report(consoleOf(c).line, consoleOf(c).Logger, x.Progress)
		err = x.Write(c.Context)
		if stop(); errors.Is(err, syscall.ENOSPC) {
			// Unwrapped, or the advice would be to prune what may be the last copy.
			return fmt.Errorf("%s has no room for the export: free some, or choose another --log-dir", options.LogDir)
		} else if err != nil {
			return err
		}
		var rows []exportRow
		for _, p := range x.Partitions {
			rows = append(rows, exportRow{output.At(p.Log.Identity), output.Present(p.Log.SetAside), p.Dir, p.From, p.To, p.LogEnd,
				p.Bytes, p.Segments, p.Unfinished, p.Undecided, output.Present(x.Saved.Partitions), output.Present(x.Saved.ReplicationFactor), x.Settings()})
		}
		if err := output.Write(c.App.Writer, rows, c.Bool("json")); err != nil {
			return err
		}
		tell(c, x.Notes...)
		tell(c, x.NextSteps()...)
		return nil
	})
}

// tell prints remarks beneath a table. Beside JSON they go to the log.
func tell(c *cli.Context, notes ...string) {
	for _, note := range notes {
		if c.Bool("json") {
			consoleOf(c).Info(note)
		} else {
			fmt.Fprintln(c.App.Writer, output.Escape(note))
		}
	}
}
