package archive

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/archive/member"
	"replicate.example/replicate/internal/archive/reader"
	"replicate.example/replicate/internal/archive/uploader"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/task"
)

// These forward to the packages below.
type (
	Archive  = reader.Reader
	Archiver = uploader.Uploader
	Status   = uploader.Status
)

// These forward to the packages below.
const (
	Detach = uploader.Detach
	Memory = uploader.Memory
)

// These forward to the packages below.
var (
	ErrNoURL        = uploader.ErrNoURL
	Open            = reader.Open
	ParseRecipients = reader.ParseRecipients
	ReadIdentities  = reader.ReadIdentities
	WarnOfUnlisted  = reader.WarnOfOrphans
)

// Config is uploader.Config, with Group in place of Join.
type Config struct {
	URL            string
	Recipients     []string
	Plain          bool
	Retain         string
	PruneCompacted bool
	Interval       time.Duration
	Selection      selection.Filter
	Group          *Group
	Logger         *slog.Logger
	Fail           func(error)
}

// Group is member.Config.
type Group struct {
	Name             string
	Client           []kgo.Opt
	AcceptNewCluster bool
	Ready            func() error
	Fetcher          member.Fetcher
}

// Start is uploader.Start.
func Start(ctx context.Context, store *logstore.Store, c Config) (*Archiver, error) {
	config := uploader.Config{
		URL: c.URL, Recipients: c.Recipients, Plain: c.Plain, Retain: c.Retain, PruneCompacted: c.PruneCompacted,
		Interval: c.Interval, Selection: c.Selection, Logger: c.Logger, Fail: c.Fail,
	}
	if g := c.Group; g != nil {
		config.Join = member.Config{
			Name: g.Name, Client: g.Client, AcceptNewCluster: g.AcceptNewCluster, Fetcher: g.Fetcher,
			Selection: c.Selection, Store: store, Logger: c.Logger,
			AwaitReady: func(ctx context.Context) error {
				for g.Ready() != nil && task.Pause(ctx, 50*time.Millisecond) {
				}
				return ctx.Err()
			},
		}.Join
	}
	return uploader.Start(ctx, store, config)
}
