package archive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
	"replicate.example/replicate/internal/ui/nearest"
)

// selected is a partition and its last manifest, or the damage that keeps that from being read.
type selected struct {
	partitionKey
	head   *manifest
	damage error
	strays []string
}

// selectHeads reads the partitions that a filter takes. Naming what is not there is an error.
func (a *Archive) selectHeads(ctx context.Context, filter selection.Filter) ([]selected, error) {
	keys, err := a.partitions(ctx)
	if err != nil {
		return nil, err
	}
	topics := slices.Compact(convert(keys, func(k partitionKey) string { return k.topic }))
	for _, topic := range filter.Topics {
		if !slices.Contains(topics, topic) {
			return nil, fmt.Errorf("the archive has no topic %q%s", topic, nearest.Hint(topic, topics))
		}
	}
	keys = slices.DeleteFunc(keys, func(k partitionKey) bool { return !filter.Takes(k.topic, k.partition) })
	all := make([]selected, len(keys))
	err = task.EachIndexed(ctx, keys, requestsAtOnce, func(ctx context.Context, i int, key partitionKey) error {
		head, strays, err := a.head(ctx, key)
		if all[i] = (selected{key, head, nil, strays}); isDamage(err) {
			all[i].damage, err = err, nil
		}
		return err
	})
	all = slices.DeleteFunc(all, func(s selected) bool { return s.head == nil && s.damage == nil && len(s.strays) == 0 })
	if err == nil && len(all) == 0 && filter.Narrows() {
		err = errors.New("no partition in the archive matches this selection: replicate offsets --archive lists them")
	}
	return all, err
}

// Logs returns the logs of the partitions that a filter takes, as a store would, but numbered afresh.
func (a *Archive) Logs(ctx context.Context, filter selection.Filter) ([]replica.Log, error) {
	all, err := a.selectHeads(ctx, filter)
	for _, s := range all {
		if err == nil {
			err = s.damage
		}
	}
	return logsOf(all), err
}

// unlisted returns the keys of the segments that follow their partition's last manifest.
func unlisted(all []selected) (keys []string) {
	for _, s := range all {
		keys = append(keys, convert(s.strays, s.object)...)
	}
	return keys
}

// WarnOfUnlisted tells of segments that follow their partition's last manifest.
func WarnOfUnlisted(logger *slog.Logger, keys []string) {
	if len(keys) > 0 {
		logger.Warn("segments that no manifest lists are left out: an upload is under way or was interrupted, or a manifest is lost", "count", len(keys), "first", keys[0])
	}
}

// logsOf gives later generations higher ids, as a store does.
func logsOf(all []selected) (logs []replica.Log) {
	for _, s := range all {
		if s.head != nil {
			logs = append(logs, convert(s.head.Logs, s.head.describe)...)
		}
	}
	for i := range logs {
		logs[i].ID = replica.LogID(logs[i].Generation)<<32 + replica.LogID(i)
	}
	return logs
}
