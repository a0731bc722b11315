// Package restore produces a store's committed records into a Kafka cluster, by default at their
// original offsets.
//
// A broker gives each record the next offset, so every offset without a record is used up by
// something that consumers do not see: filler that is then deleted, before the first, and a
// transaction marker after that. What belongs at each offset thus follows from the store alone. So
// the journal holds no position: after any doubt, the target's log says how far the restore has come.
package restore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

// Mode says which offsets the records get.
type Mode string

// The modes.
const (
	Original   Mode = "original"    // Their own, in an empty partition.
	Renumber   Mode = "renumber"    // From 0, in an empty partition.
	Append     Mode = "append"      // Whichever come next, perhaps among other producers' records.
	GroupsOnly Mode = "groups-only" // They are there already, at their own offsets.
)

// Options say what to restore, and how.
type Options struct {
	Client     []kgo.Opt
	JournalDir string
	Logger     *slog.Logger

	Range     selection.Range
	RangeText string // As typed. A second run with the same text keeps the first one's offsets, though the clock or the store has moved on.
	AllowGaps bool
	Renames   excerpt.Renames

	Mode              Mode
	AbortedFiller     bool
	ReplicationFactor int16             // 0 for the saved one.
	TopicConfig       map[string]string // Over the saved settings. "" drops one, and excerpt.EmptyList empties it.
	RateLimit         int64             // In bytes a second, or 0.

	Groups          bool
	GroupNames      []string  // If any, only these groups.
	GroupsAt        time.Time // Zero for the latest offsets.
	OverwriteGroups bool      // Also set a group that has an offset in the target.
}

// Restore is a plan, and the means to carry it out.
type Restore struct {
	Topics []*Topic

	view    logread.Reader
	options Options
	cluster *cluster
	limiter *rate.Limiter
	bytes   atomic.Int64
}

// How many topics are set up, and how many partitions read or written, at once.
const (
	topicsAtOnce     = 16
	surveysAtOnce    = 4
	partitionsAtOnce = 64
)

// Prepare reads all of the selection, checks the target and makes a plan. It writes nothing.
// See Obstacle before Run, and call Close.
func Prepare(ctx context.Context, view logread.Reader, logs []replica.Log, options Options) (*Restore, error) {
	if err := options.Renames.Check(logs); err != nil {
		return nil, err
	}
	c, err := connect(ctx, options.Client)
	if err != nil {
		return nil, err
	}
	r := &Restore{view: view, options: options, cluster: c}
	if options.RateLimit > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(options.RateLimit), int(min(options.RateLimit/10+1, 1<<30)))
	}
	for _, logs := range excerpt.ByTopic(logs) {
		t := &Topic{Name: options.Renames.Of(logs[0].Topic)}
		for _, log := range logs {
			t.Partitions = append(t.Partitions, &Partition{Excerpt: excerpt.Excerpt{Log: log}, topic: t})
		}
		r.Topics = append(r.Topics, t)
	}
	if err := r.plan(ctx); err != nil {
		r.warnOfOwed()
		c.close()
		return nil, err
	}
	return r, nil
}

func (r *Restore) plan(ctx context.Context) error {
	if err := task.Each(ctx, r.Topics, topicsAtOnce, r.inspect); err != nil {
		return err
	}
	if err := r.checkRange(); err != nil {
		return err
	}
	if slices.ContainsFunc(r.Topics, (*Topic).loads) || r.options.Groups {
		if err := checkWritable(r.options.JournalDir); err != nil {
			return err
		}
	}
	if err := task.Each(ctx, r.Partitions(), surveysAtOnce, r.survey); err != nil {
		return err
	}
	if err := task.Each(ctx, r.Topics, topicsAtOnce, r.review); err != nil {
		return err
	}
	return r.reviewGroups(ctx)
}

// checkRange refuses a range that takes nothing, since its padding alone would use the topics up.
func (r *Restore) checkRange() error {
	all := r.Partitions()
	i := slices.IndexFunc(all, func(p *Partition) bool { return p.Misses() && !p.Resumed })
	if i < 0 || r.options.Mode == GroupsOnly || slices.ContainsFunc(all, func(p *Partition) bool { return p.From < p.To }) {
		return nil
	}
	log := all[i].Log
	return fmt.Errorf("no record is selected, although %s has the offsets %d:%d: check -o and --until", log.Identity, log.LogStart, log.LogEnd)
}

// Close closes the connections.
func (r *Restore) Close() { r.cluster.close() }

// Partitions returns those of every topic.
func (r *Restore) Partitions() (all []*Partition) {
	for _, t := range r.Topics {
		all = append(all, t.Partitions...)
	}
	return all
}

// Obstacle returns why the plan cannot be carried out, or nil.
func (r *Restore) Obstacle() error {
	var obstacles []error
	for _, t := range r.Topics {
		obstacles = append(obstacles, t.obstacles...)
	}
	return firstFew(obstacles)
}

// firstFew joins errors, one a line, and counts those that would scroll the first away.
func firstFew(errs []error) error {
	const shown = 5
	if len(errs) > shown {
		errs = append(errs[:shown:shown], fmt.Errorf("and %d more", len(errs)-shown))
	}
	return errors.Join(errs...)
}

// ParseTopicConfig reads the values of --topic-config.
func ParseTopicConfig(values []string) (map[string]string, error) {
	config := map[string]string{}
	for _, pair := range values {
		key, value, ok := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return nil, fmt.Errorf("--topic-config %q is not KEY=VALUE", pair)
		}
		// kafka-configs.sh wants a list in brackets, and Kafka itself wants it without.
		if value = strings.TrimSpace(value); strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
			value = excerpt.FromKafka(strings.TrimSpace(value[1 : len(value)-1]))
		}
		config[key] = value
	}
	return config, nil
}
