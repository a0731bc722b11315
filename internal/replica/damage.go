package replica

import (
	"fmt"

	"replicate.example/replicate/checkpoint"
)

// DamageError says which offsets of a log cannot be read. The others still can.
type DamageError struct {
	Log                    checkpoint.Identity
	StartOffset, EndOffset int64 // The end is excluded.
	Cause                  error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s: offsets %d to %d are damaged: %s", e.Log, e.StartOffset, e.EndOffset-1, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }
