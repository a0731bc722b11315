//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// catchUp mirrors a topic into a new store, and fails unless the store then holds all of the topic. The store
// stays until the next catch-up.
func (b *bench) catchUp(ctx context.Context, topic loadedTopic, flags ...string) (usage, error) {
	return b.catchUpWith(ctx, b.binary, b.cluster.Leader, topic, flags...)
}

// catchUpWith is like catchUp, with a choice of the binary and of the broker's address.
func (b *bench) catchUpWith(
	ctx context.Context, binary, bootstrap string, topic loadedTopic, flags ...string,
) (usage, error) {
	if err := os.RemoveAll(b.storeDir()); err != nil {
		return usage{}, err
	}

	var used usage
	args := append(b.mirrorArgs(topic, bootstrap, flags...), "--once")
	untilSynced, err := b.timeUntilSynced(func() (err error) {
		used, err = execute(ctx, nil, binary, args...)
		return err
	})
	if err != nil {
		return usage{}, err
	}
	used.elapsed = untilSynced

	logs, err := b.storedLogs(ctx, binary)
	if err != nil {
		return usage{}, err
	}
	var storedBytes int64
	for _, log := range logs {
		storedBytes += log.Bytes
	}
	if storedBytes != topic.bytes {
		return usage{}, fmt.Errorf("the store holds %d bytes of %d", storedBytes, topic.bytes)
	}
	return used, nil
}

// mirrorArgs puts a measure's own flags last, so that they win over the user's.
func (b *bench) mirrorArgs(topic loadedTopic, bootstrap string, flags ...string) []string {
	command := []string{"mirror", "-d", b.storeDir(), "-b", bootstrap, "-t", topic.topicName}
	return slices.Concat(command, b.mirrorFlags, flags)
}

// storedLog is the part of a line of "offsets --json" that the benchmark needs.
type storedLog struct {
	Partition int    `json:"partition"`
	LogEnd    int64  `json:"log_end_offset"`
	Bytes     int64  `json:"bytes"`
	State     string `json:"state"`
}

// storedLogs asks the binary that wrote the store, whose format may differ from this checkout's.
func (b *bench) storedLogs(ctx context.Context, binary string) ([]storedLog, error) {
	var output bytes.Buffer
	if _, err := execute(ctx, &output, binary, "offsets", "-d", b.storeDir(), "--json"); err != nil {
		return nil, err
	}

	var logs []storedLog
	decoder := json.NewDecoder(&output)
	for decoder.More() {
		var log storedLog
		if err := decoder.Decode(&log); err != nil {
			return nil, err
		}
		logs = append(logs, log)
	}
	return logs, nil
}

// These are the values of --memory that the measure "memory" tries, below and above the default.
const lowMemory, highMemory = "128MiB", "512MiB"

func (b *bench) measureMemory(ctx context.Context) error {
	topic, err := b.cluster.load(ctx, bulk, b.scale)
	if err != nil {
		return err
	}
	for _, size := range []string{lowMemory, highMemory} {
		if err := b.cluster.cacheSource(topic); err != nil {
			return err
		}
		used, err := b.catchUp(ctx, topic, "--memory", size)
		if err != nil {
			return err
		}
		setting := "--memory " + size
		b.figures.add(topic.name, mirrorMemory.with(setting), mebibytes(used.peakMemoryBytes))
		b.figures.add(topic.name, mirrorSpeed.with(setting), mebibytesPerSecond(topic.bytes, used.elapsed))
	}
	return nil
}

func (b *bench) measureCompression(ctx context.Context) error {
	for _, w := range slices.Concat(b.workloads, []workload{plainJSON}) {
		topic, err := b.cluster.load(ctx, w, b.scale)
		if err != nil {
			return err
		}
		for _, compression := range []string{"none", "fast", "zstd"} {
			if err := b.measureOneCompression(ctx, topic, compression); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) measureOneCompression(ctx context.Context, topic loadedTopic, compression string) error {
	if err := b.cluster.cacheSource(topic); err != nil {
		return err
	}
	used, err := b.catchUp(ctx, topic, "--compression", compression)
	if err != nil {
		return err
	}
	storeBytes, err := diskUsage(b.storeDir())
	if err != nil {
		return err
	}

	setting := "--compression " + compression
	b.figures.add(topic.name, storeSize.with(setting), float64(storeBytes)/float64(topic.bytes))
	b.figures.add(topic.name, mirrorSpeed.with(setting), mebibytesPerSecond(topic.bytes, used.elapsed))
	return nil
}

// diskUsage returns a directory's size in bytes. It counts blocks, as du does, so preallocated space counts.
func diskUsage(dir string) (int64, error) {
	var total int64
	err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		total += info.Sys().(*syscall.Stat_t).Blocks * kernelBlockBytes
		return nil
	})
	return total, err
}
