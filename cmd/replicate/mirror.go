package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/archive"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/kafka/clientconfig"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/mirror/control"
	"replicate.example/replicate/internal/ui/progress"
)

func mirrorCommand() *cli.Command {
	flags := slices.Concat([]cli.Flag{dirFlag()}, clusterFlags(), topicFlags(), []cli.Flag{
		&cli.StringFlag{Name: "offset", Aliases: []string{"o"}, Value: "start", Usage: "where a new log starts: `POSITION` is start, end, N, -N or @T"},
		switchFlag("once", "copy up to the ends seen at the start, print a summary and exit"),
		&cli.StringFlag{Name: "timeout", Value: "30s", Usage: "with --once, give up after this `DURATION` without progress; 0 never does"},
	}, retentionFlags("keep from now on: `POLICY` is forever, source, an age (30d) or a size (500GiB) (default: the store's, at first forever)"), []cli.Flag{
		&cli.StringFlag{Name: "min-free", Usage: "pause when less than `SIZE` of the disk is free", DefaultText: "1GiB or 5% of the disk, whichever is less"},
		compressionFlag(),
		&cli.StringFlag{Name: "memory", Value: "256MiB", Usage: "aim to use this `SIZE` of memory"},
		&cli.StringFlag{Name: "rate-limit", Usage: "fetch at most `SIZE` a second, over all partitions"},
		switchFlag("accept-new-cluster", "the cluster was rebuilt: keep the old logs and start new generations"),
		jsonFlag(),
	})
	for _, c := range companions() {
		flags = append(flags, c.flags...)
	}
	for _, flag := range flags {
		switch f := flag.(type) {
		case *cli.StringFlag:
			f.EnvVars = environment(f.Name)
		case *cli.StringSliceFlag:
			f.EnvVars = environment(f.Name)
		case *cli.BoolFlag:
			f.EnvVars = environment(f.Name)
		}
	}
	return &cli.Command{
		Name:  "mirror",
		Usage: "follow topics into the store",
		Description: "replicate mirror -b localhost:9092 -t orders -t payments\n" +
			"replicate mirror -F client.properties --include '.*' --once --retain 30d\n" +
			"replicate mirror -b localhost:9092 -t orders --retain 2d --archive 's3://backups/kafka?region=eu-west-1'",
		Flags:  flags,
		Action: mirror,
	}
}

// mirrorRun is what the flags ask of a mirror.
type mirrorRun struct {
	*cli.Context
	console
	settings *clientconfig.Settings
	options  logstore.Options
	config   follower.Config
	timeout  time.Duration
	starts   []startCompanion

	// These last while the store is open.
	fail     func(error)
	archiver *archive.Archiver
}

func parseMirror(c *cli.Context) (*mirrorRun, error) {
	r := &mirrorRun{Context: c, console: consoleOf(c)}
	filter, err := parseFilter(c)
	if err != nil {
		return nil, err
	}
	if len(filter.Topics) == 0 && filter.Include == nil {
		return nil, usage(errors.New("say what to mirror: -t TOPIC, or --include '.*' for every topic"))
	}
	r.config = follower.Config{
		Topics: filter.Topics, Include: filter.Include, Exclude: filter.Exclude, Partitions: filter.Partitions,
		AcceptNewCluster: c.Bool("accept-new-cluster"), Logger: r.Logger,
	}
	r.options = logstore.Options{Logger: r.Logger}
	var memory int64
	var errs [7]error
	offsets, err := parseRange(c)
	start, startErr := offsets.Start()
	r.config.Start, errs[0] = follower.Start(start), startErr
	r.config.Retention, errs[1] = parseRetention(c)
	r.config.RateLimit, errs[2] = parseSize(c, "rate-limit")
	r.options.MinFree, errs[3] = parseSize(c, "min-free")
	r.timeout, errs[4] = parseDuration(c, "timeout")
	if memory, errs[5] = parseSize(c, "memory"); errs[5] == nil && memory < 64<<20 {
		errs[5] = errors.New("--memory must be at least 64MiB")
	}
	r.options.Compression, errs[6] = parseCompression(c)
	if err := errors.Join(err, errors.Join(errs[:]...)); err != nil {
		return nil, usage(err)
	}
	if c.String("min-free") != "" {
		r.options.MinFree = max(r.options.MinFree, 1) // The store takes 0 for its default.
	}
	r.options.Memory, r.config.Memory = memory/2, memory/8*3
	if r.settings, err = loadSettings(c); err != nil {
		return nil, err
	}
	r.config.Client, r.config.Fetch, r.config.Explain = r.settings.ClientOptions(), follower.FetchConfig(r.settings.Fetch), r.settings.Explain
	for _, c := range companions() {
		start, err := c.parse(r)
		if err != nil {
			return nil, err
		}
		if start != nil {
			r.starts = append(r.starts, start)
		}
	}
	return r, nil
}

func mirror(c *cli.Context) error {
	r, err := parseMirror(c)
	if err != nil {
		return err
	}
	limitMemory(2 * r.options.Memory)
	for waiting := false; ; waiting = true {
		err := r.withStore()
		if !errors.Is(err, syscall.ENOSPC) || c.Bool("once") {
			return err
		}
		if !waiting {
			r.Error("the disk is full; mirroring resumes once there is room", "error", err)
		}
		select {
		case <-time.After(5 * time.Second):
		case <-c.Done():
			return nil
		}
	}
}

func (r *mirrorRun) withStore() (err error) {
	s, err := logstore.Open(r.String("dir"), r.options)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := s.Close(); closeErr != nil {
			err = closeErr
		}
	}()
	policy := s.Retention()
	if r.config.Retention != nil {
		policy = *r.config.Retention
	}
	r.Info("store opened", "dir", s.Dir(), "new", s.Created(), "retain", policy.String(), "prune_compacted", policy.PruneCompacted)
	if stop, err := control.Listen(s); err != nil {
		r.Warn("prune cannot reach this mirror", "error", err)
	} else {
		defer stop()
	}
	manager, err := follower.New(s, r.config)
	if err != nil {
		return err
	}
	return r.follow(s, manager)
}

// follow runs the manager and its companions, any of which can end the run.
func (r *mirrorRun) follow(s *logstore.Store, manager *follower.Manager) (err error) {
	ctx, cancel := context.WithCancel(r.Context.Context)
	defer cancel()
	var refusal atomic.Pointer[error]
	r.fail = func(err error) {
		refusal.CompareAndSwap(nil, &err)
		cancel()
	}
	var finishes []func() error
	for _, start := range r.starts {
		c, err := start(s, manager)
		if err != nil {
			return err
		}
		if c.stop != nil {
			defer c.stop()
		}
		if c.finish != nil {
			finishes = append(finishes, c.finish)
		}
	}
	started := time.Now()
	if err := r.probe(ctx); err != nil {
		return err
	}
	stop := progress.Report(r.line, r.Logger, func() progress.Sample { return progress.OfMirror(manager.Progress()) })
	if r.Bool("once") {
		err = manager.CatchUp(ctx, r.timeout)
	} else {
		err = manager.Follow(ctx)
	}
	stop()
	for _, finish := range finishes {
		if refusal.Load() == nil && s.Err() == nil {
			err = cmp.Or(err, finish())
		}
	}
	if why := refusal.Load(); why != nil {
		return *why
	} else if !r.Bool("once") {
		return err
	}
	return r.summarise(s, manager.Progress(), time.Since(started), err)
}

// probe fails on a mistake in the settings. A cluster that is only out of reach is the fetchers' to wait for.
func (r *mirrorRun) probe(ctx context.Context) error {
	limit := 15 * time.Second
	if r.Bool("once") && r.timeout > 0 {
		limit = min(limit, r.timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := r.settings.Probe(ctx); clientconfig.Permanent(err) {
		return err
	}
	return nil
}
