package excerpt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"replicate.example/replicate/internal/replica"
)

// EmptyList stands for a setting whose value is empty, as in kafka-configs.sh. That is not the same as
// a setting left to the cluster: with an empty cleanup.policy, nothing is ever deleted (KIP-1161).
const EmptyList = "[]"

// FromKafka returns a setting's value as it is written here, where "" means that it is not set.
func FromKafka(value string) string { return cmp.Or(value, EmptyList) }

// ToKafka undoes FromKafka.
func ToKafka(value string) string {
	if value == EmptyList {
		return ""
	}
	return value
}

// Overrides returns the saved settings that a new topic should have.
func Overrides(saved replica.Topic) map[string]string {
	own := map[string]string{}
	for key, value := range saved.Config {
		if !strings.HasSuffix(key, ".replication.throttled.replicas") { // These name brokers of the old cluster.
			own[key] = FromKafka(value)
		}
	}
	return own
}

// CleanupPolicy returns the policy that was in force, perhaps as the cluster's default, or "" if it was never saved.
func CleanupPolicy(saved replica.Topic) string {
	if saved.CleanupPolicy == "none" {
		return EmptyList
	}
	return saved.CleanupPolicy
}

// AlterCommand returns the command that changes a topic's settings. A value of "" leaves one to the cluster.
func AlterCommand(topic string, changes map[string]string) string {
	var added, deleted []string
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		switch value := changes[key]; {
		case value == "":
			deleted = append(deleted, key)
		case strings.Contains(value, ","):
			added = append(added, key+"=["+value+"]")
		default:
			added = append(added, key+"="+value)
		}
	}
	command := "kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic " + topic
	quoted := func(list []string) string {
		return "'" + strings.ReplaceAll(strings.Join(list, ","), "'", `'\''`) + "'"
	}
	if added != nil {
		command += fmt.Sprint(" --add-config ", quoted(added))
	}
	if deleted != nil {
		command += fmt.Sprint(" --delete-config ", quoted(deleted))
	}
	return command
}
