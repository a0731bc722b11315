package selection

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/nearest"
)

// Filter picks logs by topic, partition and generation. The zero value picks all but set-aside tails.
type Filter struct {
	Topics           []string
	Include, Exclude *regexp.Regexp
	Partitions       []int32
	Generation       int32  // 0 for any, or NewestGeneration.
	SetAside         string // If set, this tail in place of the logs.
}

// NewestGeneration stands for each partition's own newest generation.
const NewestGeneration = -1

// ParseGeneration reads the value of --generation.
func ParseGeneration(text string) (int32, error) {
	if text = strings.TrimSpace(text); strings.EqualFold(text, "newest") {
		return NewestGeneration, nil
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("--generation %q is not newest or a number from 1 up", text)
	}
	return int32(n), nil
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

// FormatPartitions writes sorted partitions as -p reads them.
func FormatPartitions(partitions []int32) string {
	var parts []string
	for len(partitions) > 0 {
		n := 1
		for n < len(partitions) && partitions[n] == partitions[n-1]+1 {
			n++
		}
		part := fmt.Sprint(partitions[0])
		if n > 1 {
			part += fmt.Sprint("-", partitions[n-1])
		}
		parts, partitions = append(parts, part), partitions[n:]
	}
	return strings.Join(parts, ",")
}

// Takes reports whether the filter takes any generation of a partition.
func (f Filter) Takes(topic string, partition int32) bool {
	return f.matches(topic, partition, f.Generation)
}

// matches cannot tell which generation is the newest, and leaves that to keepNewest.
func (f Filter) matches(topic string, partition, generation int32) bool {
	_, listed := slices.BinarySearch(f.Partitions, partition)
	return f.matchesTopic(topic) && (listed || len(f.Partitions) == 0) && (f.Generation <= 0 || f.Generation == generation)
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
	return len(f.Topics)+len(f.Partitions) > 0 || f.Include != nil || f.Exclude != nil || f.Generation > 0 || f.SetAside != ""
}

// Select returns the logs that the filter takes, in every generation. Naming what is not there is an error.
func (f Filter) Select(all []replica.Log) ([]replica.Log, error) { return f.pick(all, false) }

// WithTails is Select, but also takes the tails that were set aside from those logs.
func (f Filter) WithTails(all []replica.Log) ([]replica.Log, error) {
	return f.pick(all, f.SetAside == "")
}

func (f Filter) pick(all []replica.Log, withTails bool) ([]replica.Log, error) {
	var logs []replica.Log
	var topics []string
	for _, log := range all {
		topics = append(topics, log.Topic)
		if (withTails || log.SetAside == f.SetAside) && f.matches(log.Topic, log.Partition, log.Generation) {
			logs = append(logs, log)
		}
	}
	if f.Generation == NewestGeneration && f.SetAside == "" {
		logs = f.keepNewest(logs, all)
	}
	for _, topic := range f.Topics {
		if !slices.Contains(topics, topic) {
			return nil, fmt.Errorf("the store has no topic %q%s", topic, nearest.Hint(topic, slices.Compact(topics)))
		}
	}
	switch {
	case len(logs) > 0 || !f.Narrows():
	case f.SetAside != "":
		return nil, fmt.Errorf("nothing is set aside under %q in this selection: the id is that of a truncation in replicate events", f.SetAside)
	default:
		return nil, errors.New("no log in the store matches this selection: replicate offsets lists them")
	}
	for _, topic := range f.Topics {
		if !slices.ContainsFunc(logs, func(log replica.Log) bool { return log.Topic == topic }) {
			return nil, fmt.Errorf("-t names %q, and -p, --generation or --set-aside leaves out all its logs: replicate offsets lists them", topic)
		}
	}
	return logs, nil
}

// Newest is Select, but takes only each partition's newest generation unless the filter names one.
func (f Filter) Newest(all []replica.Log) ([]replica.Log, error) {
	f.Generation = cmp.Or(f.Generation, NewestGeneration)
	return f.Select(all)
}

type topicPartition struct {
	topic     string
	partition int32
}

// keepNewest drops the logs of earlier generations, and their tails. A partition that only an
// earlier incarnation of its topic had is dropped too, unless it is named.
func (f Filter) keepNewest(logs, all []replica.Log) []replica.Log {
	latest, newest := map[string]replica.Log{}, map[topicPartition]int32{}
	for _, log := range all {
		if log.SetAside != "" {
			continue
		}
		key := topicPartition{log.Topic, log.Partition}
		if newest[key] = max(newest[key], log.Generation); log.ID > latest[log.Topic].ID {
			latest[log.Topic] = log
		}
	}
	return slices.DeleteFunc(logs, func(log replica.Log) bool {
		last := latest[log.Topic]
		outlived := log.Generation < last.Generation && (log.TopicID != last.TopicID || log.ClusterID != last.ClusterID)
		return log.Generation != newest[topicPartition{log.Topic, log.Partition}] || outlived && len(f.Partitions) == 0
	})
}

// Events returns the events that the filter takes. They outlive their logs, so a name is a mistake
// only if it finds neither.
func (f Filter) Events(all []replica.Event, logs []replica.Log) (events []replica.Event, err error) {
	logs, err = f.Select(logs)
	for _, e := range all {
		ofLog := func(l replica.Log) bool {
			return l.Topic == e.Topic && l.Partition == e.Partition && l.Generation == e.Generation
		}
		if f.matches(e.Topic, e.Partition, e.Generation) && (f.Generation != NewestGeneration || slices.ContainsFunc(logs, ofLog)) {
			events = append(events, e)
		}
	}
	if len(events) > 0 {
		return events, nil
	}
	return nil, err
}
