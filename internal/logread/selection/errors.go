package selection

import (
	"errors"
	"fmt"

	"replicate.example/replicate/internal/ui/nearest"
)

// ErrNoMatch means that a filter which narrows the selection has left no log at all.
var ErrNoMatch = errors.New("no log in the store matches this selection")

// ErrStartHasEnd means that a range with an end was given where only a starting position makes sense.
var ErrStartHasEnd = errors.New("the position at which new logs start was given as a range with an end")

// UnknownTopicError means that a filter names a topic of which the backup has no log.
type UnknownTopicError struct {
	Topic  string
	Stored []string // The topics that the backup does have.
}

func (e *UnknownTopicError) Error() string {
	return fmt.Sprintf("the store has no topic %q%s", e.Topic, nearest.Hint(e.Topic, e.Stored))
}

// TopicLeftOutError means that a filter names a stored topic, and that the filter's partitions, generation or
// set-aside tail match none of that topic's logs.
type TopicLeftOutError struct {
	Topic string
}

func (e *TopicLeftOutError) Error() string {
	return fmt.Sprintf("the store has the topic %q, but the rest of the selection leaves out all its logs", e.Topic)
}

// UnknownTailError means that no selected log has a set-aside tail with the id that a filter names.
type UnknownTailError struct {
	ID string
}

func (e *UnknownTailError) Error() string {
	return fmt.Sprintf("nothing is set aside under %q in this selection", e.ID)
}

// UntilError marks a mistake in the until argument of [ParseRange], so that the caller can tell which of the two
// texts is at fault.
type UntilError struct {
	Err error
}

func (e *UntilError) Error() string { return e.Err.Error() }
func (e *UntilError) Unwrap() error { return e.Err }
