// Package follower follows Kafka partitions into a store, as a broker's replica fetcher follows a leader.
//
// It fetches as a consumer, so Read and Describe on the topics are all that it needs.
package follower

import (
	"cmp"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/logstore/retention"
)

// Config says what to mirror and how. Client, and Topics or Include, are required.
type Config struct {
	// Client holds the seed brokers, and any TLS and SASL options.
	Client []kgo.Opt

	Topics     []string       // Mirrored by name.
	Include    *regexp.Regexp // Topics that match are mirrored too, except for internal ones.
	Exclude    *regexp.Regexp // Topics that match are left out of Include.
	Partitions []int32        // If set, only these partitions of each topic.

	// Start is where a log starts if the first look at the cluster finds its partition new to the store.
	// Partitions and generations that appear later start at their beginning.
	Start Start

	// Retention, if set, becomes the store's policy once the cluster has been recognised.
	Retention *retention.Policy

	// AcceptNewCluster lets the store be bound to a cluster with another id. Each log then starts a new generation.
	AcceptNewCluster bool

	Fetch     FetchConfig
	Memory    int64 // The bytes that all replies in flight share. The default is 96 MiB.
	RateLimit int64 // Bytes a second over all fetchers, or 0 for no limit.

	Logger   *slog.Logger
	Observer Observer

	// Explain, if set, may add advice to a connection error before it is shown.
	Explain func(error) error
}

// Start is a position in a source partition. The zero value is its beginning.
// A position outside the partition means the nearer end.
type Start struct {
	Offset  int64
	FromEnd bool      // Offset counts back from the high watermark.
	Time    time.Time // If set, the first offset with this timestamp or a later one.
}

// FetchConfig holds the settings of Kafka's own follower. Zero means the default.
type FetchConfig struct {
	MaxBytes         int32         // replica.fetch.max.bytes, 12 MiB.
	ResponseMaxBytes int32         // replica.fetch.response.max.bytes, 4 to 12 MiB by the round trip; Config.Memory may lower it.
	MinBytes         int32         // replica.fetch.min.bytes, 1.
	MaxWait          time.Duration // replica.fetch.wait.max.ms, 1 s.
	Backoff          time.Duration // replica.fetch.backoff.ms, 500 ms.
	SocketTimeout    time.Duration // replica.socket.timeout.ms, 20 s.
	MetadataMaxAge   time.Duration // metadata.max.age.ms, 15 s.
	Fetchers         int           // num.replica.fetchers, 8 for each source broker.
}

// Observer is told what the fetchers do. Its functions may be nil, are called concurrently and must not block.
type Observer struct {
	Fetched func(bytes int64, took time.Duration) // After each fetch reply.
	Failed  func(code string)                     // With Kafka's name for an error, or NETWORK, BAD_BATCH, LOW_SPACE or OTHER.
}

func (c Config) withDefaults() (Config, error) {
	f := &c.Fetch
	switch {
	case len(c.Topics) == 0 && c.Include == nil:
		return c, errors.New("no topics to mirror: name some, or give a pattern")
	case min(f.MaxBytes, f.ResponseMaxBytes, f.MinBytes) < 0 || min(f.MaxWait, f.Backoff, f.SocketTimeout, f.MetadataMaxAge) < 0 ||
		f.Fetchers < 0 || min(c.Memory, c.RateLimit, c.Start.Offset) < 0:
		return c, errors.New("a size, a count, an offset or a time in the configuration is negative")
	}
	f.MaxBytes = cmp.Or(f.MaxBytes, 12<<20)
	f.MinBytes = cmp.Or(f.MinBytes, 1)
	f.MaxWait = cmp.Or(f.MaxWait, time.Second)
	f.Backoff = cmp.Or(f.Backoff, 500*time.Millisecond)
	f.SocketTimeout = cmp.Or(f.SocketTimeout, 20*time.Second)
	f.MetadataMaxAge = cmp.Or(f.MetadataMaxAge, 15*time.Second)
	f.Fetchers = cmp.Or(f.Fetchers, 8)
	c.Memory = cmp.Or(c.Memory, 96<<20)
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.Explain == nil {
		c.Explain = func(err error) error { return err }
	}
	if c.Observer.Fetched == nil {
		c.Observer.Fetched = func(int64, time.Duration) {}
	}
	if c.Observer.Failed == nil {
		c.Observer.Failed = func(string) {}
	}
	return c, nil
}

func (c Config) selects(topic string, internal bool) bool {
	if _, named := slices.BinarySearch(c.Topics, topic); named {
		return true
	}
	return c.Include != nil && !internal && c.Include.MatchString(topic) && (c.Exclude == nil || !c.Exclude.MatchString(topic))
}
