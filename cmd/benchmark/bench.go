//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// bench is one invocation: what to measure, where, and what has been found.
type bench struct {
	options
	*cluster
	scratch string
	figures figures
}

// measure goes on past a measure that fails, so that one failure does not cost the whole table.
func (b *bench) measure(ctx context.Context) error {
	var errs []error
	try := func(name string, wanted bool, measure func(context.Context) error) {
		if !wanted || ctx.Err() != nil {
			return
		}
		started := time.Now()
		if err := measure(ctx); err != nil {
			log.Printf("%s failed: %v", name, err)
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
		log.Printf("%s took %s", name, time.Since(started).Round(time.Second))
	}
	for _, w := range b.workloads {
		try(w.name, b.wants("mirror", "follower", "plain", "kcat", "read", "archive") || b.wants("delay") && w.name == bulk.name,
			func(ctx context.Context) error { return b.takeTurns(ctx, w) })
	}
	try("memory", b.wants("memory"), b.measureMemory)
	try("compression", b.wants("compression"), b.measureCompression)
	try("latency", b.wants("latency"), b.measureLatency)
	try("follow", b.wants("follow"), b.measureFollowing)
	try("idle", b.wants("idle"), b.measureIdle)
	// These come last, because the one empties the page cache and the other burdens the broker.
	try("large", b.wants("large"), b.measureLarge)
	try("many", b.wants("many"), b.measureMany)
	return errors.Join(append(errs, ctx.Err())...)
}

// stayUp loads the main workloads. A later run loads whatever else it needs, which then stays too.
func (b *bench) stayUp(ctx context.Context) error {
	if !b.owned {
		return fmt.Errorf("a cluster is already up at %s; leave out -stay to use it", b.Leader)
	}
	var names []string
	for _, w := range b.workloads {
		t, err := b.load(ctx, w, b.scale)
		if err == nil && b.wants("follower") {
			err = b.warmFollower(ctx, t)
		}
		if err != nil {
			return err
		}
		names = append(names, t.topic)
	}
	withdraw, err := b.publish(b.dir)
	if err != nil {
		return err
	}
	defer withdraw()
	fmt.Printf("bootstrap %s\ndelayed %s\ntopics %s\npid %d\n", b.Leader, b.Delayed, strings.Join(names, ","), os.Getpid())
	<-ctx.Done()
	return nil
}

func (b *bench) storeDir() string   { return filepath.Join(b.scratch, "store") }
func (b *bench) outputPath() string { return filepath.Join(b.scratch, "output") }

// timed times work up to the point at which all that it wrote is on the disk, and no earlier write.
func (b *bench) timed(work func() error) (time.Duration, error) {
	dir, err := os.Open(b.scratch)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return 0, err
	}
	started := time.Now()
	if err := work(); err != nil {
		return 0, err
	}
	err = unix.Syncfs(int(dir.Fd()))
	return time.Since(started), err
}

// timedToFile times work that writes a new file, which is then removed.
func (b *bench) timedToFile(work func(*os.File) error) (time.Duration, error) {
	file, err := os.Create(b.outputPath())
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	return b.timed(func() error { return work(file) })
}

const patience = 5 * time.Minute

// await polls until check returns nil. When it gives up, it returns the last reason.
func await(ctx context.Context, interval time.Duration, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if err := sleep(ctx, interval); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
