package restore

import (
	"errors"
	"fmt"

	"replicate.example/replicate/internal/kafka/meta"
)

// A failure is something that went wrong after the restore had begun to write. Each says what is left undone.

// Problems is several refusals or failures, each of which stands on its own. It is never empty.
type Problems []error

// Error puts each problem on a line of its own.
func (p Problems) Error() string { return errors.Join(p...).Error() }

// Unwrap returns the problems, for errors.Is and errors.As.
func (p Problems) Unwrap() []error { return p }

// orNil returns the problems as an error, or nil if there are none.
func (p Problems) orNil() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

// PartitionFailedError means that a partition is incomplete, and that a later run can go on with it.
type PartitionFailedError struct {
	Partition meta.TopicPartition
	Cause     error
}

func (e *PartitionFailedError) Error() string {
	return fmt.Sprintf("%s is incomplete: %v", e.Partition, e.Cause)
}

func (e *PartitionFailedError) Unwrap() error { return e.Cause }

// SpoiledError means that a partition has something that does not belong there, so that no run can complete it.
// It is a failure in the run that finds this out, and a refusal in every later run.
type SpoiledError struct {
	Topic     TopicFacts
	Partition meta.TopicPartition
	Reason    string // As it is kept in the journal.
}

func (e *SpoiledError) Error() string {
	return fmt.Sprintf("%s cannot be completed, by this run or by another: %s", e.Partition, e.Reason)
}

// AppendExpiredError means that the part of the target which would show how far an append came is gone.
type AppendExpiredError struct {
	From, To    int64 // The expired offsets of the target. The end is excluded.
	JournalPath string
}

func (e *AppendExpiredError) Error() string {
	return fmt.Sprintf("offsets %d to %d have expired in the target, so there is no telling what was appended",
		e.From, e.To-1)
}

// SettingsFailedError means that a topic has all of its records, and is still under the settings for loading.
type SettingsFailedError struct {
	Topic string
	Cause error
}

func (e *SettingsFailedError) Error() string {
	return fmt.Sprintf("the records of %s are in, but its real settings and its groups are not: %v", e.Topic, e.Cause)
}

func (e *SettingsFailedError) Unwrap() error { return e.Cause }

// ErrGroupActive is the cause of a GroupFailedError for a group that has members.
var ErrGroupActive = errors.New("the group is active in the target")

// GroupFailedError means that a topic has all of its records, and one group lacks some of its offsets there.
type GroupFailedError struct {
	Topic string
	Group string
	Cause error
}

func (e *GroupFailedError) Error() string {
	return fmt.Sprintf("the records of %s are in, but group %q is not set: %v", e.Topic, e.Group, e.Cause)
}

func (e *GroupFailedError) Unwrap() error { return e.Cause }

// JournalWriteError means that a journal could not be updated. See JournalDirError for why it does not unwrap.
type JournalWriteError struct {
	Cause error
}

func (e *JournalWriteError) Error() string {
	return fmt.Sprintf("cannot write the journal, so the restore has stopped: %v", e.Cause)
}
