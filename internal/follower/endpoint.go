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

// source is the cluster that is mirrored. Tests put a model in its place.
type source interface {
	kmsg.Requestor // Sends to any broker.
	dial(address string) (endpoint, error)
	Close()
}

// endpoint is one fetcher's connections to one broker.
type endpoint interface {
	kmsg.Requestor

	// connectionCount returns how many connections have been attempted. A new connection may reach a broker
	// that has restarted with other data, so the fetcher must notice each one.
	connectionCount() int64

	Close()
}

// The range that kgo allows for its request timeout, and the most that it can be told to read.
const (
	minRequestTimeout = time.Second
	maxRequestTimeout = 15 * time.Minute
	maxResponseBytes  = 1 << 30
)

// kafkaSource is a real cluster. Only raw requests go through its clients: kgo's consumer is not used.
type kafkaSource struct {
	*kgo.Client
	options []kgo.Opt
}

func newKafkaSource(config Config) (source, error) {
	options := append(slices.Clone(config.Client),
		kgo.RequestRetries(0), // Retries are this package's job, because each must start the check again.
		kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(min(max(config.Fetch.SocketTimeout, minRequestTimeout), maxRequestTimeout)),
		kgo.BrokerMaxReadBytes(maxResponseBytes), // A response's first batch may exceed every limit (KIP-74).
	)
	client, err := kgo.NewClient(options...)
	return kafkaSource{Client: client, options: options}, err
}

// dial makes a client for each fetcher, because one kgo client keeps a single fetch connection to a broker.
func (s kafkaSource) dial(address string) (endpoint, error) {
	e := &kafkaEndpoint{}
	options := append(slices.Clone(s.options), kgo.SeedBrokers(address), kgo.WithHooks(e))

	var err error
	e.client, err = kgo.NewClient(options...)
	return e, err
}

// kafkaEndpoint is a client whose only seed broker is the broker to fetch from.
type kafkaEndpoint struct {
	client      *kgo.Client
	connections atomic.Int64
}

func (e *kafkaEndpoint) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return e.client.SeedBrokers()[0].Request(ctx, request)
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (e *kafkaEndpoint) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, _ error) {
	// kgo gives seeds negative ids. Connections to brokers that kgo has found by itself carry none of our requests.
	if broker.NodeID < 0 {
		e.connections.Add(1)
	}
}

func (e *kafkaEndpoint) connectionCount() int64 { return e.connections.Load() }

func (e *kafkaEndpoint) Close() { e.client.Close() }

// lastFetchByName is the last version of Fetch that names topics. Later versions carry only ids (KIP-516).
const lastFetchByName = 12

// fetchByName keeps a request to the versions that need no topic ids. kgo would otherwise choose the
// broker's highest version, even for a topic whose id is zero.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return lastFetchByName }
