package main

import (
	"github.com/urfave/cli/v2"

	"replicate.example/replicate/fetcher"
	"replicate.example/replicate/store"
)

// companion is something that runs beside a mirror, with flags of its own.
type companion struct {
	flags []cli.Flag
	// parse runs before the store is opened, and may add to the run's options. It returns nil if it is not wanted.
	parse func(*mirrorRun) (startCompanion, error)
}

// startCompanion runs before the manager does, and stop after it, while the store is still open.
type startCompanion func(*store.Store, *fetcher.Manager) (stop func(), err error)

// companions start in this order, and stop in the reverse.
func companions() []companion {
	return []companion{groupsCompanion(), metricsCompanion(), serveCompanion()}
}
