package report

import (
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
)

// MirrorRow is what one run of a mirror has copied of one partition.
type MirrorRow struct {
	output.Where
	StartOffset int64   `json:"start_offset"` // The offset at which the run began.
	EndOffset   int64   `json:"end_offset"`   // The log end offset after the run.
	Bytes       int64   `json:"bytes"`        // The bytes of batches that the run copied.
	Complete    bool    `json:"complete"`     // The run had nothing more to copy.
	Error       *string `json:"error"`        // What held the partition up, or null.
}

// Header returns the names of the table's columns.
func (r MirrorRow) Header() []string {
	return r.Heading("FROM", "TO", "COPIED", "ERROR")
}

// Cells returns the row as the table shows it.
func (r MirrorRow) Cells() []string {
	return r.Row(r.StartOffset, r.EndOffset, units.Size(r.Bytes), output.Cell(r.Error))
}
