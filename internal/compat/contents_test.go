package compat

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/store"
)

type object = map[string]any

// contents returns all that the API tells of a store, an object a line. Old releases are held against
// it, so it may gain fields, but no lines for what they hold.
func contents(t *testing.T, dir string) (lines []string) {
	t.Helper()
	view := try(store.OpenView(dir)).in(t)
	defer view.Close()
	add := func(o object) { lines = append(lines, string(try(json.Marshal(o)).in(t))) }
	check(t, view.VerifyIndex())
	add(object{"cluster_id": try(view.ClusterID()).in(t)})
	add(object{localField: true, "retention": try(view.Retention()).in(t), "archive": try(view.ArchiveURL()).in(t)})
	for _, log := range try(view.Logs()).in(t) {
		if damage := try(view.Verify(t.Context(), log)).in(t); len(damage) > 0 {
			t.Errorf("%s does not verify: %v", log.Identity, damage)
		}
		add(object{
			"log": log.String(), "topic_id": log.TopicID.String(), "cluster_id": log.ClusterID, "current": log.Current(),
			"start": log.LogStart, "batch_end": log.BatchEnd, "end": log.LogEnd, "bytes": log.Bytes, "last_epoch": log.LastEpoch,
			"epochs": log.Epochs.Entries(), "open": log.Open, "gaps": try(view.Gaps(log, 0, log.LogEnd)).in(t),
			"settings": try(view.Topic(log.Identity)).in(t), "groups": groupHistory(t, view, log),
		})
		status := log.Status
		status.Error = "" // After a crash it says so, and the two stores of a set are to be the same.
		add(object{localField: true, "status": status, "archived_offset": log.ArchivedOffset, "max_timestamp": log.MaxTimestamp})
		for b, err := range view.Batches(log, log.LogStart, log.LogEnd) {
			check(t, err)
			row := object{"start": b.StartOffset, "end": b.EndOffset, "sha256": fmt.Sprintf("%x", sha256.Sum256(b.Data)), "transaction": b.Transaction}
			if records := try(b.Records()).in(t); len(records) > 0 {
				row["found_by_time"], _, err = view.OffsetForTime(log, records[0].Timestamp)
				check(t, err)
			}
			add(row)
		}
	}
	// A pull takes the partitions side by side, so only the order within each is kept.
	events := try(view.Events()).in(t)
	slices.SortStableFunc(events, func(a, b store.Event) int {
		return strings.Compare(fmt.Sprint(a.Topic, " ", a.Partition), fmt.Sprint(b.Topic, " ", b.Partition))
	})
	for _, e := range events {
		add(object{localField: e.Kind == store.EventPrune, "event": e})
	}
	return lines
}

// groupHistory returns the offsets at each step back in time, the latest first.
func groupHistory(t *testing.T, view *store.View, log store.Log) (history [][]store.GroupOffset) {
	for at := (time.Time{}); ; {
		offsets := try(view.GroupOffsets(log, at)).in(t)
		if len(offsets) == 0 {
			return history
		}
		history = append(history, offsets)
		at = slices.MaxFunc(offsets, func(a, b store.GroupOffset) int { return a.At.Compare(b.At) }).At.Add(-time.Millisecond)
	}
}

// localField is true on the lines that are a store's own affair, and that an archive need not bring back.
const localField = "local"

func archivedPart(lines []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(line, `"`+localField+`":true`) })
}
