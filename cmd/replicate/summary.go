package main

import (
	"fmt"
	"time"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

type summaryRow struct {
	output.Where
	StartOffset int64   `json:"start_offset"`
	EndOffset   int64   `json:"end_offset"`
	Bytes       int64   `json:"bytes"`
	Complete    bool    `json:"complete"`
	Error       *string `json:"error"`
}

func (r summaryRow) Header() []string { return r.Heading("FROM", "TO", "COPIED", "ERROR") }
func (r summaryRow) Cells() []string {
	return r.Row(r.StartOffset, r.EndOffset, units.Size(r.Bytes), output.Cell(r.Error))
}

func (r *mirrorRun) summarise(s *logstore.Store, partitions []follower.Progress, took time.Duration, failure error) error {
	var rows []summaryRow
	for _, p := range partitions {
		if p.Log.ID != 0 {
			rows = append(rows, summaryRow{output.At(p.Log.Identity), p.From, p.Log.LogEnd, p.Bytes, p.Complete, output.Present(p.Error)})
		}
	}
	if failure != nil && len(rows) == 0 || s.Err() != nil {
		return failure
	}
	if err := output.Write(r.App.Writer, rows, r.Bool("json")); err != nil {
		return err
	}
	if total := progress.OfMirror(partitions); !r.Bool("json") {
		fmt.Fprintf(r.App.Writer, "Copied %s (%s) from %s in %s.\n",
			units.Count(total.Done, "offset"), units.Size(total.Bytes), units.Count(len(rows), "partition"), took.Round(time.Millisecond))
	}
	if failure != nil {
		return failure
	}
	var losses []replica.Event
	if err := s.ReportLosses(func(events []replica.Event) error {
		losses = events
		return nil
	}); err != nil || len(losses) == 0 {
		return err
	}
	first := losses[0]
	return exitError{fmt.Errorf("the copy is complete, with %s, the first of kind %s in %s-%d (%s); see replicate events",
		units.Count(len(losses), "new loss event"), first.Kind, first.Topic, first.Partition, first.Reason), exitLosses}
}
