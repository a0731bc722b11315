package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/serve"
)

// listenerFlags are shared by serve and mirror --serve.
func listenerFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "advertise", Usage: "tell clients that the served broker is at `HOST:PORT`", DefaultText: "the address that they came to"},
		&cli.StringFlag{Name: "tls-cert", Usage: "serve over TLS with the PEM certificate chain in `FILE`", TakesFile: true},
		&cli.StringFlag{Name: "tls-key", Usage: "the PEM `FILE` with the key of --tls-cert", TakesFile: true},
		&cli.StringFlag{Name: "tls-client-ca", Usage: "serve only clients with a certificate from an authority in this PEM `FILE`", TakesFile: true},
		&cli.StringFlag{Name: "scram-users", Usage: "serve only clients that sign in by SCRAM as a NAME=PASSWORD line of `FILE`", TakesFile: true},
		switchFlag("insecure", "serve beyond loopback without both TLS and authentication"),
		&cli.StringFlag{Name: "max-connections", Value: strconv.Itoa(serve.DefaultMaxConnections), Usage: "serve at most `N` connections at once"},
		&cli.StringFlag{Name: "idle-timeout", Value: "10m", Usage: "close a served connection that is silent for this `DURATION`"},
	}
}

func parseListener(c *cli.Context, addressFlag string) (_ *serve.Config, err error) {
	options := serve.Options{
		Listen: c.String(addressFlag), Advertise: c.String("advertise"), Insecure: c.Bool("insecure"), SCRAMUsers: c.String("scram-users"),
		TLSCert: c.String("tls-cert"), TLSKey: c.String("tls-key"), TLSClientCA: c.String("tls-client-ca"),
	}
	if err := refuseEmpty(c, "tls-cert", "tls-key", "tls-client-ca", "scram-users"); err != nil {
		return nil, err
	}
	if options.MaxConnections, err = strconv.Atoi(c.String("max-connections")); err != nil || options.MaxConnections < 1 {
		return nil, usage(fmt.Errorf("--max-connections %q is not a number from 1 up", c.String("max-connections")))
	}
	if options.IdleTimeout, err = parseDuration(c, "idle-timeout"); err != nil {
		return nil, err
	} else if options.IdleTimeout == 0 {
		return nil, usage(errors.New("--idle-timeout must be more than 0"))
	}
	config, err := serve.Load(options)
	return config, usageIfMistyped(err)
}

func serveCommand() *cli.Command {
	flags := storeFlags("the newest", slices.Concat(rangeFlags(), []cli.Flag{
		setAsideFlag(),
		&cli.StringFlag{Name: "listen", Value: "127.0.0.1:9092", Usage: "listen on `HOST:PORT`"},
	}, listenerFlags())...)
	return &cli.Command{
		Name:  "serve",
		Usage: "show the store as a read-only Kafka broker",
		Description: "replicate serve --listen 127.0.0.1:9092\n" +
			"replicate serve -t orders --until 2026-01-31T09:00:00Z",
		Flags:  slices.DeleteFunc(flags, func(f cli.Flag) bool { return f.Names()[0] == "json" }), // It has no result to print.
		Action: serveStore,
	}
}

func serveStore(c *cli.Context) (err error) {
	var selected serve.Selection
	if selected.Range, err = parseRange(c); err != nil {
		return err
	}
	selected.GroupsAt = selected.Range.Until()
	config, err := parseListener(c, "listen")
	if err != nil {
		return err
	}
	return withLogs(c, selection.Filter.Newest, func(view logread.Reader, logs []replica.Log) error {
		logger := consoleOf(c).Logger
		selected.Logs = logs
		source, err := serve.Fixed(view, selected, logger)
		if err != nil {
			return err
		}
		if view.Live() {
			logger.Warn("a mirror is writing to this store, and what it adds from now on is not served; mirror --serve follows it")
		}
		server, err := serve.Start(config, source, logger)
		if err != nil {
			return err
		}
		<-c.Done()
		server.Close()
		return nil
	})
}

func serveCompanion() companion {
	flags := []cli.Flag{&cli.StringFlag{Name: "serve", Usage: "also show the store as a read-only Kafka broker on `HOST:PORT`"}}
	return companion{flags: append(flags, listenerFlags()...), parse: parseLiveServe}
}

func parseLiveServe(r *mirrorRun) (startCompanion, error) {
	if r.String("serve") == "" {
		for _, flag := range listenerFlags() {
			if name := flag.Names()[0]; r.IsSet(name) {
				return nil, usage(fmt.Errorf("--%s goes with --serve; settings for the source cluster go in -F or -X", name))
			}
		}
		return nil, nil
	}
	config, err := parseListener(r.Context, "serve")
	if err != nil {
		return nil, err
	}
	commits, others := new(serve.Commits), r.options.OnCommit
	r.options.OnCommit = func(took time.Duration) {
		if commits.Notify(); others != nil {
			others(took)
		}
	}
	return func(s *logstore.Store, _ *follower.Manager) (running, error) {
		server, err := serve.Start(config, serve.Live(s, commits), r.Logger)
		if err != nil {
			return running{}, err
		}
		return running{stop: server.Close}, nil
	}, nil
}
