package follower

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// source is the cluster. Tests put a model in its place.
type source interface {
	kmsg.Requestor // To any broker.
	dial(address string) (endpoint, error)
	Close()
}

// endpoint is one fetcher's connections to one broker.
type endpoint interface {
	kmsg.Requestor
	// connects counts the connections made. A new one may reach a broker that has restarted with other data.
	connects() int64
	Close()
}

type kafkaSource struct {
	*kgo.Client
	options []kgo.Opt
}

func newKafkaSource(c Config) (source, error) {
	options := append(slices.Clone(c.Client),
		kgo.RequestRetries(0), kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(min(max(c.Fetch.SocketTimeout, time.Second), 15*time.Minute)),
		kgo.BrokerMaxReadBytes(1<<30)) // The first batch of a reply may exceed every limit.
	client, err := kgo.NewClient(options...)
	return kafkaSource{client, options}, err
}

// dial makes a client for the one broker, because kgo keeps a single fetch connection to each.
func (s kafkaSource) dial(address string) (endpoint, error) {
	e := &kafkaEndpoint{}
	var err error
	e.client, err = kgo.NewClient(append(slices.Clone(s.options), kgo.SeedBrokers(address), kgo.WithHooks(e))...)
	return e, err
}

type kafkaEndpoint struct {
	client *kgo.Client
	count  atomic.Int64
}

func (e *kafkaEndpoint) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return e.client.SeedBrokers()[0].Request(ctx, request)
}

func (e *kafkaEndpoint) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, _ error) {
	if broker.NodeID < 0 { // The seed, not a broker that kgo has found by itself.
		e.count.Add(1)
	}
}

func (e *kafkaEndpoint) connects() int64 { return e.count.Load() }
func (e *kafkaEndpoint) Close()          { e.client.Close() }

const lastFetchByName = 12

// fetchByName keeps a fetch to the versions that need no topic ids.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return lastFetchByName }
