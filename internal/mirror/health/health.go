// Package health judges whether a store is keeping up with its source.
package health

import (
	"errors"
	"fmt"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

// Check fails if any log that should be following is behind, has failed or is stale, or if there is none.
func Check(logs []replica.Log, maxLag int64, maxAge time.Duration, now time.Time) error {
	var first string
	var checked, failed int
	for _, log := range logs {
		if !log.Current() || log.Status.State == checkpoint.Deleted || log.Status.State == checkpoint.HandedOver {
			continue
		}
		checked++
		if problem := problem(log, maxLag, maxAge, now); problem != "" {
			if failed++; first == "" {
				first = fmt.Sprintf("%s %s", log.Identity, problem)
			}
		}
	}
	switch {
	case checked == 0:
		return errors.New("no partition is being mirrored")
	case failed > 0:
		return fmt.Errorf("%d of %d partitions are not keeping up; %s", failed, checked, first)
	}
	return nil
}

func problem(log replica.Log, maxLag int64, maxAge time.Duration, now time.Time) string {
	s := log.Status
	switch lag := s.SourceHighWatermark - log.LogEnd; {
	case s.Error != "":
		return fmt.Sprintf("is %s: %s", s.State, s.Error)
	case s.ContactedAt.IsZero():
		return "has never been fetched"
	case now.Sub(s.ContactedAt) > maxAge:
		return fmt.Sprintf("has not heard from its leader for %s", now.Sub(s.ContactedAt).Round(time.Second))
	case lag > maxLag:
		return fmt.Sprintf("is %d offsets behind", lag)
	}
	return ""
}
