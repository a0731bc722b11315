// Package nearest finds the name that a person probably meant.
package nearest

import (
	"fmt"
	"strings"

	"github.com/xrash/smetrics"
)

// Hint returns `; did you mean "x"?` for the candidate nearest to the name, or nothing if none is near.
func Hint(name string, candidates []string) string {
	const longest = 256 // No topic's name is longer.
	if len(name) > longest {
		return ""
	}
	best, least := "", max(2, len(name)/3)+1
	for _, candidate := range candidates {
		if d := smetrics.WagnerFischer(strings.ToLower(name), strings.ToLower(candidate), 1, 1, 1); d < least {
			best, least = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
