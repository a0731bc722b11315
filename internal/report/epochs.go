package report

import (
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

// EpochRow is one leader epoch of a log.
type EpochRow struct {
	output.Where
	Epoch       int32 `json:"epoch"`
	StartOffset int64 `json:"start_offset"`
}

// EpochRows returns a row for each epoch of each log.
func EpochRows(logs []replica.Log) []EpochRow {
	var rows []EpochRow
	for _, log := range logs {
		for _, entry := range log.Epochs.Entries() {
			rows = append(rows, EpochRow{
				Where:       output.At(log.Identity),
				Epoch:       entry.Epoch,
				StartOffset: entry.StartOffset,
			})
		}
	}
	return rows
}

// Header implements output.Row.
func (r EpochRow) Header() []string {
	return r.Heading("EPOCH", "START")
}

// Cells implements output.Row.
func (r EpochRow) Cells() []string {
	return r.Row(r.Epoch, r.StartOffset)
}
