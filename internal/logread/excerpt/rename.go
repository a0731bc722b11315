package excerpt

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"replicate.example/replicate/internal/replica"
)

// Renames maps the names of stored topics to their names in the target.
type Renames map[string]string

// ParseRenames reads pairs of the form OLD=NEW.
func ParseRenames(pairs []string) (Renames, error) {
	renames := Renames{}
	for _, pair := range pairs {
		oldName, newName, _ := strings.Cut(pair, "=")
		oldName = strings.TrimSpace(oldName)
		newName = strings.TrimSpace(newName)
		if oldName == "" || newName == "" {
			return nil, fmt.Errorf("%q is not OLD=NEW, such as orders=orders-restored", pair)
		}

		if earlier, ok := renames[oldName]; ok && earlier != newName {
			return nil, fmt.Errorf("%q is given two names, %q and %q, and can have only one", oldName, earlier, newName)
		}
		if err := checkTargetName(newName); err != nil {
			return nil, err
		}
		renames[oldName] = newName
	}
	return renames, nil
}

// Of returns a topic's name in the target, which is its own name unless it is renamed.
func (r Renames) Of(topic string) string {
	return cmp.Or(r[topic], topic)
}

// Check makes sure that each topic of the logs gets a legal name of its own, and that every rename applies.
func (r Renames) Check(logs []replica.Log) error {
	sourceOf := map[string]string{} // By name in the target.
	for _, log := range logs {
		target := r.Of(log.Topic)
		if err := checkTargetName(target); err != nil {
			return err
		}
		if other, taken := sourceOf[target]; taken && other != log.Topic {
			return &NameClashError{First: other, Second: log.Topic, Target: target}
		}
		sourceOf[target] = log.Topic
	}

	// A rename that applies to nothing is probably mistyped, and its topic would go back under the old name.
	for _, oldName := range slices.Sorted(maps.Keys(r)) {
		if sourceOf[r[oldName]] != oldName {
			return &UnusedRenameError{Topic: oldName}
		}
	}
	return nil
}

var (
	legalTopicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

	// reservedTopics are written by the brokers and the controllers themselves.
	reservedTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}
)

// checkTargetName applies Kafka's rule for topic names. The rule also keeps an exported partition's
// directory from lying outside the log directory.
func checkTargetName(name string) error {
	if !legalTopicName.MatchString(name) || name == "." || name == ".." {
		return &TopicNameError{Name: name}
	}
	if slices.Contains(reservedTopics, name) {
		return &TopicNameError{Name: name, Reserved: true}
	}
	return nil
}
