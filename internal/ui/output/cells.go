package output

import (
	"fmt"
	"time"
)

// A row holds a value that may be missing as a pointer. JSON shows nil as null, and Cell shows it as "-".

// Known returns nil for a negative number, which is how Kafka says that an offset, an epoch or an id is unknown.
func Known[N int16 | int32 | int64](number N) *N {
	if number < 0 {
		return nil
	}
	return &number
}

// Present returns nil for a zero value.
func Present[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// Cell shows a value that may be missing.
func Cell[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// Ago shows roughly how long ago a time was, in the largest unit of which at least two have passed.
func Ago(t *time.Time) string {
	if t == nil {
		return "never"
	}

	const day = 24 * time.Hour
	age := max(0, time.Since(*t))
	switch {
	case age < 2*time.Minute:
		return fmt.Sprintf("%ds ago", age/time.Second)
	case age < 2*time.Hour:
		return fmt.Sprintf("%dm ago", age/time.Minute)
	case age < 2*day:
		return fmt.Sprintf("%dh ago", age/time.Hour)
	}
	return fmt.Sprintf("%dd ago", age/day)
}
