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

// Renames maps stored topics to their new names.
type Renames map[string]string

// ParseRenames reads the values of --rename.
func ParseRenames(values []string) (Renames, error) {
	renames := Renames{}
	for _, value := range values {
		old, name, _ := strings.Cut(value, "=")
		old, name = strings.TrimSpace(old), strings.TrimSpace(name)
		if old == "" || name == "" {
			return nil, fmt.Errorf("--rename %q is not OLD=NEW", value)
		}
		if earlier, ok := renames[old]; ok && earlier != name {
			return nil, fmt.Errorf("--rename gives %q two names", old)
		}
		if err := checkName(name); err != nil {
			return nil, fmt.Errorf("--rename: %w", err)
		}
		renames[old] = name
	}
	return renames, nil
}

// Of returns a topic's new name, or else its own.
func (r Renames) Of(topic string) string { return cmp.Or(r[topic], topic) }

// Check makes sure that every rename applies, and that each topic gets a legal name of its own.
func (r Renames) Check(logs []replica.Log) error {
	sources := map[string]string{}
	for _, log := range logs {
		name := r.Of(log.Topic)
		if err := checkName(name); err != nil {
			return fmt.Errorf("%w; choose another with --rename", err)
		}
		if other, taken := sources[name]; taken && other != log.Topic {
			return fmt.Errorf("%q and %q would both become %q: check --rename", other, log.Topic, name)
		}
		sources[name] = log.Topic
	}
	for _, old := range slices.Sorted(maps.Keys(r)) {
		if sources[r[old]] != old {
			return fmt.Errorf("--rename names %q, which is not among the selected topics", old)
		}
	}
	return nil
}

var legalName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// checkName applies Kafka's rule, which also keeps a name from leading out of a directory.
func checkName(name string) error {
	switch {
	case !legalName.MatchString(name) || name == "." || name == "..":
		return fmt.Errorf("%q is not a topic name: that is up to 249 letters, digits, dots, underscores and hyphens", name)
	case slices.Contains([]string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}, name):
		return fmt.Errorf("only Kafka itself may write to %s", name)
	}
	return nil
}
