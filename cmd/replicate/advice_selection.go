package main

import (
	"errors"

	"replicate.example/replicate/internal/logread/selection"
)

func selectionAdvice(err error) string {
	switch {
	case errors.Is(err, selection.ErrStartHasEnd):
		return "Give -o only a start: start, end, N, -N or @T. To stop at the source's present end, add --once."
	case errors.Is(err, selection.ErrNoMatch), errors.As(err, new(*selection.UnknownTopicError)):
		return "To list the logs that are stored, run replicate offsets."
	case errors.As(err, new(*selection.TopicLeftOutError)):
		return "Check -p, --generation and --set-aside, or leave the topic out of -t. " +
			"To list the logs that are stored, run replicate offsets."
	case errors.As(err, new(*selection.UnknownTailError)):
		return "--set-aside takes the ID of a truncation. To list those, run replicate events."
	}
	return ""
}
