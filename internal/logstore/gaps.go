package logstore

import (
	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

// gapRow is a gap as the index has it. The number of the gap's event keeps apart gaps with the same start offset.
type gapRow struct {
	replica.Gap
	eventNumber int64
}

// gap returns the gap that an event of the kind EventGap describes.
func (e numberedEvent) gap() gapRow {
	return gapRow{
		Gap:         replica.Gap{StartOffset: e.StartOffset, EndOffset: e.EndOffset, Reason: e.Reason},
		eventNumber: e.number,
	}
}

func (g gapRow) key(log replica.LogID) []byte {
	return rowKey(log, gapRows, g.StartOffset, g.eventNumber)
}

func (c *change) putGap(log replica.LogID, gap gapRow) {
	c.Set(gap.key(log), fields.Writer(nil).Int(gap.EndOffset).Text(string(gap.Reason)))
}

func decodeGap(row engine.Row) (gapRow, error) {
	r := fields.Read(row.Value)
	gap := replica.Gap{
		StartOffset: engine.NextToLastNumber(row.Key),
		EndOffset:   r.Int(),
		Reason:      replica.Reason(r.Text()),
	}
	return gapRow{Gap: gap, eventNumber: engine.LastNumber(row.Key)}, r.Close()
}

// gaps returns all of a log's gaps, in order of start offset.
func (x index) gaps(log replica.LogID) ([]gapRow, error) {
	return collect(engine.Decode(x.Index, rowsFrom(log, gapRows, 0), decodeGap))
}

// Gaps returns a log's gaps that reach into the range from one offset up to another, in order.
func (v *View) Gaps(log replica.Log, from, to int64) ([]replica.Gap, error) {
	rows, err := v.index.gaps(log.ID)
	if err != nil {
		return nil, err
	}
	from = max(from, log.LogStart)

	var gaps []replica.Gap
	for _, row := range rows {
		if row.EndOffset > from && row.StartOffset < to {
			gaps = append(gaps, row.Gap)
		}
	}
	return gaps, nil
}
