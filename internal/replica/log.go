package replica

import (
	"errors"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
)

// LogID identifies a log within one store. A store never uses an id twice.
type LogID int64

// Log describes one generation of one partition, or a tail that was set aside from one, at one instant.
type Log struct {
	ID LogID
	checkpoint.Identity
	checkpoint.Checkpoint
	Epochs epochcache.Cache
}

// ErrNoLog means that a log is not in the store.
var ErrNoLog = errors.New("no such log")

// Current reports whether the log is its partition's latest generation.
func (l Log) Current() bool {
	return l.SetAside == "" && l.Status.State != checkpoint.Superseded
}

// FirstUnarchived returns the offset from which the log's batches have yet to be uploaded to the archive.
func (l Log) FirstUnarchived() int64 {
	return max(l.ArchivedOffset, l.LogStart)
}
