package report

import (
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/verify"
)

// VerifyRow is one finding of verify.
//
// It does not embed output.Where, because not every finding is about a log. A finding about the index has no topic.
// A finding about a partition's last manifest in an archive has no generation. Neither has offsets.
type VerifyRow struct {
	Topic       *string `json:"topic"`
	Partition   *int32  `json:"partition"`
	Generation  *int32  `json:"generation"`
	SetAside    *string `json:"set_aside"`
	Result      string  `json:"result"`
	StartOffset *int64  `json:"start_offset"`
	EndOffset   *int64  `json:"end_offset"`
	Problem     *string `json:"problem"`
}

// VerifyRows returns a row for each finding.
func VerifyRows(findings []verify.Finding) []VerifyRow {
	var rows []VerifyRow
	for _, finding := range findings {
		row := VerifyRow{Result: string(finding.Result), Problem: output.Present(finding.Problem)}
		if log := finding.Log; log != nil {
			row.Topic = &log.Topic
			row.Partition = &log.Partition
			row.Generation = output.Present(log.Generation)
			row.SetAside = output.Present(log.SetAside)
		}
		if row.Generation != nil {
			row.StartOffset = &finding.StartOffset
			row.EndOffset = &finding.EndOffset
		}
		rows = append(rows, row)
	}
	return rows
}

// Header implements output.Row.
func (VerifyRow) Header() []string {
	return output.Where{}.Heading("SET-ASIDE", "RESULT", "START", "END", "PROBLEM")
}

// Cells implements output.Row.
func (r VerifyRow) Cells() []string {
	return []string{
		output.Cell(r.Topic),
		output.Cell(r.Partition),
		output.Cell(r.Generation),
		output.Cell(r.SetAside),
		r.Result,
		output.Cell(r.StartOffset),
		output.Cell(r.EndOffset),
		output.Cell(r.Problem),
	}
}
