//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// A node is a broker, a controller or ZooKeeper, across all of its runs.
type node struct {
	id      int32
	dir     string
	addr    string
	process atomic.Pointer[process] // The latest run; nil before the first.
	paused  atomic.Bool
}

const configFile = "server.properties"

var startedLine = regexp.MustCompile(`Kafka ?(Raft)?Server[^\n]*\],? (started|Kafka Server started)`)

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *node) answers() bool { return n.process.Load().running() && !n.paused.Load() }

// prepare writes what a node needs for its first run.
func (c *Cluster) prepare(n *node, clusterID string) error {
	if c.usesZooKeeper() && n.id == quorumID {
		return writeProperties(n.path(configFile), zooKeeperConfig(n))
	}
	if err := writeProperties(n.path(configFile), c.kafkaConfig(n)); err != nil || c.usesZooKeeper() {
		return err
	}
	if n == c.nodes[0] {
		out, err := c.Tool("storage", "format", "--cluster-id", clusterID, "--config", n.path(configFile)).CombinedOutput()
		if err != nil {
			return fmt.Errorf("format node %d: %w\n%s", n.id, err, out)
		}
		return nil
	}
	// A broker needs only this file, which saves starting a JVM to format it.
	if err := os.Mkdir(n.path("data"), 0o750); err != nil {
		return err
	}
	return writeProperties(n.path("data/meta.properties"),
		map[string]string{"version": "1", "cluster.id": clusterID, "node.id": strconv.Itoa(int(n.id))})
}

// run starts a node and waits until it serves.
func (c *Cluster) run(ctx context.Context, n *node) error {
	class := "kafka.Kafka"
	isZooKeeper := c.usesZooKeeper() && n.id == quorumID
	if isZooKeeper {
		class = "org.apache.zookeeper.server.ZooKeeperServerMain"
	} else if c.usesZooKeeper() {
		if err := poll(ctx, func(ctx context.Context) error { return c.checkUnregistered(ctx, n.id) }); err != nil {
			return err
		}
	}
	p, err := spawn(c.server(class, n.path(configFile)), n.path("server.log"))
	if err != nil {
		return err
	}
	n.process.Store(p)
	n.paused.Store(false)
	return p.awaitReady(ctx, func(ctx context.Context) error {
		if isZooKeeper {
			return c.checkUnregistered(ctx, n.id)
		}
		if !startedLine.Match(p.output()) {
			return fmt.Errorf("node %d has not started", n.id)
		}
		return nil
	})
}

// checkUnregistered succeeds when ZooKeeper serves and holds no session of the
// broker. A killed broker's session lingers, and would make its next run exit.
func (c *Cluster) checkUnregistered(ctx context.Context, id int32) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.quorumAddr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "dump"); err != nil {
		return err
	}
	dump, err := io.ReadAll(conn)
	switch {
	case err != nil:
		return err
	case !strings.Contains(string(dump), "Ephemerals"):
		return errors.New("ZooKeeper is not serving")
	case slices.Contains(strings.Fields(string(dump)), fmt.Sprintf("/brokers/ids/%d", id)):
		return fmt.Errorf("broker %d is still registered in ZooKeeper", id)
	}
	return nil
}

// Stop shuts a broker down cleanly and waits for it to exit.
func (c *Cluster) Stop(id int32) error { return c.broker(id).process.Load().end(syscall.SIGTERM) }

// Kill ends a broker with SIGKILL and waits for it to exit.
func (c *Cluster) Kill(id int32) error { return c.broker(id).process.Load().end(syscall.SIGKILL) }

// Restart starts a broker again, after a clean stop if it still runs, and waits until it serves.
func (c *Cluster) Restart(id int32) error {
	if err := c.Stop(id); err != nil {
		return err
	}
	if err := c.run(context.Background(), c.broker(id)); err != nil {
		return err
	}
	return c.awaitBrokers(context.Background())
}

// Pause freezes a broker. Its connections stay open and silent, and the
// cluster drops it after SessionTimeout.
func (c *Cluster) Pause(id int32) error {
	n := c.broker(id)
	if n.paused.Swap(true) {
		return nil
	}
	return n.process.Load().freeze()
}

// Resume thaws a paused broker.
func (c *Cluster) Resume(id int32) error {
	n := c.broker(id)
	n.paused.Store(false)
	return n.process.Load().cmd.Process.Signal(syscall.SIGCONT)
}
