package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/mirror/control"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
)

func pruneCommand() *cli.Command {
	return &cli.Command{
		Name:  "prune",
		Usage: "remove records and free their space, also while mirroring",
		Description: "replicate prune --retain 7d --dry-run         apply a policy once\n" +
			"replicate prune -t orders --before 1000       everything before an offset\n" +
			"replicate prune --set-aside 5f3a9c0e17b2d864  a tail that was set aside\n" +
			"replicate prune -t orders --generation 1      an old generation\n" +
			"replicate prune -t orders                     the whole topic, with its tails and generations",
		Flags: storeFlags("the newest with --before, else all", slices.Concat(
			retentionFlags("apply `POLICY` once: source, an age (7d) or a size (500GiB)"), []cli.Flag{
				&cli.Int64Flag{Name: "before", Usage: "remove everything before `OFFSET`", DefaultText: "none"},
				setAsideFlag(), switchFlag("dry-run", "show what would go, and remove nothing"), yesFlag(),
			})...),
		Action: prune,
	}
}

type pruneRow struct {
	output.Where
	SetAside    *string `json:"set_aside"`
	StartOffset int64   `json:"start_offset"`
	EndOffset   int64   `json:"end_offset"`
	Bytes       int64   `json:"bytes"`
	WholeLog    bool    `json:"whole_log"`
}

func (r pruneRow) Header() []string {
	return r.Heading("SET-ASIDE", "START", "END", "SIZE", "WHOLE-LOG")
}
func (r pruneRow) Cells() []string {
	return r.Row(output.Cell(r.SetAside), r.StartOffset, r.EndOffset, units.Size(r.Bytes), r.WholeLog)
}

func prune(c *cli.Context) error {
	removals, err := planPrune(c)
	if err != nil {
		return err
	}
	var rows []pruneRow
	var size int64
	for _, r := range removals {
		rows = append(rows, pruneRow{output.At(r.Log.Identity), output.Present(r.Log.SetAside), r.Log.LogStart, r.Before, r.Bytes, r.Whole})
		size += r.Bytes
	}
	if err := output.Write(c.App.Writer, rows, c.Bool("json")); err != nil {
		return err
	}
	verb, what := "Would remove", units.Size(size)+" from "+units.Count(len(rows), "log")
	if !c.Bool("dry-run") {
		if len(rows) > 0 {
			err = confirm(c, "Remove "+what+" for good?")
		}
		// With nothing to remove this still frees the space that an interrupted prune left.
		if verb = "Removed"; err == nil {
			err = control.Prune(c.Context, c.String("dir"), logstore.Options{Logger: consoleOf(c).Logger}, removals)
		}
	}
	if err == nil && !c.Bool("json") {
		fmt.Fprintf(c.App.Writer, "%s %s.\n", verb, what)
	}
	return err
}

func planPrune(c *cli.Context) (removals []logstore.Removal, err error) {
	policy, err := parseRetention(c)
	named := c.IsSet("topic") || c.IsSet("include") || c.IsSet("set-aside")
	pick := selection.Filter.WithTails
	switch {
	case err != nil:
		return nil, err
	case c.IsSet("retain") && policy == nil:
		return nil, usage(errors.New("--retain was given an empty policy"))
	case policy != nil && (c.IsSet("before") || c.IsSet("set-aside") || c.IsSet("generation")):
		return nil, usage(errors.New("--retain applies to the newest generations, and does not go with --before, --set-aside or --generation"))
	case policy == nil && !named:
		return nil, usage(errors.New("say what to remove: --retain POLICY, --set-aside ID, or -t TOPIC, perhaps with --before or --generation"))
	case c.Int64("before") < 0:
		return nil, usage(errors.New("--before cannot be negative"))
	case c.IsSet("before"):
		pick = selection.Filter.Newest
	}
	err = withStoreLogs(c, pick, func(view *logstore.View, logs []replica.Log) error {
		if policy != nil {
			plan, err := view.PlanRetention(*policy, logs, time.Now())
			for _, spared := range plan.Spared {
				consoleOf(c).Warn("retention leaves a topic alone; --prune-compacted overrides this", "topic", spared.Topic, "why", spared.Why)
			}
			removals = plan.Removals
			return err
		}
		for _, log := range logs {
			if !c.IsSet("before") {
				removals = append(removals, logstore.PlanWhole(log))
			} else if r, err := view.PlanBefore(log, c.Int64("before")); err != nil {
				return err
			} else if r.Before > log.LogStart {
				removals = append(removals, r)
			}
		}
		return view.CheckRemovals(removals)
	})
	return removals, err
}
