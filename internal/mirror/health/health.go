// Package health judges whether a store is keeping up with its source cluster.
//
// It reads only the status that a mirror has saved with each log, so it also gives an answer when no
// mirror is running. Start at [Check].
package health

import (
	"errors"
	"fmt"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

// Check fails if any log that should be following its leader has an error, has not heard from the leader
// for more than maxAge, or is more than maxLag offsets behind. The error describes the first such log.
//
// Check also fails if no log should be following, so that a store that mirrors nothing does not pass.
func Check(logs []replica.Log, maxLag int64, maxAge time.Duration, now time.Time) error {
	var checked, unhealthy int
	var firstProblem string
	for _, log := range logs {
		if !shouldFollow(log) {
			continue
		}
		checked++

		problem := problemOf(log, maxLag, maxAge, now)
		if problem == "" {
			continue
		}
		unhealthy++
		if firstProblem == "" {
			firstProblem = fmt.Sprintf("%s %s", log.Identity, problem)
		}
	}

	switch {
	case checked == 0:
		return errors.New("no partition is being mirrored")
	case unhealthy > 0:
		return fmt.Errorf("%d of %d partitions are not keeping up; %s", unhealthy, checked, firstProblem)
	}
	return nil
}

// shouldFollow is false for a log that rightly stands still: an old generation, a set-aside tail, the log
// of a deleted topic, or a log whose partition has gone to another member of the group of mirrors.
func shouldFollow(log replica.Log) bool {
	state := log.Status.State
	return log.Current() && state != checkpoint.Deleted && state != checkpoint.HandedOver
}

// problemOf returns the rest of a sentence that begins with the log's name, or "" for a healthy log.
// The lag is looked at last, because the lag means something only after a recent answer from the leader.
func problemOf(log replica.Log, maxLag int64, maxAge time.Duration, now time.Time) string {
	status := log.Status
	silence := now.Sub(status.ContactedAt)
	lag := status.SourceHighWatermark - log.LogEnd

	switch {
	case status.Error != "":
		return fmt.Sprintf("is %s: %s", status.State, status.Error)
	case status.ContactedAt.IsZero():
		return "has never been fetched"
	case silence > maxAge:
		return fmt.Sprintf("has not heard from its leader for %s", silence.Round(time.Second))
	case lag > maxLag:
		return fmt.Sprintf("is %d offsets behind", lag)
	}
	return ""
}
