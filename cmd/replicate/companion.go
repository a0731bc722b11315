package main

import (
	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
)

// companion is something that runs beside a mirror, with flags of its own.
type companion struct {
	flags []cli.Flag
	// parse runs before the store is opened, and may add to the run's options. It returns nil if it is not wanted.
	parse func(*mirrorRun) (startCompanion, error)
}

// startCompanion runs before the manager does.
type startCompanion func(*logstore.Store, *follower.Manager) (running, error)

// running is what a companion does after the manager has stopped, while the store is still open. Either may be nil.
type running struct {
	finish func() error // Completes its work, unless the run never began.
	stop   func()
}

// companions start and finish in this order, and stop in the reverse.
func companions() []companion {
	return []companion{groupsCompanion(), archiveCompanion(), metricsCompanion(), serveCompanion()}
}
