package main

import (
	"errors"

	"replicate.example/replicate/internal/verify/repair"
)

func verifyAdvice(err error) string {
	if errors.Is(err, repair.ErrNoSource) {
		return "To fetch the damaged records again, name the source with -b or -F. " +
			"If the source is lost, add --source-gone, which gives the records up and records a gap."
	}
	return ""
}
