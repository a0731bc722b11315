package follower

import (
	"errors"
	"fmt"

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

// isRoutine reports whether an error comes with any election or restart, and is worth a warning only if it lasts.
func isRoutine(err error) bool {
	return kerr.IsRetriable(err) || errors.Is(err, kerr.FencedLeaderEpoch) || errors.Is(err, errMetadataStale) ||
		errors.Is(err, errNewerEpoch) || errors.Is(err, errMetadataLate)
}
