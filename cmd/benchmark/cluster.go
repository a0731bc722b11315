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
	leaderID   = 1 // Holds every workload.
	followerID = 2

	roundTrip     = 50 * time.Millisecond
	addressesFile = "cluster.json"
)

// addresses is all that another invocation needs in order to use a cluster.
type addresses struct {
	Leader, Delayed               string
	Dir, LeaderData, FollowerData string
}

type cluster struct {
	addresses
	owned    bool
	admin    *kadm.Client
	cleanups []func()
}

// openCluster uses the cluster that -stay has left up in dir, or else starts one.
func openCluster(ctx context.Context, dir string) (c *cluster, err error) {
	c = &cluster{}
	if c.find(dir) {
		log.Printf("using the cluster at %s", c.Leader)
	} else if err := c.launch(ctx, dir); err != nil {
		c.close()
		return nil, err
	}
	client, err := c.client()
	if err != nil {
		c.close()
		return nil, err
	}
	c.admin = kadm.NewClient(client)
	c.admin.SetTimeoutMillis(int32(patience.Milliseconds()))
	c.cleanups = append(c.cleanups, client.Close)
	return c, nil
}

func (c *cluster) client() (*kgo.Client, error) {
	return kgo.NewClient(kgo.SeedBrokers(c.Leader), kgo.DisableClientMetrics(), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RequestTimeoutOverhead(patience), kgo.ProduceRequestTimeout(patience))
}

func (c *cluster) find(dir string) bool {
	data, err := os.ReadFile(filepath.Join(dir, addressesFile))
	if err != nil || json.Unmarshal(data, &c.addresses) != nil {
		return false
	}
	conn, err := net.DialTimeout("tcp", c.Leader, time.Second)
	return err == nil && conn.Close() == nil
}

func (c *cluster) publish(dir string) (withdraw func(), err error) {
	path := filepath.Join(dir, addressesFile)
	data, err := json.Marshal(c.addresses)
	if err != nil {
		return nil, err
	}
	return func() { _ = os.Remove(path) }, os.WriteFile(path, data, 0o600)
}

func (c *cluster) launch(ctx context.Context, dir string) (err error) {
	log.Printf("starting Kafka %s", kafkatest.DefaultVersion)
	c.owned = true
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if c.Dir, err = os.MkdirTemp(dir, "kafka-"); err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, func() { _ = os.RemoveAll(c.Dir) })

	// Clients go where a broker says it is, so each has a second listener that advertises its proxy.
	// One port serves them all, on loopback addresses that end in the broker's id.
	port := "0"
	for _, id := range []int{leaderID, followerID} {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.2.%d:%s", id, port))
		if err != nil {
			return err
		}
		c.cleanups = append(c.cleanups, func() { _ = listener.Close() })
		if id == leaderID {
			c.Delayed = listener.Addr().String()
			_, port, _ = net.SplitHostPort(c.Delayed)
		}
		go proxy(listener, fmt.Sprintf("127.0.3.%d:%s", id, port), roundTrip/2)
	}
	kafka, err := kafkatest.Launch(ctx, c.Dir, kafkatest.Options{
		Brokers: 2, FullJIT: true,
		SessionTimeout: patience, // A broker that is busy with thousands of new logs must not be fenced.
		Properties: map[string]string{
			"listeners":                      "{listeners},DELAYED://127.0.3.{id}:" + port,
			"advertised.listeners":           "PLAINTEXT://{addr},DELAYED://127.0.2.{id}:" + port,
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,DELAYED:PLAINTEXT,CONTROLLER:PLAINTEXT",
			"log.retention.ms":               "-1",
			"socket.receive.buffer.bytes":    "-1", // Speeds up loading. Nothing that is timed sends large requests.
			// The follower's copy has to be gone before the next turn is timed.
			"log.segment.delete.delay.ms": "100",
			"log.initial.task.delay.ms":   "100",
		},
	})
	if err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, kafka.Close)
	c.Leader, c.LeaderData, c.FollowerData = kafka.Addr(leaderID), kafka.DataDir(leaderID), kafka.DataDir(followerID)
	return nil
}

func (c *cluster) close() {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
}
