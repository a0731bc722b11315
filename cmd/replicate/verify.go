package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/output"
	"replicate.example/replicate/internal/selection"
	"replicate.example/replicate/internal/source"
	"replicate.example/replicate/internal/units"
	"replicate.example/replicate/store"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:  "verify",
		Usage: "read everything and check it, against the source too if asked",
		Description: "replicate verify\n" +
			"replicate verify --source -b localhost:9092\n" +
			"replicate verify --repair -b localhost:9092",
		Flags: storeFlags("all", append(clusterFlags(),
			switchFlag("source", "also compare each log with its leader"),
			switchFlag("repair", "first fetch damaged ranges of the whole store again; what the source lacks becomes a gap"),
			switchFlag("source-gone", "with --repair: there is no source any more, so every damaged range becomes a gap"),
		)...),
		Action: verify,
	}
}

// verifyRow is a finding. Only one about the index as a whole has no log.
type verifyRow struct {
	Topic       *string `json:"topic"`
	Partition   *int32  `json:"partition"`
	Generation  *int32  `json:"generation"`
	SetAside    *string `json:"set_aside"`
	Result      string  `json:"result"`
	StartOffset *int64  `json:"start_offset"`
	EndOffset   *int64  `json:"end_offset"`
	Problem     *string `json:"problem"`
}

func (verifyRow) Header() []string {
	return output.Where{}.Heading("SET-ASIDE", "RESULT", "START", "END", "PROBLEM")
}

func (r verifyRow) Cells() []string {
	return []string{output.Cell(r.Topic), output.Cell(r.Partition), output.Cell(r.Generation), output.Cell(r.SetAside), r.Result,
		output.Cell(r.StartOffset), output.Cell(r.EndOffset), output.Cell(r.Problem)}
}

type verification struct {
	*cli.Context
	cluster *source.Cluster
	rows    []verifyRow
	faults  []string
}

func (v *verification) add(log checkpoint.Identity, result string, start, end int64, problem string) {
	v.rows = append(v.rows, verifyRow{&log.Topic, &log.Partition, &log.Generation, output.Present(log.SetAside), result, &start, &end, output.Present(problem)})
	if problem != "" {
		v.faults = append(v.faults, fmt.Sprintf("%s, offsets %d to %d: %s", log, start, end-1, problem))
	}
}

func verify(c *cli.Context) error {
	usesCluster := c.IsSet("bootstrap-server") || c.IsSet("command-config") || c.IsSet("command-property")
	switch {
	case c.Bool("source-gone") && (!c.Bool("repair") || c.Bool("source") || usesCluster):
		return usage(errors.New("--source-gone goes with --repair, and with no cluster"))
	case usesCluster && !c.Bool("source") && !c.Bool("repair"):
		return usage(errors.New("add --source to compare with that cluster"))
	}
	v := &verification{Context: c}
	defer func() {
		if v.cluster != nil {
			v.cluster.Close()
		}
	}()
	if c.Bool("repair") {
		if err := v.repair(usesCluster); err != nil {
			return err
		}
	}
	return withLogs(c, selection.Filter.WithTails, v.check)
}

func (v *verification) connect(clusterID string) error {
	if v.cluster != nil {
		return nil
	}
	s, err := loadSettings(v.Context)
	if err != nil {
		return err
	}
	if err := s.Probe(v.Context.Context); err != nil {
		return err
	}
	v.cluster, err = source.Connect(v.Context.Context, s.ClientOptions(), clusterID)
	return s.Explain(err)
}

func (v *verification) repair(usesCluster bool) (err error) {
	s, err := store.Open(v.String("dir"), store.Options{MustExist: true, Repair: true, Logger: consoleOf(v.Context).Logger})
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := s.Close(); err == nil {
			err = closeErr
		}
	}()
	var refetch store.Refetch = func(context.Context, store.Log, int64, int64) ([]byte, bool, error) {
		if v.Bool("source-gone") {
			return nil, false, nil
		}
		return nil, false, errors.New("name the source with -b or -F, or give these records up with --source-gone")
	}
	if usesCluster {
		if err := v.connect(s.ClusterID()); err != nil {
			return err
		}
		refetch = v.cluster.Refetch(s)
	}
	repaired, err := s.Repair(v.Context.Context, refetch)
	for _, r := range repaired {
		v.add(r.Log, map[bool]string{true: "repaired", false: "gap"}[r.Restored], r.StartOffset, r.EndOffset, "")
	}
	return err
}

func (v *verification) check(view *store.View, logs []store.Log) error {
	if v.Bool("source") {
		clusterID, err := view.ClusterID()
		if err == nil {
			err = v.connect(clusterID)
		}
		if err != nil {
			return err
		}
	}
	if err := view.VerifyIndex(); err != nil {
		v.rows = append(v.rows, verifyRow{Result: "damaged", Problem: new(err.Error())})
		v.faults = append(v.faults, err.Error())
	}
	var size int64
	for _, log := range logs {
		size += log.Bytes
		if err := v.checkLog(view, log); err != nil {
			return err
		}
	}
	if err := output.Write(v.App.Writer, v.rows, v.Bool("json")); err != nil {
		return err
	}
	if len(v.faults) > 0 {
		next := "Stop any mirror and run replicate verify --repair."
		if !slices.ContainsFunc(v.rows, func(r verifyRow) bool { return r.Result == "damaged" }) {
			next = "The store itself is sound; docs/events.md says what a difference from the source means."
		}
		return exitError{fmt.Errorf("%s, the first: %s\n%s", units.Count(len(v.faults), "problem"), v.faults[0], next), exitCheck}
	}
	if !v.Bool("json") {
		fmt.Fprintf(v.App.Writer, "Verified %s in %s.\n", units.Size(size), units.Count(len(logs), "log"))
	}
	return nil
}

func (v *verification) checkLog(view *store.View, log store.Log) error {
	before := len(v.faults)
	damage, err := view.Verify(v.Context.Context, log)
	if err != nil {
		return err
	}
	for _, d := range damage {
		v.add(log.Identity, "damaged", d.StartOffset, d.EndOffset, d.Cause.Error())
	}
	if v.Bool("source") {
		differences, err := v.cluster.Compare(v.Context.Context, view, log)
		if err != nil {
			return err
		}
		for _, d := range differences {
			v.add(log.Identity, "differs", d.StartOffset, d.EndOffset, d.Problem)
		}
	}
	if len(v.faults) == before {
		v.add(log.Identity, "ok", log.LogStart, log.LogEnd, "")
	}
	return nil
}
