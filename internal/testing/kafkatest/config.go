//go:build unix

package kafkatest

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// kafkaConfig returns the properties of a broker or a KRaft controller.
func (c *Cluster) kafkaConfig(n *node) map[string]string {
	id := strconv.Itoa(int(n.id))
	replicas := strconv.Itoa(min(c.options.Brokers, 3))
	session := strconv.FormatInt(c.options.SessionTimeout.Milliseconds(), 10)
	config := map[string]string{
		"listeners":                 "PLAINTEXT://" + n.addr,
		"log.dirs":                  n.path("data"),
		"auto.create.topics.enable": "false",
		"delete.topic.enable":       "true",

		// The defaults suit production, and would make each test wait or swell.
		"group.initial.rebalance.delay.ms":         "0",
		"log.cleaner.dedupe.buffer.size":           strconv.Itoa(8 << 20),
		"offsets.topic.num.partitions":             "3",
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.min.isr":            "1",
		"transaction.state.log.num.partitions":     "3",
		"transaction.state.log.replication.factor": replicas,
	}
	if c.usesZooKeeper() {
		config["broker.id"] = id
		config["zookeeper.connect"] = c.quorumAddr
		config["zookeeper.connection.timeout.ms"] = "60000"
		config["zookeeper.session.timeout.ms"] = session
	} else {
		config["node.id"] = id
		config["controller.listener.names"] = "CONTROLLER"
		config["controller.quorum.voters"] = fmt.Sprintf("%d@%s", c.nodes[0].id, c.quorumAddr)
		config["broker.session.timeout.ms"] = session
		config["broker.heartbeat.interval.ms"] = strconv.FormatInt(min(500, c.options.SessionTimeout.Milliseconds()/4), 10)
		switch {
		case n.id == quorumID:
			config["process.roles"] = "controller"
			config["listeners"] = "CONTROLLER://" + c.quorumAddr
			return config
		case n == c.nodes[0]:
			config["process.roles"] = "broker,controller"
			config["listeners"] += ",CONTROLLER://" + c.quorumAddr
		default:
			config["process.roles"] = "broker"
		}
	}
	fill := strings.NewReplacer("{id}", id, "{addr}", n.addr, "{listeners}", config["listeners"])
	for key, value := range c.options.Properties {
		config[key] = fill.Replace(value)
	}
	return config
}

func zooKeeperConfig(n *node) map[string]string {
	host, port, _ := strings.Cut(n.addr, ":")
	return map[string]string{
		"dataDir":                n.path("data"),
		"clientPortAddress":      host,
		"clientPort":             port,
		"tickTime":               "500",
		"maxSessionTimeout":      "120000",
		"forceSync":              "no",
		"admin.enableServer":     "false",
		"4lw.commands.whitelist": "dump",
	}
}

func writeProperties(path string, properties map[string]string) error {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		fmt.Fprintf(&b, "%s=%s\n", key, strings.ReplaceAll(properties[key], `\`, `\\`))
	}
	return os.WriteFile(path, []byte(b.String()), 0o600)
}
