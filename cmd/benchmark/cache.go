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

// cacheSource reads the leader's log into the page cache. Some kernels evict what has lain idle, and the
// first contender of a round would then do the reading for the others.
func (c *cluster) cacheSource(t loaded) error {
	return c.eachSegment(t, func(f *os.File) error {
		_, err := io.Copy(io.Discard, f)
		return err
	})
}

// evictSource makes the leader read its log from the disk, as it must one that is too large to cache.
func (c *cluster) evictSource(t loaded) error {
	return c.eachSegment(t, func(f *os.File) error {
		return errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

func (c *cluster) eachSegment(t loaded, do func(*os.File) error) error {
	names, _ := filepath.Glob(filepath.Join(c.LeaderData, t.topic+"-[0-9]*", "*.log"))
	if len(names) == 0 {
		return fmt.Errorf("%s has no segments of %s", c.LeaderData, t.topic)
	}
	for _, name := range names {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(do(f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
