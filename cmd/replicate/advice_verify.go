package main

import (
	"errors"

	"replicate.example/replicate/internal/verify/repair"
	"replicate.example/replicate/internal/verify/source"
)

// What to do about the problems that verify finds. The command chooses, since it knows what it has checked.
const (
	repairAdvice = "To fetch the damaged records again, stop any mirror and run replicate verify --repair -b HOST:PORT."

	archiveDamageAdvice = `For what can be done about a damaged archive, see "Damage" in docs/archive.md.`

	differenceAdvice = "The store itself is sound. Run replicate mirror, which records what has changed at the source. " +
		"If a difference remains, see docs/events.md."
)

func verifyAdvice(err error) string {
	switch {
	case errors.Is(err, repair.ErrNoSource):
		return "To fetch the damaged records again, name the source with -b or -F. " +
			"If the source is lost, add --source-gone, which gives the records up and records a gap."
	case errors.As(err, new(*source.DeniedError)):
		return "Give this principal the Read and Describe ACLs on that topic."
	}
	return ""
}
