// Package units reads and writes sizes, counts and durations as people type them.
//
// Start at [ParseSize] and [ParseDuration]. Their errors quote the text and show a valid one, and the caller adds
// where the text came from.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// ParseSize reads a size such as 500MiB or 2GB, and returns it in bytes.
func ParseSize(text string) (int64, error) {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(text))

	// The library skips commas. Many people write 1,5GB for one and a half, and would get fifteen.
	hasComma := strings.Contains(text, ",")
	if err != nil || bytes > math.MaxInt64 || hasComma {
		return 0, fmt.Errorf("%q is not a size such as 500MiB or 2GB", text)
	}
	return int64(bytes), nil
}

// Size writes a size in binary units, such as "1.5 MiB". A negative size is written as 0.
func Size(bytes int64) string {
	return humanize.IBytes(uint64(max(bytes, 0)))
}

// Count writes a number of things, as in "1 log" or "3 logs". The noun must form its plural with an s.
func Count[N int | int64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

const (
	hoursInDay = 24
	daysInWeek = 7
)

var daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)

// ParseDuration reads Go's durations, and also days (d) and weeks (w), as in 1w2d12h. It ignores spaces.
func ParseDuration(text string) (time.Duration, error) {
	withoutSpaces := strings.ReplaceAll(text, " ", "")
	duration, err := time.ParseDuration(daysOrWeeks.ReplaceAllStringFunc(withoutSpaces, inHours))
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration such as 30s, 12h or 7d", text)
	}
	return duration, nil
}

// inHours rewrites a number of days or weeks in hours, the largest unit that Go reads. It leaves a malformed number
// as it is, for time.ParseDuration to refuse.
func inHours(term string) string {
	number, unit := term[:len(term)-1], term[len(term)-1]
	days, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return term
	}
	if unit == 'w' {
		days *= daysInWeek
	}
	return strconv.FormatFloat(hoursInDay*days, 'f', -1, 64) + "h"
}
