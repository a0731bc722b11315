//go:build unix

package kafkatest

import (
	"os/exec"
	"path/filepath"
	"slices"
)

// toolClasses maps the names of Kafka's scripts to their classes in 4.x.
var toolClasses = map[string]string{
	"acls":                "org.apache.kafka.tools.AclCommand",
	"configs":             "kafka.admin.ConfigCommand",
	"console-consumer":    "org.apache.kafka.tools.consumer.ConsoleConsumer",
	"console-producer":    "org.apache.kafka.tools.ConsoleProducer",
	"consumer-groups":     "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
	"consumer-perf-test":  "org.apache.kafka.tools.ConsumerPerformance",
	"delete-records":      "org.apache.kafka.tools.DeleteRecordsCommand",
	"dump-log":            "org.apache.kafka.tools.DumpLogSegments",
	"get-offsets":         "org.apache.kafka.tools.GetOffsetShell",
	"leader-election":     "org.apache.kafka.tools.LeaderElectionCommand",
	"mirror-maker":        "org.apache.kafka.connect.mirror.MirrorMaker",
	"producer-perf-test":  "org.apache.kafka.tools.ProducerPerformance",
	"reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
	"storage":             "kafka.tools.StorageTool",
	"topics":              "org.apache.kafka.tools.TopicCommand",
}

// Tool returns a command, not yet started, for one of Kafka's tools from this
// cluster's release. The name is a script's without "kafka-" and ".sh", such
// as "dump-log", or a Java class, which releases before 4.0 may need.
func (c *Cluster) Tool(name string, args ...string) *exec.Cmd {
	if class, ok := toolClasses[name]; ok {
		name = class
	}
	cmd := c.java([]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=error"}, name, args...)
	tether(cmd)
	return cmd
}

func (c *Cluster) server(class, configPath string) *exec.Cmd {
	flags := []string{
		"-Xms256m", "-Xmx1g", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		// Old releases unmap their indexes by reflection.
		"--add-opens=java.base/java.lang=ALL-UNNAMED",
		"--add-opens=java.base/java.nio=ALL-UNNAMED",
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
	}
	return c.java(append(flags, c.serverFlags...), class, configPath)
}

func (c *Cluster) java(flags []string, class string, args ...string) *exec.Cmd {
	common := []string{"-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", filepath.Join(c.libs, "*")}
	if !c.options.FullJIT {
		common = append(common, "-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote")
	}
	return exec.Command("java", slices.Concat(common, flags, []string{class}, args)...)
}
