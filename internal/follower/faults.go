package follower

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kerr"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore"
)

// networkError is a request that got no reply.
type networkError struct{ error }

func (e networkError) Unwrap() error { return e.error }

func notAuthorized(topic, operation string) error {
	return fmt.Errorf("not allowed to %s topic %q: give this principal the Read and Describe ACLs on it", operation, topic)
}

func errorCode(err error) string {
	if kafka, ok := errors.AsType[*kerr.Error](err); ok {
		return kafka.Message
	}
	switch {
	case errors.As(err, new(networkError)):
		return "NETWORK"
	case errors.Is(err, logstore.ErrBadBatch) || errors.Is(err, batch.ErrCorrupt):
		return "BAD_BATCH"
	case errors.Is(err, logstore.ErrLowSpace):
		return "LOW_SPACE"
	}
	return "OTHER"
}

// faultKind is a message without its numbers, so that one cause on many partitions, offsets or ports is one fault.
func faultKind(message string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return -1
		}
		return r
	}, message)
}

// faults logs each kind of trouble when it begins, every few minutes while it lasts, and when it ends.
type faults struct {
	logger *slog.Logger

	mu        sync.Mutex
	byKind    map[string]*fault
	bySubject map[string]map[string]bool
}

type fault struct {
	message         string
	subjects, tries int
	began, remindAt time.Time
}

const (
	faultReminder = 5 * time.Minute
	everydayLimit = 15 * time.Second
)

// isEveryday reports whether an error comes with any election or restart, and is worth a warning only if it lasts.
func isEveryday(err error) bool {
	return kerr.IsRetriable(err) || errors.Is(err, kerr.FencedLeaderEpoch) || errors.Is(err, errMetadataStale) ||
		errors.Is(err, errNewerEpoch) || errors.Is(err, errMetadataLate)
}

func newFaults(logger *slog.Logger) *faults {
	return &faults{logger: logger, byKind: map[string]*fault{}, bySubject: map[string]map[string]bool{}}
}

// note records that a subject, which is a partition, a topic or the cluster, has met an error.
func (f *faults) note(subject string, err error, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kind := faultKind(err.Error())
	known := f.byKind[kind]
	if known == nil {
		known = &fault{message: err.Error(), began: now, remindAt: now.Add(faultReminder)}
		level := slog.LevelWarn
		if isEveryday(err) {
			level, known.remindAt = slog.LevelInfo, now.Add(everydayLimit)
		}
		f.byKind[kind] = known
		f.logger.Log(context.Background(), level, "cannot mirror for now", "what", subject, "error", known.message)
	}
	if f.bySubject[subject] == nil {
		f.bySubject[subject] = map[string]bool{}
	}
	if !f.bySubject[subject][kind] {
		f.bySubject[subject][kind] = true
		known.subjects++
	}
	if known.tries++; !now.Before(known.remindAt) {
		known.remindAt = now.Add(faultReminder)
		f.logger.Warn("still cannot mirror", "affected", known.subjects, "tries", known.tries,
			"for", now.Sub(known.began).Round(time.Second), "error", err.Error())
	}
}

// clear records that a subject is well again.
func (f *faults) clear(subject string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for kind := range f.bySubject[subject] {
		known := f.byKind[kind]
		if known.subjects--; known.subjects == 0 {
			delete(f.byKind, kind)
			f.logger.Info("recovered", "tries", known.tries, "from", known.message)
		}
	}
	delete(f.bySubject, subject)
}
