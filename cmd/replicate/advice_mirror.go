package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/mirror/control"
	"replicate.example/replicate/internal/mirror/groupoffsets"
	"replicate.example/replicate/internal/mirror/metrics"
	"replicate.example/replicate/internal/replica"
)

// mirrorAdvice is the adviser for the errors of a mirror and of its services.
func mirrorAdvice(err error) string {
	switch {
	case errors.As(err, new(*newLossesError)):
		return "To see what was lost, run replicate events."
	case errors.Is(err, metrics.ErrCannotListen):
		return "Give --metrics another address."
	case errors.As(err, new(*groupoffsets.UnknownGroupError)):
		return "Leave out -g to see which groups have offsets there."
	case errors.As(err, new(*control.UnreachableError)):
		return "Try again, as the user that runs that process. Or stop that process first."
	case errors.Is(err, control.ErrNoReply):
		return "Run the same replicate prune again."
	}
	return ""
}

// writeRepairAdvice writes the next step beneath a table that shows these logs' errors, if damage has stopped
// any of the logs. A log's status keeps only the text of its error, so the advisers cannot be asked about it.
func writeRepairAdvice(w io.Writer, logs []replica.Log) {
	needsRepair := slices.ContainsFunc(logs, func(log replica.Log) bool {
		return strings.Contains(log.Status.Error, follower.ErrRepairNeeded.Error())
	})
	if needsRepair {
		fmt.Fprintln(w, adviceFor(follower.ErrRepairNeeded))
	}
}
