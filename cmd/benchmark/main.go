//go:build linux

// Command benchmark times replicate against real Kafka and its peers, and prints each target as met or missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"replicate.example/replicate/internal/testing/clitest"
)

const help = `Usage: go run ./cmd/benchmark [flags] [-- flags for replicate mirror]

  go run ./cmd/benchmark                                      everything
  go run ./cmd/benchmark -stay                                load a cluster and leave it up
  go run ./cmd/benchmark -only mirror,plain -workloads bulk   uses that cluster, if it is up
  go run ./cmd/benchmark -only mirror -baseline first-release catch-up, side by side with the first release

Measures, in turns on each workload:
  mirror       mirror --once: speed, bytes written and peak memory
  follower     a warm broker catching up as a follower
  plain        fetch, check CRCs, append to one file
  kcat         kcat to a file
  delay        bulk over a link with 50 ms round trips
  read         dump and verify
  archive      mirror --once with a file:// archive
and once each:
  memory       bulk with a lower and a higher --memory
  compression  size and speed with each --compression
  latency      from produce acknowledged to durable, with this checkout's packages in place of the binary
  follow       bytes written while following
  idle         CPU and writes on 1,000 quiet partitions
  large        ten times bulk, then offsets, a restart, seeks and following
  many         10,000 partitions

Flags:
`

var measureNames = []string{
	"mirror", "follower", "plain", "kcat", "delay", "read", "archive", "memory", "compression", "latency", "follow", "idle", "large", "many",
}

// firstRelease is the value of -baseline that stands for a build of the first release.
const firstRelease = "first-release"

type options struct {
	measures    []string
	workloads   []workload
	rounds      int
	scale       float64
	window      time.Duration
	dir, binary string
	baseline    string
	archiveDir  string
	mirrorFlags []string
	stay        bool
}

func (o options) wants(measures ...string) bool {
	return slices.ContainsFunc(measures, func(name string) bool { return slices.Contains(o.measures, name) })
}

func main() {
	log.SetFlags(log.Ltime)
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "benchmark: %v; see -help\n", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("benchmark", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), help)
		flags.PrintDefaults()
	}
	only := flags.String("only", "", "run only these `measures`, separated by commas")
	skip := flags.String("skip", "", "leave out these `measures`")
	workloads := flags.String("workloads", "bulk,events,wide", "the `workloads` to take turns on")
	flags.IntVar(&o.rounds, "rounds", 3, "how many turns each measure gets")
	flags.Float64Var(&o.scale, "scale", 1, "multiply the records of each workload, and the partitions of many, by this `factor`")
	flags.DurationVar(&o.window, "window", 10*time.Second, "how long to follow; idle lasts four times as long")
	flags.StringVar(&o.dir, "dir", "/var/tmp/replicate-benchmark", "the `directory` for Kafka and the stores; large needs 45 GiB there")
	flags.StringVar(&o.archiveDir, "archive-dir", "", "a `directory` for the archive (default: on the disk of -dir)")
	flags.StringVar(&o.binary, "binary", "", "the replicate `program` to measure (default: a static build of this checkout)")
	flags.StringVar(&o.baseline, "baseline", "",
		"another replicate `program` that takes turns with mirror, or "+firstRelease+" to build that from git history")
	flags.BoolVar(&o.stay, "stay", false, "load and warm a cluster, then keep it up for later runs until interrupted")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.mirrorFlags = flags.Args(); len(o.mirrorFlags) > 0 && !strings.HasPrefix(o.mirrorFlags[0], "-") {
		return o, fmt.Errorf("%q is not a flag", o.mirrorFlags[0])
	}
	if o.rounds < 1 || !(o.scale > 0 && o.scale <= 100) || o.window <= 0 {
		return o, errors.New("-rounds, -scale and -window must be above 0, and -scale at most 100")
	}
	for _, name := range split(*only + "," + *skip) {
		if !slices.Contains(measureNames, name) {
			return o, fmt.Errorf("there is no measure %q", name)
		}
	}
	for _, name := range measureNames {
		if (*only == "" || slices.Contains(split(*only), name)) && !slices.Contains(split(*skip), name) {
			o.measures = append(o.measures, name)
		}
	}
	if len(o.measures) == 0 {
		return o, errors.New("-skip leaves nothing to measure")
	}
	for _, name := range split(*workloads) {
		i := slices.IndexFunc(mainWorkloads, func(w workload) bool { return w.name == name })
		if i < 0 {
			return o, fmt.Errorf("the workload %q is not bulk, events or wide", name)
		}
		o.workloads = append(o.workloads, mainWorkloads[i])
	}
	return o, nil
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

func run(ctx context.Context, o options) error {
	if err := checkMachine(o); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(o.dir, "run-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if o.binary == "" && !o.stay {
		log.Print("building replicate")
		if o.binary, err = clitest.Build(scratch, "CGO_ENABLED=0"); err != nil {
			return err
		}
	}
	if o.baseline == firstRelease && !o.stay {
		log.Print("building the first release")
		if o.baseline, err = clitest.BuildFirstRelease(scratch, "CGO_ENABLED=0"); err != nil {
			return err
		}
	}
	c, err := openCluster(ctx, o.dir)
	if err != nil {
		return err
	}
	defer c.close()
	b := &bench{options: o, cluster: c, scratch: scratch, figures: figures{}}
	if o.stay {
		return b.stayUp(ctx)
	}
	started := time.Now()
	err = b.measure(ctx)
	b.report(os.Stdout, time.Since(started))
	return err
}

func checkMachine(o options) error {
	if err := os.MkdirAll(o.dir, 0o700); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(o.dir, &disk); err != nil {
		return err
	}
	if disk.Type == unix.TMPFS_MAGIC {
		return fmt.Errorf("%s is in memory, where a sync costs nothing; give -dir a directory on a disk", o.dir)
	}
	if _, err := exec.LookPath("kcat"); err != nil && o.wants("kcat") {
		return errors.New("kcat is not installed; install it, or add -skip kcat")
	}
	if o.baseline != "" && o.baseline != firstRelease {
		if _, err := exec.LookPath(o.baseline); err != nil {
			return err
		}
	}
	if o.binary == "" {
		return nil
	}
	_, err := exec.LookPath(o.binary)
	return err
}
