package manifest

import (
	"path/filepath"
	"strings"
	"testing"

	"replicate.example/replicate/internal/kafka/meta"
)

func staysInItsDirectory(name string) bool {
	return filepath.IsLocal(name) && !strings.ContainsAny(name, `/\`)
}

func TestPartitionNamesStayInside(t *testing.T) {
	for _, topic := range []string{"..", "../x", "a/b", `a\b`, "a-1", "%41", "é\x00"} {
		tp := meta.TopicPartition{Topic: topic, Partition: 3}
		name := PartitionName(tp)
		if parsed, ok := ParsePartition(name); !ok || parsed != tp || !staysInItsDirectory(name) {
			t.Errorf("%q is named %q", topic, name)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("orders-0")
	f.Add(segmentName(5, 1000, "0123abcd4567ef89", true))
	f.Fuzz(func(t *testing.T, name string) {
		_, isObject := ParseName(name)
		_, isPartition := ParsePartition(name)
		if (isObject || isPartition) && !staysInItsDirectory(name) {
			t.Errorf("%q is accepted", name)
		}
	})
}
