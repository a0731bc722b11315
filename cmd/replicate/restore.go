package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/restore"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name:  "restore",
		Usage: "produce committed records into a cluster, at their original offsets",
		Description: "replicate restore -b new:9092 -t orders --dry-run                  show the plan\n" +
			"replicate restore -b new:9092 -t orders --groups                   with the consumers' positions\n" +
			"replicate restore -b new:9092 -t orders --until -2h --rename orders=orders-old\n" +
			"replicate restore -b old:9092 --set-aside 5f3a9c0e17b2d864 --append  put a lost tail back\n" +
			"If it is interrupted, run the same command again.",
		Flags: recoveryFlags(slices.Concat(clusterFlags(), []cli.Flag{
			&cli.IntFlag{Name: "replication-factor", Usage: "give new topics `N` replicas", DefaultText: "as saved"},
			listFlag("topic-config", "", "one `KEY=VALUE` over the saved settings; KEY= drops one"),
			switchFlag("renumber", "pack the records from offset 0, without padding"),
			switchFlag("append", "add the records, under new offsets, to a topic that may have data"),
			switchFlag("aborted-filler", "fill the wide holes of compacted topics with aborted records, which is faster than markers"),
			switchFlag("groups", "also set the saved offsets of consumer groups"),
			listFlag("group", "", "as --groups, but only for this `GROUP`; may be repeated"),
			switchFlag("groups-only", "set the groups and write no records, as after an export"),
			switchFlag("overwrite-groups", "also set a group that already has an offset in the target"),
			&cli.StringFlag{Name: "rate-limit", Usage: "send at most `SIZE` a second, such as 20MiB"},
			&cli.StringFlag{Name: "journal", Usage: "keep what a second run needs in `DIRECTORY`", DefaultText: "~/.local/state/replicate/restore", TakesFile: true},
			switchFlag("dry-run", "check and show the plan, and write nothing"), yesFlag(),
		})...),
		Action: restoreLogs,
	}
}

func parseRestore(c *cli.Context) (o restore.Options, err error) {
	o = restore.Options{
		Logger: consoleOf(c).Logger, JournalDir: c.String("journal"), Mode: restore.Original,
		RangeText: c.String("offset") + " " + c.String("until"), AllowGaps: c.Bool("allow-gaps"), AbortedFiller: c.Bool("aborted-filler"),
		Groups: c.Bool("groups") || c.Bool("groups-only") || c.IsSet("group"), GroupNames: c.StringSlice("group"),
		OverwriteGroups: c.Bool("overwrite-groups"),
	}
	for _, mode := range []restore.Mode{restore.Renumber, restore.Append, restore.GroupsOnly} {
		if c.Bool(string(mode)) {
			o.Mode = mode
		}
	}
	if o.JournalDir == "" {
		o.JournalDir = restore.DefaultJournalDir()
	}
	replicas := c.Int("replication-factor")
	switch {
	case strings.Trim(strings.Join(c.StringSlice("bootstrap-server"), ""), ", \t") == "":
		return o, errors.New("restore needs -b: it takes the target's brokers from no file or variable, so that it cannot write to the source by mistake")
	case c.IsSet("replication-factor") && (replicas < 1 || replicas > math.MaxInt16):
		return o, fmt.Errorf("--replication-factor is from 1 to %d", math.MaxInt16)
	case o.Mode == restore.GroupsOnly && (c.Bool("renumber") || c.Bool("append") || c.IsSet("topic-config") || replicas > 0):
		return o, errors.New("--groups-only writes no records, so it does not go with --renumber, --append, --topic-config or --replication-factor")
	case o.OverwriteGroups && !o.Groups:
		return o, errors.New("--overwrite-groups goes with --groups, --group or --groups-only")
	case o.AbortedFiller && o.Mode != restore.Original:
		return o, fmt.Errorf("--aborted-filler keeps original offsets, so it does not go with --%s", o.Mode)
	}
	o.ReplicationFactor = int16(replicas)
	var errs [6]error
	o.Renames, errs[0] = excerpt.ParseRenames(c.StringSlice("rename"))
	o.TopicConfig, errs[1] = restore.ParseTopicConfig(c.StringSlice("topic-config"))
	o.RateLimit, errs[2] = parseSize(c, "rate-limit")
	o.Range, errs[3] = parseRange(c)
	errs[4] = restore.CheckJournalDir(o.JournalDir, c.String("dir"))
	errs[5] = refuseEmpty(c, "journal", "rate-limit")
	o.GroupsAt = o.Range.Until()
	return o, errors.Join(errs[:]...)
}

func restoreLogs(c *cli.Context) error {
	options, err := parseRestore(c)
	if err != nil {
		return usage(err)
	}
	s, err := loadSettings(c)
	if err != nil {
		return err
	}
	options.Client = s.ClientOptions()
	return withLogs(c, excerpt.OneGeneration, func(view logread.Reader, logs []replica.Log) error {
		if err := s.Probe(c.Context); err != nil {
			return err
		}
		slow := time.AfterFunc(3*time.Second, func() { consoleOf(c).Info("reading and checking the selection before anything is written") })
		r, err := restore.Prepare(c.Context, view, logs, options)
		if slow.Stop(); err != nil {
			return s.Explain(err)
		}
		defer r.Close()
		return s.Explain(carryOut(c, r))
	})
}

func carryOut(c *cli.Context, r *restore.Restore) error {
	if err := writeRestore(c, r, "plan"); err != nil {
		return err
	}
	tell(c, r.Notes()...)
	if err := r.Obstacle(); err != nil {
		return err
	}
	if !r.HasWork() {
		tell(c, "Nothing is left to do.")
		return nil
	}
	tell(c, fmt.Sprintf("The target is cluster %s. Estimated time: %s.", r.ClusterID(), r.Estimate()))
	if c.Bool("dry-run") {
		return nil
	}
	if err := confirm(c, "Restore?"); err != nil {
		return err
	}
	began := time.Now()
	stop := progress.Report(consoleOf(c).line, consoleOf(c).Logger, r.Progress())
	err := r.Run(c.Context)
	if stop(); c.Err() != nil && err != nil {
		return errors.New("interrupted: run the same command again to finish")
	}
	if !c.Bool("json") {
		fmt.Fprintln(c.App.Writer)
	}
	if err = errors.Join(err, writeRestore(c, r, "result")); err == nil {
		tell(c, fmt.Sprintf("Restored in %s.", time.Since(began).Round(100*time.Millisecond)))
	}
	return err
}

// restoreLine is how every line of restore begins.
type restoreLine struct {
	output.Where
	Stage       string        `json:"stage"`
	Kind        string        `json:"kind"`
	SetAside    *string       `json:"set_aside"`
	TargetTopic string        `json:"target_topic"`
	State       restore.State `json:"state"`
}

type restoreRow struct {
	restoreLine
	StartOffset       int64  `json:"start_offset"`
	EndOffset         int64  `json:"end_offset"`
	TargetStartOffset int64  `json:"target_start_offset"`
	TargetEndOffset   *int64 `json:"target_end_offset"`
	Records           *int64 `json:"records"`
	Bytes             *int64 `json:"bytes"`
	Filler            *int64 `json:"filler"`
	Markers           *int64 `json:"markers"`
	AbortedFiller     *int64 `json:"aborted_filler"`
	Unfinished        *int   `json:"unfinished_transactions"`
	Undecided         *int   `json:"undecided_transactions"`
}

func (r restoreRow) Header() []string {
	return r.Heading("OFFSETS", "TARGET", "TARGET-OFFSETS", "RECORDS", "SIZE", "FILLER", "MARKERS", "STATE")
}

func (r restoreRow) Cells() []string {
	size, filler := "-", "-"
	if r.Bytes != nil {
		size, filler = units.Size(*r.Bytes), fmt.Sprint(*r.Filler+*r.AbortedFiller)
	}
	return r.Row(fmt.Sprintf("%d:%d", r.StartOffset, r.EndOffset), r.TargetTopic, fmt.Sprintf("%d:%s", r.TargetStartOffset, output.Cell(r.TargetEndOffset)),
		output.Cell(r.Records), size, filler, output.Cell(r.Markers), r.State)
}

type restoredGroupRow struct {
	restoreLine
	Group       string `json:"group"`
	SavedOffset int64  `json:"saved_offset"`
	FoundOffset *int64 `json:"found_offset"`
	Offset      *int64 `json:"offset"`
	Clamped     bool   `json:"clamped"`
}

func (r restoredGroupRow) Header() []string {
	return r.Heading("GROUP", "SAVED-OFFSET", "FOUND-OFFSET", "TARGET-OFFSET", "STATE")
}

func (r restoredGroupRow) Cells() []string {
	return r.Row(r.Group, r.SavedOffset, output.Cell(r.FoundOffset), output.Cell(r.Offset), r.State)
}

func writeRestore(c *cli.Context, r *restore.Restore, stage string) error {
	var rows []restoreRow
	var groups []restoredGroupRow
	for _, p := range r.Partitions() {
		topic, start, end := p.Target()
		line := restoreLine{output.At(p.Log.Identity), stage, "partition", output.Present(p.Log.SetAside), topic, p.State()}
		row := restoreRow{restoreLine: line, StartOffset: p.From, EndOffset: p.To, TargetStartOffset: start, TargetEndOffset: output.Known(end)}
		if p.State() != restore.Unchanged { // Otherwise it was not read.
			row.Records, row.Bytes, row.Unfinished, row.Undecided = &p.Records, &p.Bytes, &p.Unfinished, &p.Undecided
			row.Filler, row.Markers, row.AbortedFiller = &p.Filler, &p.Markers, &p.AbortedFiller
		}
		rows = append(rows, row)
		for _, g := range p.Groups {
			line.Kind, line.State = "group", g.State
			groups = append(groups, restoredGroupRow{line, g.Name, g.Saved, output.Known(g.Found), output.Known(g.Offset), g.Clamped})
		}
	}
	if err := output.Write(c.App.Writer, rows, c.Bool("json")); err != nil || len(groups) == 0 {
		return err
	}
	return output.Write(c.App.Writer, groups, c.Bool("json"))
}
