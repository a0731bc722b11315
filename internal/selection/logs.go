package selection

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"replicate.example/replicate/internal/nearest"
	"replicate.example/replicate/store"
)

// Filter picks logs by topic, partition and generation. The zero value picks all but set-aside tails.
type Filter struct {
	Topics           []string
	Include, Exclude *regexp.Regexp
	Partitions       []int32
	Generation       int32  // 0 for any.
	SetAside         string // If set, this tail in place of the logs.
}

// ParseTopics reads the values of -t, each of which may be a list.
func ParseTopics(values []string) ([]string, error) {
	var topics []string
	for _, value := range values {
		before := len(topics)
		for name := range strings.SplitSeq(value, ",") {
			if name = strings.TrimSpace(name); name != "" {
				topics = append(topics, name)
			}
		}
		// An unset variable in a script must not come to mean every topic.
		if len(topics) == before {
			return nil, errors.New("-t was given an empty name")
		}
	}
	return topics, nil
}

// ParsePattern compiles regular expressions into one that must match a whole name. It returns nil for none.
func ParsePattern(patterns []string) (*regexp.Regexp, error) {
	var groups []string
	for _, pattern := range patterns {
		if _, err := regexp.Compile(pattern); err != nil {
			return nil, fmt.Errorf("%q is not a regular expression (any name is '.*'): %w", pattern, err)
		}
		groups = append(groups, "(?:"+pattern+")")
	}
	if groups == nil {
		return nil, nil
	}
	return regexp.Compile("^(?:" + strings.Join(groups, "|") + ")$")
}

const maxPartition = 1 << 20

// ParsePartitions reads the values of -p, such as 0, 0,2 or 0-7.
func ParsePartitions(values []string) ([]int32, error) {
	var partitions []int32
	for _, value := range values {
		for part := range strings.SplitSeq(value, ",") {
			first, last, isRange := strings.Cut(part, "-")
			if !isRange {
				last = first
			}
			low, lowErr := strconv.ParseUint(strings.TrimSpace(first), 10, 31)
			high, highErr := strconv.ParseUint(strings.TrimSpace(last), 10, 31)
			if lowErr != nil || highErr != nil || low > high {
				return nil, fmt.Errorf("-p %q is not a partition (0), a list (0,2) or a range (0-7)", value)
			}
			if len(partitions)+int(high-low) >= maxPartition {
				return nil, fmt.Errorf("-p %q names more than the limit of %d partitions", value, maxPartition)
			}
			for p := low; p <= high; p++ {
				partitions = append(partitions, int32(p))
			}
		}
	}
	slices.Sort(partitions)
	return slices.Compact(partitions), nil
}

// Matches reports whether the filter takes a topic, partition and generation.
func (f Filter) Matches(topic string, partition, generation int32) bool {
	_, listed := slices.BinarySearch(f.Partitions, partition)
	return f.matchesTopic(topic) && (listed || len(f.Partitions) == 0) && (f.Generation == 0 || f.Generation == generation)
}

func (f Filter) matchesTopic(topic string) bool {
	switch {
	case slices.Contains(f.Topics, topic):
		return true
	case f.Exclude != nil && f.Exclude.MatchString(topic):
		return false
	case f.Include != nil:
		return f.Include.MatchString(topic) && !strings.HasPrefix(topic, "__")
	}
	return len(f.Topics) == 0
}

// Narrows reports whether the filter leaves anything out.
func (f Filter) Narrows() bool {
	return len(f.Topics)+len(f.Partitions) > 0 || f.Include != nil || f.Exclude != nil || f.Generation != 0 || f.SetAside != ""
}

// Select returns the logs that the filter takes, in every generation. Naming what is not there is an error.
func (f Filter) Select(all []store.Log) ([]store.Log, error) { return f.pick(all, false) }

// WithTails is Select, but also takes the tails that were set aside from those logs.
func (f Filter) WithTails(all []store.Log) ([]store.Log, error) { return f.pick(all, f.SetAside == "") }

func (f Filter) pick(all []store.Log, withTails bool) ([]store.Log, error) {
	var logs []store.Log
	var topics []string
	for _, log := range all {
		topics = append(topics, log.Topic)
		if (withTails || log.SetAside == f.SetAside) && f.Matches(log.Topic, log.Partition, log.Generation) {
			logs = append(logs, log)
		}
	}
	for _, topic := range f.Topics {
		if !slices.Contains(topics, topic) {
			return nil, fmt.Errorf("the store has no topic %q%s", topic, nearest.Hint(topic, slices.Compact(topics)))
		}
	}
	switch {
	case len(logs) > 0 || !f.Narrows():
		return logs, nil
	case f.SetAside != "":
		return nil, fmt.Errorf("nothing is set aside under %q in this selection: the id is that of a truncation in replicate events", f.SetAside)
	}
	return nil, errors.New("no log in the store matches this selection: replicate offsets lists them")
}

// Newest is Select, but takes only each partition's newest generation unless the filter names one.
// A partition that only an earlier incarnation of its topic had is left out, unless it is named.
func (f Filter) Newest(all []store.Log) ([]store.Log, error) {
	logs, err := f.Select(all)
	if err != nil || f.Generation != 0 || f.SetAside != "" {
		return logs, err
	}
	latest := map[string]store.Log{}
	for _, log := range all {
		if log.SetAside == "" && log.ID > latest[log.Topic].ID {
			latest[log.Topic] = log
		}
	}
	var newest []store.Log
	for i, log := range logs {
		last := latest[log.Topic]
		followed := i+1 < len(logs) && logs[i+1].Topic == log.Topic && logs[i+1].Partition == log.Partition
		outlived := log.Generation < last.Generation && (log.TopicID != last.TopicID || log.ClusterID != last.ClusterID)
		if !followed && (!outlived || len(f.Partitions) > 0) {
			newest = append(newest, log)
		}
	}
	return newest, nil
}
