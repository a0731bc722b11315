package logstore

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
)

// isDamage tells bad or missing bytes from a failure to get at them, such as a missing permission.
func isDamage(err error) bool {
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	return !fromSystem || errno == syscall.EIO || errors.Is(errno, fs.ErrNotExist)
}

// corruption is an error that Pebble takes for one of its own about damage.
type corruption struct{ error }

func (corruption) Is(target error) bool { return target == pebble.ErrCorruption }

// briefError hides the pages of detail that Pebble attaches to an error.
type briefError struct {
	text  string
	cause error
}

func (e briefError) Error() string { return e.text }
func (e briefError) Unwrap() error { return e.cause }

func brief(err error) error {
	if err == nil {
		return nil
	}
	text, _, _ := strings.Cut(err.Error(), "\n")
	if damage := pebble.ExtractDataCorruptionInfo(err); damage != nil {
		text = damage.Path + " is corrupt"
		if errors.Is(damage.Details, fs.ErrNotExist) {
			text = damage.Path + " is missing"
		}
	}
	return briefError{text, err}
}

func unopenable(dir string, err error) error {
	var system *fs.PathError
	if errors.As(err, &system) && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot open the store in %s: %w", dir, brief(err))
	}
	return fmt.Errorf("the store in %s is damaged (see \"A store that does not open\" in docs/guarantees.md): %w", dir, brief(err))
}

// recoverDamage turns a panic into an error. Pebble trusts some bytes that no checksum covers.
func recoverDamage(dir string, err *error) {
	if cause := recover(); cause != nil {
		*err = unopenable(dir, fmt.Errorf("%v", cause))
	}
}
