package landmark

import (
	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

// Link is replica.ArchiveLink.
type Link = replica.ArchiveLink

// Reach is ArchivedPosition.
type Reach = ArchivedPosition

// Unarchived is replica.Log.FirstUnarchived.
func Unarchived(c checkpoint.Checkpoint) int64 { return replica.Log{Checkpoint: c}.FirstUnarchived() }
