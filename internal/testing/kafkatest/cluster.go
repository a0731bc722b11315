//go:build unix

package kafkatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// Options describes a cluster. The zero value is one broker of DefaultVersion.
type Options struct {
	// Version is a Kafka release, such as one of Versions. Before 3.0 it runs with ZooKeeper.
	Version string
	// Brokers is how many to start. Their ids count from 1.
	Brokers int
	// Properties go to every broker, over the harness's own. In a value, {id},
	// {addr} and {listeners} stand for that broker's id, address and default listeners.
	Properties map[string]string
	// SessionTimeout is how long a silent broker stays in the cluster: by
	// default 4 s, or 6 s with ZooKeeper.
	SessionTimeout time.Duration
	// FullJIT trades a quick start for top speed, as benchmarks need.
	FullJIT bool
}

// quorumID is the node id of ZooKeeper or of a separate KRaft controller.
const quorumID = 0

// A Cluster is a set of running Kafka brokers. It is safe for concurrent use,
// except that calls which stop or start one broker must not overlap.
// Methods that take a broker id panic if there is no such broker.
type Cluster struct {
	options     Options
	libs        string
	serverFlags []string
	quorumAddr  string
	nodes       []*node // The first one holds the cluster's metadata.

	mu       sync.Mutex
	cleanups []func()
}

// Start launches a cluster that lasts as long as the test, and shows the end
// of each server's log if the test fails.
func Start(tb testing.TB, options Options) *Cluster {
	tb.Helper()
	c, err := Launch(tb.Context(), tb.TempDir(), options)
	if err != nil {
		tb.Fatal(err)
	}
	c.closeAfter(tb)
	return c
}

func (c *Cluster) closeAfter(tb testing.TB) {
	tb.Cleanup(func() {
		if tb.Failed() {
			for _, n := range c.nodes {
				if p := n.process.Load(); p != nil {
					tb.Logf("the log of node %d ends with:\n%s", n.id, p.tail())
				}
			}
		}
		c.Close()
	})
}

// Launch starts a cluster with its files under dir, and returns once every
// broker serves. The context bounds only the start; call Close to end it.
func Launch(ctx context.Context, dir string, options Options) (*Cluster, error) {
	c := newCluster(options)
	if err := c.launch(ctx, dir); err != nil {
		return nil, err
	}
	return c, nil
}

func newCluster(options Options) *Cluster {
	options.Version = cmp.Or(options.Version, DefaultVersion)
	options.Brokers = max(options.Brokers, 1)
	session := 4 * time.Second
	if needsZooKeeper(options.Version) {
		session = 6 * time.Second
	}
	options.SessionTimeout = cmp.Or(options.SessionTimeout, session)
	return &Cluster{options: options}
}

func (c *Cluster) launch(ctx context.Context, dir string) (err error) {
	defer func() {
		if err != nil {
			c.Close()
			err = fmt.Errorf("start Kafka %s: %w", c.options.Version, err)
		}
	}()
	if _, err := exec.LookPath("java"); err != nil {
		return fmt.Errorf("%w: install Java 17", err)
	}
	if c.libs, err = jars(ctx, c.options.Version); err != nil {
		return err
	}
	if err := c.layOut(dir); err != nil {
		return err
	}
	clusterID := newClusterID()
	group, starting := errgroup.WithContext(ctx)
	for _, n := range c.nodes {
		group.Go(func() error {
			if err := c.prepare(n, clusterID); err != nil {
				return err
			}
			return c.run(starting, n)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return c.awaitBrokers(ctx)
}

// layOut gives each node a directory and an address. A lone KRaft broker is
// its own controller; several get a separate one, so that any of them may die.
func (c *Cluster) layOut(dir string) (err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	if c.quorumAddr, err = c.reserveAddr(); err != nil {
		return err
	}
	first := 1
	if c.usesZooKeeper() || c.options.Brokers > 1 {
		first = quorumID
	}
	for id := first; id <= c.options.Brokers; id++ {
		n := &node{id: int32(id), dir: filepath.Join(dir, "node-"+strconv.Itoa(id)), addr: c.quorumAddr}
		if err := os.Mkdir(n.dir, 0o750); err != nil {
			return err
		}
		if id != quorumID {
			if n.addr, err = c.reserveAddr(); err != nil {
				return err
			}
		}
		c.nodes = append(c.nodes, n)
	}
	return nil
}

func (c *Cluster) reserveAddr() (string, error) {
	p, err := reservePort()
	if err != nil {
		return "", err
	}
	c.onClose(p.release)
	return p.addr(), nil
}

func newClusterID() string {
	var id [16]byte
	_, _ = rand.Read(id[1:]) // A zero first byte keeps a leading "-" out of the text.
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func (c *Cluster) usesZooKeeper() bool { return needsZooKeeper(c.options.Version) }

func (c *Cluster) onClose(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanups = append(c.cleanups, f)
}

// Close kills every server and closes the clients from Client. The files stay.
func (c *Cluster) Close() {
	for _, n := range c.nodes {
		_ = n.process.Load().end(syscall.SIGKILL)
	}
	c.mu.Lock()
	cleanups := c.cleanups
	c.cleanups = nil
	c.mu.Unlock()
	for _, f := range cleanups {
		f()
	}
}

// Version returns the Kafka release that the cluster runs.
func (c *Cluster) Version() string { return c.options.Version }

// Bootstrap returns every broker's address, separated by commas.
func (c *Cluster) Bootstrap() string {
	var addrs []string
	for _, n := range c.brokers() {
		addrs = append(addrs, n.addr)
	}
	return strings.Join(addrs, ",")
}

// Addr returns a broker's address, which it keeps across restarts.
func (c *Cluster) Addr(id int32) string { return c.broker(id).addr }

// DataDir returns a broker's log directory.
func (c *Cluster) DataDir(id int32) string { return c.broker(id).path("data") }

// Client returns a new client of the cluster, which Close closes if the caller has not.
func (c *Cluster) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	base := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(c.Bootstrap(), ",")...),
		kgo.MetadataMinAge(100 * time.Millisecond), // Tests move leaders far more often than production.
	}
	client, err := kgo.NewClient(append(base, opts...)...)
	if err != nil {
		return nil, err
	}
	c.onClose(client.Close)
	return client, nil
}

// Segments returns a broker's .log files of one partition, back to back in offset order.
func (c *Cluster) Segments(id int32, topic string, partition int32) ([]byte, error) {
	dir := filepath.Join(c.DataDir(id), fmt.Sprintf("%s-%d", topic, partition))
	entries, err := os.ReadDir(dir) // Sorted by name, which is the zero-padded base offset.
	if err != nil {
		return nil, err
	}
	var all []byte
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".log" {
			continue
		}
		segment, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		all = append(all, segment...)
	}
	return all, nil
}

func (c *Cluster) brokers() []*node { return c.nodes[len(c.nodes)-c.options.Brokers:] }

func (c *Cluster) broker(id int32) *node {
	if id < 1 || int(id) > c.options.Brokers {
		panic(fmt.Sprintf("kafkatest: no broker %d in a cluster of %d", id, c.options.Brokers))
	}
	return c.brokers()[id-1]
}
