package main

import (
	"errors"
	"strings"
	"testing"

	"replicate.example/replicate/internal/serve"
)

// The script serve.txtar covers the errors that end the command. These are the ones that it cannot reach.
func TestServeErrorsNameTheNextStep(t *testing.T) {
	for want, err := range map[string]error{
		"--max-connections": serve.ErrConnectionLimit,
		"--tls-cert":        serve.ErrUnexpectedTLS,
		"--tls-client-ca":   &serve.OptionError{Problem: serve.BadTLSClientCA, Cause: errors.New("no PEM certificate")},
		"replicate events":  serve.ErrGap,
		"replicate verify":  &serve.UnreadableError{Cause: errors.New("bad checksum")},
		"replicate mirror":  serve.ErrNoPartitions,
	} {
		if got := adviceFor(err); !strings.Contains(got, want) {
			t.Errorf("the advice for %q is %q, which does not mention %s", err, got, want)
		}
	}
}
