package excerpt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/units"
)

// OneGeneration picks logs as Filter.Select does, but will not choose between generations, nor pass
// over a partition that the user may be counting on.
func OneGeneration(f selection.Filter, all []replica.Log) ([]replica.Log, error) {
	logs, err := f.Select(all)
	if err != nil {
		return nil, err
	}
	if len(logs) == 0 {
		return nil, errors.New("the store holds no logs yet: run replicate mirror first, or check -d")
	}
	for i, log := range logs[1:] {
		if before := logs[i]; before.Topic == log.Topic && before.Generation != log.Generation && before.Partition == log.Partition {
			return nil, fmt.Errorf("%s-%d has several generations: choose with --generation N or --generation newest; replicate offsets lists them", log.Topic, log.Partition)
		} else if before.Topic == log.Topic && before.TopicID != log.TopicID && !before.TopicID.IsZero() && !log.TopicID.IsZero() {
			return nil, fmt.Errorf("%s and %s come from different topics of one name: choose with --generation or -p", before.Identity, log.Identity)
		}
	}
	if err := checkGeneration(f, logs, all); err != nil {
		return nil, err
	}
	if absent := lacking(f.Partitions, logs); len(absent) > 0 {
		return nil, fmt.Errorf("-p names %s, of which this selection has no log: replicate offsets lists what is stored", selection.FormatPartitions(absent))
	}
	return logs, nil
}

// checkGeneration fails if a generation's number drops a partition, as each counts its own generations.
func checkGeneration(f selection.Filter, chosen, all []replica.Log) error {
	if f.Generation <= 0 || f.SetAside != "" {
		return nil
	}
	number := f.Generation
	f.Generation = 0
	candidates, err := f.Select(all)
	byTopic := map[string][]replica.Log{}
	for _, logs := range ByTopic(chosen) {
		byTopic[logs[0].Topic] = logs
	}
	for _, log := range candidates {
		kept := byTopic[log.Topic]
		otherIncarnation := len(kept) > 0 && (kept[0].TopicID != log.TopicID || kept[0].ClusterID != log.ClusterID)
		if !otherIncarnation && !slices.ContainsFunc(kept, func(k replica.Log) bool { return k.Partition == log.Partition }) {
			return fmt.Errorf("%s-%d has no generation %d, and would be left out: use --generation newest, or narrow -t and -p", log.Topic, log.Partition, number)
		}
	}
	return err
}

// lacking returns the partitions of which there is no log.
func lacking(partitions []int32, logs []replica.Log) []int32 {
	held := map[int32]bool{}
	for _, log := range logs {
		held[log.Partition] = true
	}
	return slices.DeleteFunc(slices.Clone(partitions), func(p int32) bool { return held[p] })
}

// Shortfalls says where one topic's excerpts hold less than the source did, or than the range asks for.
func Shortfalls(saved replica.Topic, excerpts []Excerpt, r selection.Range) (notes []string) {
	var logs []replica.Log
	for _, e := range excerpts {
		log := e.Log
		if logs = append(logs, log); r.Outside(log) {
			notes = append(notes, fmt.Sprintf("-o starts outside %s, which has the offsets %d:%d", log.Identity, log.LogStart, log.LogEnd))
		} else if e.Misses() {
			notes = append(notes, fmt.Sprintf("nothing is selected of %s, which has the offsets %d:%d", log.Identity, log.LogStart, log.LogEnd))
		}
		if behind := log.Status.SourceHighWatermark - log.LogEnd; behind > 0 && e.To == log.LogEnd && log.SetAside == "" {
			notes = append(notes, fmt.Sprintf("%s is incomplete: at %s the source had %s from %d on, which new producers will use again",
				log.Identity, log.Status.ContactedAt.UTC().Format(time.RFC3339), units.Count(behind, "more offset"), log.LogEnd))
		}
	}
	var partitions []int32
	for p := range saved.Partitions {
		partitions = append(partitions, p)
	}
	if absent := lacking(partitions, logs); len(absent) > 0 && logs[0].SetAside == "" {
		notes = append(notes, fmt.Sprintf("%s had %s, and nothing goes into %s: not selected, or not in the store",
			saved.Name, units.Count(len(partitions), "partition"), selection.FormatPartitions(absent)))
	}
	return notes
}

// Misses reports whether the log has offsets, and the excerpt none of them.
func (e Excerpt) Misses() bool { return e.From == e.To && e.Log.LogStart < e.Log.LogEnd }

// CheckOutside refuses a flag's directory if it is in the store, which need not exist yet.
func CheckOutside(flag, dir, storeDir string) error {
	storeInfo, _ := os.Stat(storeDir)
	storePath, _ := filepath.Abs(storeDir)
	path, err := filepath.Abs(dir)
	for ; err == nil && path != filepath.Dir(path); path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if info, err := os.Stat(path); path == storePath || err == nil && os.SameFile(info, storeInfo) {
			return fmt.Errorf("%s %s is inside the store: name another directory", flag, dir)
		}
	}
	return err
}
