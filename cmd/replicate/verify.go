package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/archive"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
	"replicate.example/replicate/internal/verify"
	"replicate.example/replicate/internal/verify/repair"
	"replicate.example/replicate/internal/verify/source"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:  "verify",
		Usage: "read everything and check it, against the source too if asked",
		Description: "replicate verify\n" +
			"replicate verify --source -b localhost:9092\n" +
			"replicate verify --repair -b localhost:9092\n" +
			"replicate verify --archive file:///mnt/archive",
		Flags: storeFlags("all", append(clusterFlags(),
			switchFlag("source", "also compare each log with its leader"),
			switchFlag("repair", "first fetch damaged ranges of the whole store again; what the source lacks becomes a gap"),
			switchFlag("source-gone", "with --repair: there is no source any more, so every damaged range becomes a gap"),
			readArchiveFlag(), identityFlag(),
		)...),
		Action: verifyStore,
	}
}

// verifyRow is a finding. One about the index has no log, and one about an archive's last manifest has only a partition.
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

func newVerifyRow(f verify.Finding) verifyRow {
	row := verifyRow{Result: string(f.Result), Problem: output.Present(f.Problem)}
	if log := f.Log; log != nil {
		row.Topic, row.Partition, row.Generation, row.SetAside = &log.Topic, &log.Partition, output.Present(log.Generation), output.Present(log.SetAside)
	}
	if row.Generation != nil {
		row.StartOffset, row.EndOffset = &f.StartOffset, &f.EndOffset
	}
	return row
}

type verification struct {
	*cli.Context
	cluster *source.Cluster
	repairs []verify.Finding
}

func verifyStore(c *cli.Context) error {
	usesCluster := c.IsSet("bootstrap-server") || c.IsSet("command-config") || c.IsSet("command-property")
	switch {
	case c.IsSet("archive") && (usesCluster || c.Bool("source") || c.Bool("repair") || c.Bool("source-gone")):
		return usage(errors.New("--archive checks the archive alone: pull it to compare it with a cluster"))
	case c.IsSet("archive"):
		return verifyArchive(c)
	case c.IsSet("identity"):
		return usage(errors.New("--identity goes with --archive"))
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
	s, err := logstore.Open(v.String("dir"), logstore.Options{MustExist: true, Repair: true, Logger: consoleOf(v.Context).Logger})
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := s.Close(); err == nil {
			err = closeErr
		}
	}()
	if usesCluster {
		if err := v.connect(s.ClusterID()); err != nil {
			return err
		}
	}
	v.repairs, err = repair.Store(v.Context.Context, s, v.cluster, v.Bool("source-gone"))
	return err
}

func (v *verification) check(view logread.Reader, logs []replica.Log) error {
	var compared verify.Source
	if v.Bool("source") {
		clusterID, err := view.ClusterID()
		if err == nil {
			err = v.connect(clusterID)
		}
		if err != nil {
			return err
		}
		compared = v.cluster
	}
	findings, err := verify.Check(v.Context.Context, view, logs, compared)
	if err != nil {
		return err
	}
	advice := "Stop any mirror and run replicate verify --repair."
	return reportFindings(v.Context, slices.Concat(v.repairs, findings), logs, advice)
}

func verifyArchive(c *cli.Context) error {
	return withArchive(c, "--archive", c.String("archive"), func(a *archive.Archive, filter selection.Filter) error {
		found, err := a.Verify(c.Context, filter)
		if err != nil {
			return err
		}
		archive.WarnOfUnlisted(consoleOf(c).Logger, found.Unlisted)
		if found.Unopened > 0 {
			consoleOf(c).Info("encrypted segments were held against their checksums; --identity also opens them", "segments", found.Unopened)
		}
		return reportFindings(c, found.Findings, found.Logs, `See "Damage" in docs/archive.md.`)
	})
}

func reportFindings(c *cli.Context, findings []verify.Finding, logs []replica.Log, onDamage string) error {
	var rows []verifyRow
	for _, f := range findings {
		rows = append(rows, newVerifyRow(f))
	}
	if err := output.Write(c.App.Writer, rows, c.Bool("json")); err != nil {
		return err
	}
	if problems := verify.Problems(findings); problems != nil {
		advice := "The store itself is sound; docs/events.md says what a difference from the source means."
		if problems.Damaged {
			advice = onDamage
		}
		return exitError{withAdvice(problems, advice), exitCheck}
	}
	if !c.Bool("json") {
		var size int64
		for _, log := range logs {
			size += log.Bytes
		}
		fmt.Fprintf(c.App.Writer, "Verified %s in %s.\n", units.Size(size), units.Count(len(logs), "log"))
	}
	return nil
}
