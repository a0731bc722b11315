package main

import (
	"context"
	"errors"
)

// An adviser returns what the user can do about an error, in whole sentences, or "" if the error is not
// of its subject. The packages below this one state facts, and never name a flag or a command.
type adviser func(error) string

// advisers are asked in order, the most particular first.
var advisers = []adviser{
	selectionAdvice, restoreAdvice, serveAdvice, mirrorAdvice, archiveAdvice, followerAdvice, clientAdvice, storeAdvice,
}

// adviceFor returns the next step after an error, or "" if there is none to give.
func adviceFor(err error) string {
	for _, advise := range advisers {
		if advice := advise(err); advice != "" {
			return advice
		}
	}
	return ""
}

// advise returns an error's text, and on a line of its own the next step.
func advise(ctx context.Context, err error) string {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return "interrupted before it had finished"
	}
	if advice := adviceFor(err); advice != "" {
		return err.Error() + "\n" + advice
	}
	return err.Error()
}
