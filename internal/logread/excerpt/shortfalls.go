package excerpt

import (
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
)

// Shortfalls says where one topic's excerpts hold less than the source did, or less than the range asks for.
// There must be at least one excerpt.
func Shortfalls(saved replica.Topic, excerpts []Excerpt, selected selection.Range) []Remark {
	var remarks []Remark
	var logs []replica.Log
	for _, e := range excerpts {
		logs = append(logs, e.Log)

		switch {
		case selected.Outside(e.Log):
			remarks = append(remarks, RangeStartsOutside{Log: e.Log})
		case e.MissesLog():
			remarks = append(remarks, NothingSelected{Log: e.Log})
		}
		if e.endsBehindSource() {
			remarks = append(remarks, BehindSource{Log: e.Log})
		}
	}

	// A set-aside tail belongs to one partition, so nobody expects the others.
	if logs[0].SetAside != "" {
		return remarks
	}

	var partitions []int32
	for partition := range saved.Partitions {
		partitions = append(partitions, partition)
	}
	if leftOut := partitionsWithoutLog(partitions, logs); len(leftOut) > 0 {
		remarks = append(remarks, PartitionsLeftOut{Topic: saved.Name, PartitionCount: len(partitions), LeftOut: leftOut})
	}
	return remarks
}

// endsBehindSource reports whether the excerpt runs to the end of a log that had not caught up with its leader.
func (e Excerpt) endsBehindSource() bool {
	wasBehind := e.Log.Status.SourceHighWatermark > e.Log.LogEnd
	return wasBehind && e.To == e.Log.LogEnd && e.Log.SetAside == ""
}
