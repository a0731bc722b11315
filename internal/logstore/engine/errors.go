package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
)

var (
	// ErrClosed means that the store, or the view of it, has been closed.
	ErrClosed = errors.New("the store is closed")

	// ErrTableDamaged is logged when a compaction meets a damaged table of packs. Writing goes on.
	ErrTableDamaged = errors.New("the records in that table cannot be read")

	// ErrIndexCopyDamaged stops the store when a compaction meets a damaged table of the index.
	ErrIndexCopyDamaged = errors.New("one copy of the index is damaged")

	// ErrSealDamaged means that the SEAL file does not match its own checksum.
	ErrSealDamaged = errors.New("the seal is damaged")
)

// IsDamage reports whether an error means that stored bytes are wrong or gone.
//
// The difference from other errors matters, because a caller gives up on damaged data: a repair makes a gap of it,
// and the follower stops comparing it with the leader. So an error is damage only if the code that found the bad
// bytes has marked it. A failure to get at the bytes, such as a missing permission or too many open files, is not
// damage, and neither is an error that nobody foresaw.
func IsDamage(err error) bool {
	_, marked := errors.AsType[damageMark](err)
	return marked
}

// MarkDamage returns an error with the same text, for which IsDamage is true.
func MarkDamage(err error) error {
	return damageMark{cause: err}
}

type damageMark struct{ cause error }

func (m damageMark) Error() string { return m.cause.Error() }
func (m damageMark) Unwrap() error { return m.cause }

// readError shortens an error that Pebble met while reading tables, and marks the error if it shows damage.
func readError(err error) error {
	if err == nil {
		return nil
	}
	if showsDamage(err) {
		return MarkDamage(shorten(err))
	}
	return shorten(err)
}

func showsDamage(err error) bool {
	if errno, fromSystem := errors.AsType[syscall.Errno](err); fromSystem {
		// EIO is how a disk reports a sector that it can no longer read.
		return errno == syscall.EIO || errors.Is(errno, fs.ErrNotExist)
	}
	endsEarly := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	return endsEarly || pebble.IsCorruptionError(err)
}

// pebbleCorruption is an error that Pebble takes for one of its own about damage.
type pebbleCorruption struct{ error }

func (pebbleCorruption) Is(target error) bool { return target == pebble.ErrCorruption }

// shortError hides the pages of detail that Pebble attaches to an error.
type shortError struct {
	text  string
	cause error
}

func (e shortError) Error() string { return e.text }
func (e shortError) Unwrap() error { return e.cause }

func shorten(err error) error {
	if err == nil {
		return nil
	}
	text, _, _ := strings.Cut(err.Error(), "\n")
	if corruption := pebble.ExtractDataCorruptionInfo(err); corruption != nil {
		text = corruption.Path + " is corrupt"
		if errors.Is(corruption.Details, fs.ErrNotExist) {
			text = corruption.Path + " is missing"
		}
	}
	return shortError{text: text, cause: err}
}

// openError explains why a database does not open.
//
// Pebble does not mark what it finds wrong in its manifest or its options file, so the text calls the store damaged
// unless the file system refused an operation. Nothing is given up on the strength of that text.
func openError(dir string, err error) error {
	_, fromFileSystem := errors.AsType[*fs.PathError](err)
	if fromFileSystem && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot open the store in %s: %w", dir, shorten(err))
	}
	return fmt.Errorf(`the store in %s is damaged (see "A store that does not open" in docs/guarantees.md): %w`,
		dir, shorten(err))
}

// recoverDamage turns a panic in Pebble into damage. Pebble trusts some bytes that no checksum covers.
func recoverDamage(dir string, err *error) {
	if cause := recover(); cause != nil {
		*err = MarkDamage(openError(dir, fmt.Errorf("%v", cause)))
	}
}
