// Package retention says what a store or an archive may drop. Start at [Policy].
package retention

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"replicate.example/replicate/internal/ui/units"
)

// Policy says what a store may drop. The zero value keeps everything for ever.
// No policy touches set-aside tails, superseded generations, or what an archive has yet to receive.
type Policy struct {
	Source bool          `json:"source,omitempty"` // Drop what the source has dropped, as a Kafka follower does.
	Age    time.Duration `json:"age_ns,omitempty"` // Drop batches stored longer ago than this.
	Bytes  int64         `json:"bytes,omitempty"`  // Drop the batches stored first, until the store's are this size.

	// PruneCompacted lets Age and Bytes apply to compacted topics, whose old records are still live.
	PruneCompacted bool `json:"prune_compacted,omitempty"`
}

var ageForm = regexp.MustCompile(`\d\s*(s|m|h|d|w)$`)

// Parse reads "forever", "source", an age such as "30d" or a size such as "500GiB".
func Parse(text string) (Policy, error) {
	text = strings.TrimSpace(text)
	var r Policy
	var err error
	switch lower := strings.ToLower(text); {
	case lower == "forever":
		return r, nil
	case lower == "source":
		return Policy{Source: true}, nil
	case strings.HasSuffix(text, "M"):
		err = errors.New("ambiguous") // Minutes, months or megabytes: a wrong guess deletes data.
	case ageForm.MatchString(lower):
		r.Age, err = units.ParseDuration(lower)
	case strings.HasSuffix(lower, "b"):
		r.Bytes, err = units.ParseSize(text)
	}
	if err != nil || r.Age <= 0 && r.Bytes <= 0 {
		return Policy{}, fmt.Errorf("retention %q is not forever, source, an age (90m, 12h, 30d) or a size (500MiB, 2TB)", text)
	}
	return r, nil
}

// String returns the policy in the form that Parse reads, with sizes rounded.
func (r Policy) String() string {
	var parts []string
	if r.Source {
		parts = append(parts, "source")
	}
	if day := 24 * time.Hour; r.Age > 0 && r.Age%day == 0 {
		parts = append(parts, strconv.FormatInt(int64(r.Age/day), 10)+"d")
	} else if r.Age > 0 {
		parts = append(parts, r.Age.String())
	}
	if r.Bytes > 0 {
		parts = append(parts, strings.ReplaceAll(units.Size(r.Bytes), " ", ""))
	}
	if parts == nil {
		return "forever"
	}
	return strings.Join(parts, ", ")
}
