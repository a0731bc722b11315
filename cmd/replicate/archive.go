package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/archive"
	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/retention"
)

// lastUpload is how long a mirror that is told to stop goes on uploading.
const lastUpload = 20 * time.Second

func archiveCompanion() companion {
	return companion{
		flags: []cli.Flag{
			&cli.StringFlag{Name: "archive", Usage: "also upload to `URL`: s3://, gs://, azblob:// or file://; none detaches it", DefaultText: "the store's"},
			&cli.StringFlag{Name: "archive-interval", Value: "5m", Usage: "upload what is below 64 MiB after this `DURATION`"},
			&cli.StringFlag{Name: "archive-retain", Usage: "keep in the archive from now on: a `POLICY` as for --retain", DefaultText: "the store's, at first forever"},
			listFlag("archive-recipient", "", "encrypt the records for this age public `KEY`, or file of keys; none stops encrypting"),
			&cli.StringFlag{Name: "group", Usage: "share the partitions with the other mirrors of this consumer group `NAME`, through one --archive"},
		},
		parse: parseArchiving,
	}
}

func parseArchiveConfig(c *cli.Context) (config archive.Config, err error) {
	if config.Interval, err = parseDuration(c, "archive-interval"); err == nil && config.Interval < 100*time.Millisecond {
		err = errors.New("--archive-interval must be at least 100ms")
	}
	if err != nil {
		return config, err
	}
	if text := strings.TrimSpace(c.String("archive")); strings.EqualFold(text, archive.Detach) {
		if config.URL = archive.Detach; c.String("group") != "" || c.String("archive-retain") != "" {
			return config, errors.New("--archive none does not go with --group or --archive-retain")
		}
	} else if text != "" {
		if config.URL, err = parseArchiveURL(c, "--archive", text); err != nil {
			return config, err
		}
	}
	if config.Retain, config.PruneCompacted = c.String("archive-retain"), c.Bool("prune-compacted"); config.Retain != "" {
		if _, err := retention.Parse(config.Retain); err != nil {
			return config, fmt.Errorf("--archive-retain: %w", err)
		}
	}
	recipients := c.StringSlice("archive-recipient")
	if config.Plain = len(recipients) == 1 && strings.EqualFold(recipients[0], "none"); !config.Plain {
		if config.Recipients, err = archive.ParseRecipients(recipients); err != nil {
			return config, fmt.Errorf("--archive-recipient: %w", err)
		}
	}
	return config, nil
}

func parseArchiveURL(c *cli.Context, name, text string) (string, error) {
	url, err := bucket.Parse(text)
	if err != nil {
		return "", usage(fmt.Errorf("%s: %w", name, err))
	}
	if dir := bucket.Directory(url); dir != "" && (c.Command.Name == "mirror" || c.Command.Name == "pull") {
		err = excerpt.CheckOutside(name, dir, c.String("dir"))
	}
	return url, usage(err)
}

func parseArchiving(r *mirrorRun) (startCompanion, error) {
	config, err := parseArchiveConfig(r.Context)
	group := strings.TrimSpace(r.String("group"))
	switch {
	case err != nil:
		return nil, usageIfMistyped(err)
	case group != "" && (r.Bool("once") || len(r.config.Partitions) > 0):
		return nil, usage(errors.New("the group hands out the partitions as members come and go, so --group does not go with --once or -p"))
	}
	config.Logger = r.Logger
	config.Selection = selection.Filter{Topics: r.config.Topics, Include: r.config.Include, Exclude: r.config.Exclude, Partitions: r.config.Partitions}
	return func(s *logstore.Store, manager *follower.Manager) (running, error) {
		if config.Fail = r.fail; group != "" {
			config.Group = &archive.Group{
				Name: group, Client: r.config.Client, AcceptNewCluster: r.config.AcceptNewCluster,
				Ready: manager.Ready, Fetcher: manager.Sharing(),
			}
		}
		archiver, err := archive.Start(r.Context.Context, s, config)
		if r.archiver = archiver; errors.Is(err, archive.ErrNoURL) {
			return running{}, usage(err)
		} else if archiver == nil {
			return running{}, err
		}
		limitMemory(2*r.options.Memory + archive.Memory)
		return running{finish: func() error { return r.finishArchive(s) }, stop: archiver.Stop}, nil
	}, nil
}

func (r *mirrorRun) finishArchive(s *logstore.Store) error {
	if ctx := r.Context.Context; r.Bool("once") && ctx.Err() == nil {
		if err := r.archiver.Flush(ctx, r.timeout); err != nil {
			return err
		}
		_, err := s.ApplyRetention(ctx) // It had to wait for the uploads.
		return cmp.Or(err, r.archiver.Expire(ctx))
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastUpload)
	defer cancel()
	if err := r.archiver.Flush(ctx, lastUpload/4); err != nil {
		r.Warn("the archive gets the rest from the next mirror that runs", "error", err.Error())
	}
	return nil
}

func readArchiveFlag() cli.Flag {
	return &cli.StringFlag{Name: "archive", Usage: "look at the archive at `URL`, and not at a store"}
}

func identityFlag() cli.Flag {
	return listFlag("identity", "i", "a `FILE` with the age secret key of an encrypted archive")
}

// withArchive opens the archive at a URL for reading.
func withArchive(c *cli.Context, name, text string, use func(*archive.Archive, selection.Filter) error) error {
	filter, err := parseFilter(c)
	if err != nil {
		return err
	}
	url, err := parseArchiveURL(c, name, text)
	if err != nil {
		return err
	}
	identities, err := archive.ReadIdentities(c.StringSlice("identity"))
	if err != nil {
		return fmt.Errorf("--identity: %w", err)
	}
	a, err := archive.Open(c.Context, url)
	if err != nil {
		return err
	}
	defer a.Close()
	a.Identities = identities
	return use(a, filter)
}
