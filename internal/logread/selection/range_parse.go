package selection

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"replicate.example/replicate/internal/ui/units"
)

// int64Bits is how many bits an unsigned number may have if it is to fit an int64.
const int64Bits = 63

const timeForms = "epoch milliseconds, a date (2026-01-31), an RFC 3339 time or an age (-48h)"

// ParseRange reads a range from two texts, either of which may be empty. Offsets is one of
//
//	start, end   the log start, or the log end
//	N            from offset N on
//	-N           the last N records
//	A:B          from offset A up to offset B, which is excluded
//	@T           from time T on
//	@T1:T2       from time T1 up to time T2, which may also be "end" or a duration from T1
//
// Until is a time before which the range stops. A mistake in until is returned as an [*UntilError].
func ParseRange(offsets, until string, now time.Time) (Range, error) {
	var r Range
	until = strings.TrimSpace(until)
	if until != "" {
		untilTime, err := ParseTime(until, now)
		if err != nil {
			return Range{}, &UntilError{Err: err}
		}
		r.until = timeBound(untilTime)
	}

	var ok bool
	offsets = strings.TrimSpace(offsets)
	if times, byTime := strings.CutPrefix(offsets, "@"); byTime {
		r.from, r.to, ok = parseTimeRange(times, now)
		if !ok {
			return Range{}, fmt.Errorf("%q is not @T or @T1:T2, where T is %s", offsets, timeForms)
		}
	} else {
		r.from, r.to, ok = parseOffsetRange(strings.ToLower(offsets))
		if !ok {
			return Range{}, fmt.Errorf("%q is not start, end, N, -N, A:B, @T or @T1:T2", offsets)
		}
	}

	if r.from.kind == r.to.kind && r.from.value > r.to.value {
		return Range{}, fmt.Errorf("%q ends before it starts", offsets)
	}
	return r, nil
}

// ParseTime reads one point in time, with or without a leading @. An age counts back from now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	t, ok := parseTime(strings.TrimPrefix(strings.TrimSpace(text), "@"), now, time.Time{})
	if !ok {
		return time.Time{}, fmt.Errorf("%q is not %s", text, timeForms)
	}
	return t, nil
}

func parseOffsetRange(text string) (from, to bound, ok bool) {
	fromText, toText, _ := strings.Cut(text, ":")
	from, fromOK := parseStartOffset(fromText)
	to, toOK := parseEndOffset(toText)
	return from, to, fromOK && toOK
}

func parseStartOffset(text string) (bound, bool) {
	switch text {
	case "", "start":
		return bound{}, true
	case "end":
		return fromEndBound(0), true
	}

	digits, countsBack := strings.CutPrefix(text, "-")
	number, err := strconv.ParseUint(digits, 10, int64Bits)
	if err != nil {
		return bound{}, false
	}
	if countsBack {
		return fromEndBound(int64(number)), true
	}
	return offsetBound(int64(number)), true
}

func parseEndOffset(text string) (bound, bool) {
	if text == "" || text == "end" {
		return bound{}, true
	}
	offset, err := strconv.ParseUint(text, 10, int64Bits)
	return offsetBound(int64(offset)), err == nil
}

// maxTimeRangeLength leaves room for two full timestamps. It bounds the search for the colon between them.
const maxTimeRangeLength = 100

// parseTimeRange reads T or T1:T2.
func parseTimeRange(text string, now time.Time) (from, to bound, ok bool) {
	if len(text) > maxTimeRangeLength {
		return bound{}, bound{}, false
	}
	if start, ok := parseTime(text, now, time.Time{}); ok {
		return timeBound(start), bound{}, true
	}

	// Times hold colons themselves, so each colon is tried as the divider.
	for i := len(text) - 1; i >= 0; i-- {
		if text[i] != ':' {
			continue
		}
		if from, to, ok := parseTimePair(text[:i], text[i+1:], now); ok {
			return from, to, true
		}
	}
	return bound{}, bound{}, false
}

// parseTimePair reads the two ends of a range of times. An end that is empty is unbounded.
func parseTimePair(fromText, toText string, now time.Time) (from, to bound, ok bool) {
	start, startOK := parseTime(fromText, now, time.Time{})
	if startOK {
		from = timeBound(start)
	} else if fromText != "" {
		return bound{}, bound{}, false
	}

	toText = strings.TrimPrefix(toText, "@")
	if toText == "" || toText == "end" {
		return from, bound{}, true
	}
	end, endOK := parseTime(toText, now, start)
	return from, timeBound(end), endOK
}

const (
	// noTimestamp is the timestamp of a record that has none.
	noTimestamp = -1

	// timestampLimit is the first number of milliseconds that is refused, some 285,000 years after 1970.
	timestampLimit = 1 << 53
)

var timeLayouts = []string{time.RFC3339Nano, "2006-01-02T15:04:05", time.DateOnly}

// parseTime reads a time. A time without a zone is in UTC. A negative duration counts back from now. A positive
// duration counts on from since, and is refused if since is zero.
func parseTime(text string, now, since time.Time) (time.Time, bool) {
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
		// Any other negative number is an age whose unit was forgotten.
		return time.UnixMilli(millis), millis >= noTimestamp && millis < timestampLimit
	}

	normalized := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, normalized); err == nil {
			return t, true
		}
	}

	duration, err := units.ParseDuration(text)
	if duration > 0 {
		return since.Add(duration), !since.IsZero()
	}
	return now.Add(duration), err == nil
}
