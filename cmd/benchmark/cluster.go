//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/kafkatest"
)

const (
	leaderID   = 1 // This broker holds every workload.
	followerID = 2 // This broker is empty, except while it is being timed as a follower.

	// delayedRoundTrip is what the proxies add to each round trip.
	delayedRoundTrip = 50 * time.Millisecond

	// addressesFile is where -stay leaves the cluster's addresses, in the directory of -dir.
	addressesFile = "cluster.json"
)

// addresses is all that another invocation needs in order to use a cluster.
type addresses struct {
	Leader  string // The leader's address.
	Delayed string // The address of the proxy in front of the leader.

	Dir          string // The directory of the whole cluster.
	LeaderData   string // The leader's log directory.
	FollowerData string // The follower's log directory.
}

// A cluster is two Kafka brokers, started by this invocation or left up by another.
type cluster struct {
	addresses
	startedHere bool
	admin       *kadm.Client
	cleanups    []func() // close runs these in reverse order.
}

// openCluster uses the cluster that -stay has left up in dir, or else starts one.
func openCluster(ctx context.Context, dir string) (*cluster, error) {
	c := &cluster{}
	if published, ok := findRunningCluster(dir); ok {
		c.addresses = published
		log.Printf("using the cluster at %s", c.Leader)
	} else if err := c.launch(ctx, dir); err != nil {
		c.close()
		return nil, err
	}

	client, err := c.newClient()
	if err != nil {
		c.close()
		return nil, err
	}
	c.onClose(client.Close)
	c.admin = kadm.NewClient(client)
	c.admin.SetTimeoutMillis(int32(waitLimit.Milliseconds()))
	return c, nil
}

func (c *cluster) newClient() (*kgo.Client, error) {
	return kgo.NewClient(
		kgo.SeedBrokers(c.Leader),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RequestTimeoutOverhead(waitLimit),
		kgo.ProduceRequestTimeout(waitLimit))
}

// findRunningCluster also dials the leader, because an invocation that was killed leaves its file behind.
func findRunningCluster(dir string) (addresses, bool) {
	data, err := os.ReadFile(filepath.Join(dir, addressesFile))
	if err != nil {
		return addresses{}, false
	}
	var published addresses
	if err := json.Unmarshal(data, &published); err != nil {
		return addresses{}, false
	}
	conn, err := net.DialTimeout("tcp", published.Leader, time.Second)
	if err != nil {
		return addresses{}, false
	}
	return published, conn.Close() == nil
}

// publish lets later invocations find the cluster, until withdraw is called.
func (c *cluster) publish(dir string) (withdraw func(), err error) {
	data, err := json.Marshal(c.addresses)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, addressesFile)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return nil, err
	}
	return func() { _ = os.Remove(path) }, nil
}

func (c *cluster) launch(ctx context.Context, dir string) error {
	log.Printf("starting Kafka %s", kafkatest.DefaultVersion)
	c.startedHere = true
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	c.Dir, err = os.MkdirTemp(dir, "kafka-")
	if err != nil {
		return err
	}
	c.onClose(func() { _ = os.RemoveAll(c.Dir) })

	delayedPort, err := c.startProxies()
	if err != nil {
		return err
	}
	kafka, err := kafkatest.Launch(ctx, c.Dir, kafkatest.Options{
		Brokers:        2,
		FullJIT:        true,
		SessionTimeout: waitLimit, // A broker that is busy with thousands of new logs must not be fenced.
		Properties: map[string]string{
			"listeners":                      "{listeners},DELAYED://127.0.3.{id}:" + delayedPort,
			"advertised.listeners":           "PLAINTEXT://{addr},DELAYED://127.0.2.{id}:" + delayedPort,
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,DELAYED:PLAINTEXT,CONTROLLER:PLAINTEXT",
			"log.retention.ms":               "-1",

			// This speeds up loading. Nothing that is timed sends large requests.
			"socket.receive.buffer.bytes": "-1",

			// The follower's copy has to be gone before the next turn is timed.
			"log.segment.delete.delay.ms": "100",
			"log.initial.task.delay.ms":   "100",
		},
	})
	if err != nil {
		return err
	}
	c.onClose(kafka.Close)
	c.Leader = kafka.Addr(leaderID)
	c.LeaderData = kafka.DataDir(leaderID)
	c.FollowerData = kafka.DataDir(followerID)
	return nil
}

// startProxies starts a delaying proxy for each broker, and returns the port that they all use.
//
// A client connects to the addresses that the brokers advertise, so a proxy in front of the bootstrap address
// would soon be passed by. Each broker therefore has a second listener, DELAYED, which is bound to 127.0.3.ID and
// advertises its proxy at 127.0.2.ID.
func (c *cluster) startProxies() (port string, err error) {
	port = "0" // The kernel chooses for the first proxy.
	for _, id := range []int{leaderID, followerID} {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.2.%d:%s", id, port))
		if err != nil {
			return "", err
		}
		c.onClose(func() { _ = listener.Close() })
		if id == leaderID {
			c.Delayed = listener.Addr().String()
			_, port, _ = net.SplitHostPort(c.Delayed)
		}
		go proxy(listener, fmt.Sprintf("127.0.3.%d:%s", id, port), delayedRoundTrip/2)
	}
	return port, nil
}

func (c *cluster) onClose(cleanup func()) {
	c.cleanups = append(c.cleanups, cleanup)
}

func (c *cluster) close() {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
}
