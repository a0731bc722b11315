package main

import (
	"errors"
	"syscall"

	"replicate.example/replicate/internal/logstore"
)

func storeAdvice(err error) string {
	switch {
	case errors.Is(err, logstore.ErrNoStore):
		return "Name a store with -d, or create one with replicate mirror."
	case errors.As(err, new(*logstore.LockedError)):
		return "Stop that process first: only one process may write to a store."
	case errors.As(err, new(*logstore.NewerFormatError)):
		return "A later release has written this store. To read it, upgrade replicate."
	case errors.Is(err, logstore.ErrNotArchived):
		return "Let the mirror upload them, or detach the archive with mirror --archive none."
	case errors.Is(err, syscall.ENOSPC):
		return "Make room. If that disk is the store's, replicate prune can do so."
	}
	return ""
}
