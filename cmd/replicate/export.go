package main

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/export"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/report"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name:  "export",
		Usage: "write a topic as a broker's own segment files",
		Description: "Create the topic in the new cluster, stop its brokers, " +
			"and on each replica move the topic's empty directories away. Then:\n" +
			"replicate export -t orders --log-dir /var/lib/kafka/data --topic-id 4mVxq0ZbTQy1fJ8cR2nKpA",
		Flags: recoveryFlags(
			&cli.StringFlag{Name: "log-dir", Usage: "write a directory for each partition into `DIRECTORY`", TakesFile: true},
			&cli.StringFlag{Name: "topic-id", Usage: "the new topic's `ID`, as kafka-topics.sh --describe shows it"},
		),
		Action: runExport,
	}
}

func parseExport(c *cli.Context) (export.Options, error) {
	logDir := c.String("log-dir")
	if logDir == "" {
		return export.Options{}, errors.New("export needs --log-dir, the directory to write into")
	}
	if !c.IsSet("topic-id") {
		return export.Options{}, errors.New("export needs --topic-id: create the topic in the new cluster, " +
			"and read its TopicId from kafka-topics.sh --describe")
	}
	if err := excerpt.CheckOutside("--log-dir", logDir, c.String("dir")); err != nil {
		return export.Options{}, err
	}

	topicID, err := export.ParseTopicID(c.String("topic-id"))
	if err != nil {
		return export.Options{}, fmt.Errorf("--topic-id: %w", err)
	}
	renames, err := parseRenames(c)
	if err != nil {
		return export.Options{}, err
	}
	selected, err := parseRange(c)
	if err != nil {
		return export.Options{}, err
	}

	return export.Options{
		LogDir:    logDir,
		TopicID:   topicID,
		Range:     selected,
		Renames:   renames,
		AllowGaps: c.Bool("allow-gaps"),
	}, nil
}

func runExport(c *cli.Context) error {
	options, err := parseExport(c)
	if err != nil {
		return usage(err)
	}

	return withLogs(c, excerpt.OneGeneration, func(reader logread.Reader, logs []replica.Log) error {
		x, err := export.Prepare(reader, logs, options)
		if err != nil {
			return err
		}

		stopProgress := progress.Report(consoleOf(c).line, consoleOf(c).Logger, x.Progress)
		err = x.Write(c.Context)
		stopProgress()
		if errors.Is(err, syscall.ENOSPC) {
			// The cause is left out, because its advice is to prune the store, which may be the last copy.
			noRoom := fmt.Errorf("%s has no room for the export, which is incomplete", options.LogDir)
			return withAdvice(noRoom, "Free some space there, or choose another --log-dir, and run the export again.")
		}
		if err != nil {
			return err
		}

		if err := output.Write(c.App.Writer, report.ExportPartitions(x), c.Bool("json")); err != nil {
			return err
		}
		tellRemarks(c, x.Remarks)
		tell(c, stepsAfterExport(x, options.Renames.Of(x.Saved.Name))...)
		return nil
	})
}

// stepsAfterExport says what the files alone do not bring back. The topic has the given name in the target.
func stepsAfterExport(x *export.Export, target string) []string {
	const beforeStart = "Before the brokers start: every replica needs these files, owned by the broker's user, " +
		"and the topic needs a retention.ms that covers their age."

	settings := x.Settings()
	if settings == nil {
		neverSaved := fmt.Sprintf("The settings of %s were never saved: give the new topic its own.", x.Saved.Name)
		return []string{beforeStart, neverSaved}
	}

	afterStart := fmt.Sprintf("%s had %s and replication factor %d. Once the brokers are up, this applies its settings:",
		x.Saved.Name, units.Count(int(x.Saved.Partitions), "partition"), x.Saved.ReplicationFactor)
	return []string{beforeStart, afterStart, alterConfigCommand(target, settings)}
}
