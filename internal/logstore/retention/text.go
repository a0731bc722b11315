package retention

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"replicate.example/replicate/internal/ui/units"
)

const day = 24 * time.Hour

var endsInUnitOfTime = regexp.MustCompile(`\d\s*(s|m|h|d|w)$`)

// Parse reads "forever", "source", an age such as "30d" or a size such as "500GiB".
func Parse(text string) (Policy, error) {
	text = strings.TrimSpace(text)
	lower := strings.ToLower(text)

	var policy Policy
	var err error
	switch {
	case lower == "forever":
		return Policy{}, nil
	case lower == "source":
		return Policy{Source: true}, nil
	case strings.HasSuffix(text, "M"):
		// This may mean minutes, months or megabytes. A wrong guess would delete data, so the text is refused.
	case endsInUnitOfTime.MatchString(lower):
		policy.Age, err = units.ParseDuration(lower)
	case strings.HasSuffix(lower, "b"):
		policy.Bytes, err = units.ParseSize(text)
	}
	if err != nil || !policy.HasAgeOrSize() {
		return Policy{}, fmt.Errorf("retention %q is not forever, source, an age (90m, 12h, 30d) or a size (500MiB, 2TB)",
			text)
	}
	return policy, nil
}

// String returns the policy in the form that Parse reads, with sizes rounded.
func (p Policy) String() string {
	if p.KeepsEverything() {
		return "forever"
	}
	var parts []string
	if p.Source {
		parts = append(parts, "source")
	}
	if p.Age > 0 {
		parts = append(parts, formatAge(p.Age))
	}
	if p.Bytes > 0 {
		parts = append(parts, strings.ReplaceAll(units.Size(p.Bytes), " ", ""))
	}
	return strings.Join(parts, ", ")
}

func formatAge(age time.Duration) string {
	if age%day == 0 {
		return strconv.FormatInt(int64(age/day), 10) + "d"
	}
	return age.String()
}
