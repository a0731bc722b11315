package main

import (
	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/report"
)

type summaryRow report.MirrorRow

// These only keep serveCompanion and parseLiveServe in serve.go compiling. Nothing calls those two.

type companion struct {
	flags []cli.Flag
	parse func(*mirrorRun) (startCompanion, error)
}

type startCompanion func(*logstore.Store, *follower.Manager) (running, error)

type running struct{ stop func() }

type mirrorRun struct {
	*cli.Context
	console
	options logstore.Options
}
