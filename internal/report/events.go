package report

import (
	"time"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

// EventRow is something that happened to an offset range of a log. docs/events.md lists the kinds and the reasons.
type EventRow struct {
	output.Where
	ID          string            `json:"id"`
	At          time.Time         `json:"at"`
	Kind        replica.EventKind `json:"kind"`
	StartOffset int64             `json:"start_offset"`
	EndOffset   int64             `json:"end_offset"`
	Reason      replica.Reason    `json:"reason"`
}

// EventRows returns a row for each event.
func EventRows(events []replica.Event) []EventRow {
	var rows []EventRow
	for _, event := range events {
		rows = append(rows, EventRow{
			Where:       output.Where{Topic: event.Topic, Partition: event.Partition, Generation: event.Generation},
			ID:          event.ID,
			At:          event.At,
			Kind:        event.Kind,
			StartOffset: event.StartOffset,
			EndOffset:   event.EndOffset,
			Reason:      event.Reason,
		})
	}
	return rows
}

// Header implements output.Row.
func (r EventRow) Header() []string {
	return r.Heading("ID", "AT", "KIND", "START", "END", "REASON")
}

// Cells implements output.Row.
func (r EventRow) Cells() []string {
	return r.Row(r.ID, r.At.Format(time.RFC3339), r.Kind, r.StartOffset, r.EndOffset, r.Reason)
}
