package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestEachPartOfAJoinedErrorGetsItsAdviceOnce(t *testing.T) {
	full := withAdvice(errors.New("full"), "Make room.")
	locked := withAdvice(errors.New("locked"), "Wait.")
	plain := errors.New("plain")

	for name, c := range map[string]struct {
		err  error
		want string
	}{
		"no advice":        {err: plain, want: ""},
		"one error":        {err: fmt.Errorf("wrapped: %w", full), want: "Make room."},
		"two parts":        {err: errors.Join(plain, locked, full), want: "Wait.\nMake room."},
		"a repeated part":  {err: errors.Join(full, errors.Join(locked, full)), want: "Make room.\nWait."},
		"a wrapped join":   {err: usage(errors.Join(full, locked)), want: "Make room.\nWait."},
		"an advised whole": {err: withAdvice(errors.Join(full, plain), "Start again."), want: "Start again.\nMake room."},
	} {
		if got := adviceFor(c.err); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// verboseError has more to say than its text, as the errors of some libraries do.
type verboseError struct{ error }

func (e verboseError) Unwrap() error              { return e.error }
func (verboseError) Format(f fmt.State, _ rune)   { fmt.Fprint(f, "a stack trace") }
func (verboseError) MarshalJSON() ([]byte, error) { return json.Marshal(struct{}{}) }

func TestALoggedErrorPrintsAsItsTextAndItsAdvice(t *testing.T) {
	const text = "topic \x1b[2J\"a\"\nis full"
	advised := verboseError{withAdvice(errors.New(text), "Make room.")}

	for _, format := range []string{"text", "json"} {
		// logged returns what a message prints from its level on, which leaves out the time.
		logged := func(log func(*slog.Logger)) string {
			var out strings.Builder
			handler, err := newLogHandler(&out, format, slog.LevelInfo)
			if err != nil {
				t.Fatal(err)
			}
			log(slog.New(handler))
			return out.String()[strings.Index(out.String(), "level"):]
		}

		want := logged(func(l *slog.Logger) { l.Warn("failed", "error", text, "advice", "Make room.", "tries", 2) })
		if strings.Contains(want, "\x1b") || strings.Count(want, "\n") != 1 {
			t.Errorf("%s: the text is not escaped in %q", format, want)
		}
		if got := logged(func(l *slog.Logger) { l.Warn("failed", "error", advised, "tries", 2) }); got != want {
			t.Errorf("%s: got %q, want %q", format, got, want)
		}
		if got := logged(func(l *slog.Logger) { l.With("error", advised).Warn("failed", "tries", 2) }); got != want {
			t.Errorf("%s, through With: got %q, want %q", format, got, want)
		}

		want = logged(func(l *slog.Logger) { l.Warn("failed", "error", text) })
		if got := logged(func(l *slog.Logger) { l.Warn("failed", "error", errors.New(text)) }); got != want {
			t.Errorf("%s, with no advice: got %q, want %q", format, got, want)
		}
	}
}
