//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// cacheSource reads the leader's segments of a topic into the page cache. Some kernels evict pages that have lain
// idle, and the first contender of a round would then do the reading for the others.
func (c *cluster) cacheSource(topic loadedTopic) error {
	return c.forEachSegment(topic, func(segment *os.File) error {
		_, err := io.Copy(io.Discard, segment)
		return err
	})
}

// evictSource drops the leader's segments of a topic from the page cache. The leader must then read from the disk,
// as it must for a topic that is too large to cache.
func (c *cluster) evictSource(topic loadedTopic) error {
	return c.forEachSegment(topic, func(segment *os.File) error {
		syncErr := segment.Sync() // The kernel drops only clean pages.
		return errors.Join(syncErr, unix.Fadvise(int(segment.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

func (c *cluster) forEachSegment(topic loadedTopic, visit func(segment *os.File) error) error {
	paths, _ := filepath.Glob(filepath.Join(c.LeaderData, topic.partitionDirPattern(), "*.log"))
	if len(paths) == 0 {
		return fmt.Errorf("%s has no segments of %s", c.LeaderData, topic.topicName)
	}
	for _, path := range paths {
		segment, err := os.Open(path)
		if err != nil {
			return err
		}
		visitErr := visit(segment)
		if err := errors.Join(visitErr, segment.Close()); err != nil {
			return err
		}
	}
	return nil
}
