package report

import (
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
)

// PruneRow is a range that prune removes, or would remove, from one log.
type PruneRow struct {
	output.Where
	SetAside    *string `json:"set_aside"`
	StartOffset int64   `json:"start_offset"`
	EndOffset   int64   `json:"end_offset"`
	Bytes       int64   `json:"bytes"`
	WholeLog    bool    `json:"whole_log"` // The log itself goes too.
}

// PruneRows returns a row for each removal.
func PruneRows(removals []logstore.Removal) []PruneRow {
	var rows []PruneRow
	for _, removal := range removals {
		rows = append(rows, PruneRow{
			Where:       output.At(removal.Log.Identity),
			SetAside:    output.Present(removal.Log.SetAside),
			StartOffset: removal.Log.LogStart,
			EndOffset:   removal.Before,
			Bytes:       removal.Bytes,
			WholeLog:    removal.Whole,
		})
	}
	return rows
}

// Header implements output.Row.
func (r PruneRow) Header() []string {
	return r.Heading("SET-ASIDE", "START", "END", "SIZE", "WHOLE-LOG")
}

// Cells implements output.Row.
func (r PruneRow) Cells() []string {
	return r.Row(output.Cell(r.SetAside), r.StartOffset, r.EndOffset, units.Size(r.Bytes), r.WholeLog)
}
