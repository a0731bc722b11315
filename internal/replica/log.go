package replica

import (
	"errors"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
)

// LogID identifies a log within one store. It is never used twice.
type LogID int64

// Log describes one incarnation of one partition, or a tail set aside from one, at one instant.
type Log struct {
	ID LogID
	checkpoint.Identity
	checkpoint.Checkpoint
	Epochs epochcache.Cache
}

// ErrNoLog means that a log is not in the store.
var ErrNoLog = errors.New("no such log")

// Current reports whether the log is its partition's latest generation.
func (l Log) Current() bool { return l.SetAside == "" && l.Status.State != checkpoint.Superseded }
