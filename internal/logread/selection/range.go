// Package selection reads what the command line says about topics, partitions, offsets and times,
// and finds those in a store.
package selection

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/units"
)

type boundKind int8

const (
	unbounded boundKind = iota
	atOffset
	atTime
	fromEnd
)

type bound struct {
	kind  boundKind
	value int64
}

// Range is a part of a log, as given by -o and --until. The zero value is all of it.
type Range struct {
	from, to, until bound
}

// ParseRange reads the values of -o and --until. Either may be empty.
func ParseRange(offsets, until string, now time.Time) (r Range, err error) {
	if until = strings.TrimSpace(until); until != "" {
		t, err := ParseTime(until, now)
		if err != nil {
			return r, fmt.Errorf("--until %w", err)
		}
		r.until = bound{atTime, t.UnixMilli()}
	}
	offsets = strings.TrimSpace(offsets)
	var ok bool
	if times, byTime := strings.CutPrefix(offsets, "@"); byTime {
		if r.from, r.to, ok = parseTimes(times, now); !ok {
			return r, fmt.Errorf("-o %q is not @T or @T1:T2, where T is %s", offsets, timeForms)
		}
	} else if r.from, r.to, ok = parseOffsets(strings.ToLower(offsets)); !ok {
		return r, fmt.Errorf("-o %q is not start, end, N, -N, A:B, @T or @T1:T2", offsets)
	}
	if r.from.kind == r.to.kind && r.from.value > r.to.value {
		return r, fmt.Errorf("-o %q ends before it starts", offsets)
	}
	return r, nil
}

const timeForms = "epoch milliseconds, a date (2026-01-31), an RFC 3339 time or an age (-48h)"

// ParseTime reads one point in time, with or without the @ of -o.
func ParseTime(text string, now time.Time) (time.Time, error) {
	t, ok := parseTime(strings.TrimPrefix(strings.TrimSpace(text), "@"), now, time.Time{})
	if !ok {
		return time.Time{}, fmt.Errorf("%q is not %s", text, timeForms)
	}
	return t, nil
}

func parseOffsets(text string) (from, to bound, ok bool) {
	first, second, _ := strings.Cut(text, ":")
	switch n, err := strconv.ParseUint(strings.TrimPrefix(first, "-"), 10, 63); {
	case first == "" || first == "start":
	case first == "end":
		from = bound{fromEnd, 0}
	case err != nil:
		return from, to, false
	case first[0] == '-':
		from = bound{fromEnd, int64(n)}
	default:
		from = bound{atOffset, int64(n)}
	}
	if second == "" || second == "end" {
		return from, to, true
	}
	n, err := strconv.ParseUint(second, 10, 63)
	return from, bound{atOffset, int64(n)}, err == nil
}

func parseTimes(text string, now time.Time) (from, to bound, ok bool) {
	const longest = 100
	if len(text) > longest {
		return from, to, false
	}
	if t, ok := parseTime(text, now, time.Time{}); ok {
		return bound{atTime, t.UnixMilli()}, to, true
	}
	// Times hold colons themselves, so each is tried as the divider.
	for i := len(text) - 1; i >= 0; i-- {
		if text[i] != ':' {
			continue
		}
		first, ok := parseTime(text[:i], now, time.Time{})
		if ok {
			from = bound{atTime, first.UnixMilli()}
		} else if from = (bound{}); i > 0 {
			continue
		}
		rest := strings.TrimPrefix(text[i+1:], "@")
		if rest == "" || rest == "end" {
			return from, to, true
		}
		if second, ok := parseTime(rest, now, first); ok {
			return from, bound{atTime, second.UnixMilli()}, true
		}
	}
	return from, to, false
}

// parseTime reads a time. Without a zone it is in UTC. A positive duration counts from since, if there is one.
func parseTime(text string, now, since time.Time) (time.Time, bool) {
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil {
		// -1 is the timestamp of a record that has none. Any other negative number is an age without its unit.
		return time.UnixMilli(ms), ms >= -1 && ms < 1<<53
	}
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
			return t, true
		}
	}
	d, err := units.ParseDuration(text)
	if d > 0 {
		return since.Add(d), !since.IsZero()
	}
	return now.Add(d), err == nil
}

// Start is the position in a source partition at which a new log starts. The zero value is the beginning.
type Start struct {
	Offset  int64
	FromEnd bool      // Offset counts back from the high watermark.
	Time    time.Time // If set, the first offset with this timestamp or a later one.
}

// Start returns the range as the place where a new log starts.
func (r Range) Start() (Start, error) {
	switch {
	case r.to.kind != unbounded:
		return Start{}, fmt.Errorf("-o gives a mirror its start, not an end: use --once to stop at the present end")
	case r.from.kind == atTime:
		return Start{Time: time.UnixMilli(r.from.value)}, nil
	}
	return Start{Offset: r.from.value, FromEnd: r.from.kind == fromEnd}, nil
}

// Until returns the time of --until, or else the zero time.
func (r Range) Until() time.Time {
	if r.until.kind == unbounded {
		return time.Time{}
	}
	return time.UnixMilli(r.until.value)
}

// AtEnd reports whether the range starts where the log ends, and so holds no records.
func (r Range) AtEnd() bool { return r == Range{from: bound{fromEnd, 0}} }

// Relative reports whether the range's start is counted from the log's end.
func (r Range) Relative() bool { return r.from.kind == fromEnd }

// Outside reports whether the range starts at an offset that the log does not have.
func (r Range) Outside(log replica.Log) bool {
	return r.from.kind == atOffset && (r.from.value < log.LogStart || r.from.value > log.LogEnd)
}

// Resolve returns the range's first offset in a log, and the offset after its last.
// The isolation level says which records count towards -N.
func (r Range) Resolve(view logread.Reader, log replica.Log, isolation replica.Isolation) (from, to int64, err error) {
	byTime := func(timestamp int64) (int64, error) {
		offset, _, err := view.OffsetForTime(log, timestamp)
		return offset, err
	}
	return r.resolve(log, byTime, func(end, n int64) (int64, error) { return lastRecords(view, log, end, n, isolation) })
}

// ResolveOffsets is Resolve for a log that is not in a store. There -N counts offsets, not records.
func (r Range) ResolveOffsets(log replica.Log, byTime func(timestamp int64) (int64, error)) (from, to int64, err error) {
	return r.resolve(log, byTime, func(end, n int64) (int64, error) { return max(end-n, log.LogStart), nil })
}

func (r Range) resolve(log replica.Log, byTime func(int64) (int64, error), back func(end, n int64) (int64, error)) (from, to int64, err error) {
	from, to = log.LogStart, log.LogEnd
	for _, b := range []bound{r.to, r.until} {
		if b.kind != unbounded {
			end, err := b.resolve(log, byTime)
			if err != nil {
				return 0, 0, err
			}
			to = min(to, end)
		}
	}
	switch r.from.kind {
	case fromEnd:
		from, err = back(to, r.from.value)
	case atOffset, atTime:
		from, err = r.from.resolve(log, byTime)
	}
	return min(from, to), to, err
}

func (b bound) resolve(log replica.Log, byTime func(int64) (int64, error)) (int64, error) {
	if b.kind == atTime {
		return byTime(b.value)
	}
	return min(max(b.value, log.LogStart), log.LogEnd), nil
}
