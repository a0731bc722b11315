package main

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/kafka/clientconfig"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/retention"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
	"replicate.example/replicate/internal/ui/units"
)

// The flags that several commands share. Each call makes new ones, because parsing writes to them.

func environment(flag string) []string {
	return []string{"REPLICATE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

func dirFlag() cli.Flag {
	return &cli.StringFlag{Name: "dir", Aliases: []string{"d"}, Value: "./replicate-data", Usage: "the store's `DIRECTORY`", EnvVars: environment("dir"),
		TakesFile: true, Action: func(_ *cli.Context, dir string) error {
			if dir == "" {
				return usage(errors.New("-d was given an empty directory name"))
			}
			return nil
		}}
}

func jsonFlag() cli.Flag { return switchFlag("json", "print one JSON object a line") }

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

func listFlag(name, alias, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Aliases: strings.Fields(alias), Usage: usage, KeepSpace: true}
}

func topicFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("topic", "t", "a `TOPIC`; repeat it, or separate names by commas"),
		listFlag("include", "", "topics whose whole name matches `REGEX`, except internal ones"),
		listFlag("exclude", "", "leave out topics whose whole name matches `REGEX`"),
		listFlag("partition", "p", "only these `PARTITIONS`: 0, 0,2 or 0-7"),
	}
}

// storeFlags are those of a command that works on some of a store's logs.
func storeFlags(generationUsage string, others ...cli.Flag) []cli.Flag {
	flags := append([]cli.Flag{dirFlag()}, topicFlags()...)
	flags = append(flags, &cli.StringFlag{Name: "generation", Usage: "only generation `N`, or newest for each partition's newest", DefaultText: generationUsage})
	return append(append(flags, others...), jsonFlag())
}

func setAsideFlag() cli.Flag {
	return &cli.StringFlag{Name: "set-aside", Usage: "in place of the log, what the truncation event `ID` removed"}
}

func rangeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "offset", Aliases: []string{"o"}, Usage: "the `RANGE`: start, end, N, -N, A:B, @T or @T1:T2"},
		&cli.StringFlag{Name: "until", Usage: "stop before the first offset stamped `T` or later: epoch ms, a date, RFC 3339 or -48h"},
	}
}

func clusterFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("bootstrap-server", "b", "brokers as `HOST:PORT`, separated by commas"),
		&cli.StringFlag{Name: "command-config", Aliases: []string{"F", "consumer.config"}, Usage: "a Java or librdkafka properties `FILE`", TakesFile: true},
		listFlag("command-property", "X", "one `KEY=VALUE` over the file's"),
	}
}

func yesFlag() cli.Flag { return switchFlag("yes", "go ahead without asking") }

func parseFilter(c *cli.Context) (f selection.Filter, err error) {
	var errs [6]error
	f.Topics, errs[0] = selection.ParseTopics(c.StringSlice("topic"))
	f.Include, errs[1] = selection.ParsePattern(c.StringSlice("include"))
	f.Exclude, errs[2] = selection.ParsePattern(c.StringSlice("exclude"))
	f.Partitions, errs[3] = selection.ParsePartitions(c.StringSlice("partition"))
	f.SetAside, errs[4] = strings.TrimSpace(c.String("set-aside")), refuseEmpty(c, "set-aside")
	if c.IsSet("generation") {
		f.Generation, errs[5] = selection.ParseGeneration(c.String("generation"))
	}
	return f, usage(errors.Join(errs[:]...))
}

// refuseEmpty keeps an unset variable in a script from lifting a bound or a protection.
func refuseEmpty(c *cli.Context, flags ...string) error {
	for _, flag := range flags {
		if c.IsSet(flag) && strings.TrimSpace(c.String(flag)) == "" {
			return usage(fmt.Errorf("--%s was given an empty value: give one, or leave the flag out", flag))
		}
	}
	return nil
}

func parseRange(c *cli.Context) (selection.Range, error) {
	if err := refuseEmpty(c, "offset", "until"); err != nil {
		return selection.Range{}, err
	}
	r, err := selection.ParseRange(c.String("offset"), c.String("until"), time.Now())
	return r, usage(err)
}

// parseSize returns 0 for a flag that is not set.
func parseSize(c *cli.Context, flag string) (int64, error) {
	if c.String(flag) == "" {
		return 0, nil
	}
	size, err := units.ParseSize(strings.TrimSuffix(c.String(flag), "/s"))
	if err != nil {
		return 0, usage(fmt.Errorf("--%s: %w", flag, err))
	}
	return size, nil
}

func parseDuration(c *cli.Context, flag string) (time.Duration, error) {
	d, err := units.ParseDuration(c.String(flag))
	if err == nil && d < 0 {
		err = errors.New("it cannot be negative")
	}
	if err != nil {
		return 0, usage(fmt.Errorf("--%s: %w", flag, err))
	}
	return d, nil
}

func compressionFlag() cli.Flag {
	return &cli.StringFlag{Name: "compression", Value: "fast", Usage: "compress beneath the batches: `KIND` is none, fast or zstd"}
}

func parseCompression(c *cli.Context) (logstore.Compression, error) {
	kind := logstore.Compression(strings.ToLower(c.String("compression")))
	if !slices.Contains([]logstore.Compression{logstore.CompressionNone, logstore.CompressionFast, logstore.CompressionZstd}, kind) {
		return "", usage(fmt.Errorf("--compression %q is not none, fast or zstd", c.String("compression")))
	}
	return kind, nil
}

func retentionFlags(usage string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "retain", Usage: usage},
		switchFlag("prune-compacted", "let an age or a size also drop old records of compacted topics, which may be live"),
	}
}

// parseRetention returns nil if --retain is not set.
func parseRetention(c *cli.Context) (*retention.Policy, error) {
	if c.String("retain") == "" {
		if c.Bool("prune-compacted") && c.String("archive-retain") == "" {
			return nil, usage(errors.New("--prune-compacted goes with --retain"))
		}
		return nil, nil
	}
	r, err := retention.Parse(c.String("retain"))
	r.PruneCompacted = c.Bool("prune-compacted")
	return &r, usage(err)
}

func loadSettings(c *cli.Context) (*clientconfig.Settings, error) {
	sources := clientconfig.Sources{File: c.String("command-config"), Properties: c.StringSlice("command-property"), Bootstrap: c.StringSlice("bootstrap-server")}
	s, err := clientconfig.Load(sources)
	if err != nil && sources.File == "" {
		return nil, usageIfMistyped(err)
	} else if err != nil {
		return nil, err
	}
	for _, warning := range s.Warnings {
		consoleOf(c).Warn(warning)
	}
	return s, nil
}

// logPicker chooses among a backup's logs, as selection.Filter.Select and selection.Filter.Newest do.
type logPicker func(selection.Filter, []replica.Log) ([]replica.Log, error)

// withLogs opens the backup that the command's flags name, and passes on the logs that pick takes.
// Every reading command starts here.
func withLogs(c *cli.Context, pick logPicker, use func(logread.Reader, []replica.Log) error) error {
	return withStoreLogs(c, pick, func(view *logstore.View, logs []replica.Log) error { return use(view, logs) })
}

// withStoreLogs is withLogs for a command that plans a change to the store, which a Reader cannot do.
func withStoreLogs(c *cli.Context, pick logPicker, use func(*logstore.View, []replica.Log) error) error {
	filter, err := parseFilter(c)
	if err != nil {
		return err
	}
	view, err := logstore.OpenView(c.String("dir"))
	if err != nil {
		return err
	}
	defer view.Close()
	logs, err := view.Logs()
	if err == nil {
		logs, err = pick(filter, logs)
	}
	if err != nil {
		return err
	}
	return use(view, logs)
}

// confirm asks on a terminal, unless --yes was given.
func confirm(c *cli.Context, question string) error {
	if c.Bool("yes") {
		return nil
	}
	if !output.IsTerminal(c.App.Reader) {
		return usage(errors.New("nothing was done: there is no terminal to ask, so add --yes to go ahead"))
	}
	fmt.Fprintf(c.App.ErrWriter, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.App.Reader).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-c.Done():
	}
	return errors.New("nothing was done")
}
