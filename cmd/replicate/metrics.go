package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/mirror/metrics"
)

func metricsCompanion() companion {
	return companion{
		flags: []cli.Flag{
			&cli.StringFlag{Name: "metrics", Usage: "serve /metrics, /healthz and /readyz on `ADDRESS`; a port alone means loopback"},
		},
		parse: serveMetrics,
	}
}

// serveMetrics listens for the whole run, so that probes get an answer while the store is closed.
func serveMetrics(r *mirrorRun) (startCompanion, error) {
	if r.String("metrics") == "" {
		return nil, nil
	}
	address, err := metrics.ParseAddress(r.String("metrics"))
	if err != nil {
		return nil, usage(fmt.Errorf("--metrics: %w", err))
	}
	m := metrics.New(buildVersion())
	m.Shared = r.String("group") != ""
	m.Observe(&r.options, &r.config.Observer)
	stop, err := m.Listen(address, r.Logger)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w; give --metrics another address", err)
	}
	context.AfterFunc(r.Context.Context, stop)
	return func(s *logstore.Store, manager *follower.Manager) (running, error) {
		if a := r.archiver; a != nil {
			m.ReportArchive(func() metrics.Archive { return metrics.Archive(a.Status()) })
		}
		detach, err := m.Attach(s, manager)
		return running{stop: detach}, err
	}, nil
}
