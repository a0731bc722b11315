//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// takeTurns interleaves the contenders, so that a slow spell of the machine falls on them all.
func (b *bench) takeTurns(ctx context.Context, w workload) error {
	t, err := b.load(ctx, w, b.scale)
	if err != nil {
		return err
	}
	if b.wants("follower") {
		if err := b.warmFollower(ctx, t); err != nil {
			return err
		}
	}
	_, decoded := decodedTail(t)
	delay := b.wants("delay") && w.name == bulk.name
	turns := []struct {
		wanted   bool
		quantity quantity
		bytes    int64
		time     func(context.Context, loaded) (time.Duration, error)
	}{
		{b.wants("mirror", "read", "archive") || delay, mirrorSpeed, t.bytes, b.timeMirror},
		{b.wants("read"), rawSpeed, t.bytes, b.timeReader("dump", "--raw")},
		{b.wants("read"), verifySpeed, t.bytes, b.timeReader("verify")},
		{b.wants("read") && w.name == events.name, dumpSpeed, decoded, b.timeDump},
		{b.wants("archive"), archivedSpeed, t.bytes, b.timeArchiving},
		{b.wants("follower"), followerSpeed, t.bytes, b.timeFollower},
		{b.wants("plain"), plainSpeed, t.bytes, b.timePlainFile},
		{b.wants("kcat"), kcatSpeed, decoded, b.timeKcat},
		{delay, delayedSpeed, t.bytes, func(ctx context.Context, t loaded) (time.Duration, error) {
			used, err := b.catchUp(ctx, t, b.Delayed)
			return used.took, err
		}},
	}
	b.figures.add(t.name, logSize, mebibytes(t.bytes))
	compared := b.baseline != "" && b.wants("mirror")
	for round := range b.rounds {
		// The baseline goes first in every other round, so that neither binary always follows the other.
		if compared && round%2 == 0 {
			if err := b.measureBaseline(ctx, t); err != nil {
				return err
			}
		}
		for _, turn := range turns {
			if !turn.wanted {
				continue
			}
			if err := b.cacheSource(t); err != nil {
				return err
			}
			took, err := turn.time(ctx, t)
			if err != nil {
				return fmt.Errorf("%s: %w", turn.quantity.name, err)
			}
			b.figures.add(t.name, turn.quantity, speed(turn.bytes, took))
		}
		if compared && round%2 == 1 {
			if err := b.measureBaseline(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) measureBaseline(ctx context.Context, t loaded) error {
	if err := b.cacheSource(t); err != nil {
		return err
	}
	other := *b
	other.binary = b.baseline
	used, err := other.catchUp(ctx, t, b.Leader)
	if err != nil {
		return fmt.Errorf("baseline: %w", err)
	}
	b.figures.add(t.name, baselineSpeed, speed(t.bytes, used.took))
	b.figures.add(t.name, baselineMemory, mebibytes(used.peak))
	b.figures.add(t.name, baselineCPU, used.cpu.Seconds())
	return nil
}

func (b *bench) timeMirror(ctx context.Context, t loaded) (time.Duration, error) {
	used, err := b.catchUp(ctx, t, b.Leader)
	if err == nil {
		b.figures.add(t.name, catchUpWrites, float64(used.written)/float64(t.bytes))
		b.figures.add(t.name, mirrorMemory, mebibytes(used.peak))
		b.figures.add(t.name, mirrorCPU, used.cpu.Seconds())
	}
	return used.took, err
}

// timeArchiving lasts until the archive is complete.
func (b *bench) timeArchiving(ctx context.Context, t loaded) (time.Duration, error) {
	parent, err := filepath.Abs(cmp.Or(b.archiveDir, b.scratch))
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp(parent, "archive-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	used, err := b.catchUp(ctx, t, b.Leader, "--archive", "file://"+dir)
	if err != nil {
		return 0, err
	}
	if size, err := diskUsage(dir); err != nil || size < t.bytes {
		return 0, errors.Join(err, fmt.Errorf("the archive holds %d bytes of %d", size, t.bytes))
	}
	b.figures.add(t.name, mirrorMemory.with("an archive"), mebibytes(used.peak))
	return used.took, nil
}

func (b *bench) mirrorArgs(t loaded, bootstrap string, flags ...string) []string {
	return slices.Concat([]string{"mirror", "-d", b.storeDir(), "-b", bootstrap, "-t", t.topic}, b.mirrorFlags, flags)
}

// catchUp mirrors the topic into a new store, and fails unless the store then holds all of it.
func (b *bench) catchUp(ctx context.Context, t loaded, bootstrap string, flags ...string) (used usage, err error) {
	if err := os.RemoveAll(b.storeDir()); err != nil {
		return used, err
	}
	took, err := b.timed(func() (err error) {
		used, err = execute(ctx, nil, b.binary, append(b.mirrorArgs(t, bootstrap, flags...), "--once")...)
		return err
	})
	if err != nil {
		return used, err
	}
	used.took = took
	logs, err := b.storedLogs(ctx)
	if err != nil {
		return used, err
	}
	var stored int64
	for _, log := range logs {
		stored += log.Bytes
	}
	if stored != t.bytes {
		return used, fmt.Errorf("the store holds %d bytes of %d", stored, t.bytes)
	}
	return used, nil
}

type storedLog struct {
	Partition int    `json:"partition"`
	End       int64  `json:"log_end_offset"`
	Bytes     int64  `json:"bytes"`
	State     string `json:"state"`
}

// storedLogs asks the binary under test, whose format may differ from this checkout's.
func (b *bench) storedLogs(ctx context.Context) (logs []storedLog, err error) {
	var out bytes.Buffer
	if _, err := execute(ctx, &out, b.binary, "offsets", "-d", b.storeDir(), "--json"); err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(&out); decoder.More(); {
		var log storedLog
		if err := decoder.Decode(&log); err != nil {
			return nil, err
		}
		logs = append(logs, log)
	}
	return logs, nil
}

func (b *bench) timeReader(args ...string) func(context.Context, loaded) (time.Duration, error) {
	return func(ctx context.Context, t loaded) (time.Duration, error) {
		used, err := execute(ctx, nil, b.binary, append(slices.Clip(args), "-d", b.storeDir(), "-t", t.topic)...)
		return used.took, err
	}
}

// timeDump decodes the records that kcat does, and likewise writes them to a file.
func (b *bench) timeDump(ctx context.Context, t loaded) (time.Duration, error) {
	records, _ := decodedTail(t)
	return b.timedToFile(func(file *os.File) error {
		_, err := execute(ctx, file, b.binary, "dump", "-d", b.storeDir(), "-t", t.topic, "-o", fmt.Sprint(-records))
		return err
	})
}

var memorySettings = [2]string{"128MiB", "512MiB"}

func (b *bench) measureMemory(ctx context.Context) error {
	t, err := b.load(ctx, bulk, b.scale)
	if err != nil {
		return err
	}
	for _, size := range memorySettings {
		if err := b.cacheSource(t); err != nil {
			return err
		}
		used, err := b.catchUp(ctx, t, b.Leader, "--memory", size)
		if err != nil {
			return err
		}
		b.figures.add(t.name, mirrorMemory.with("--memory "+size), mebibytes(used.peak))
		b.figures.add(t.name, mirrorSpeed.with("--memory "+size), speed(t.bytes, used.took))
	}
	return nil
}

func (b *bench) measureCompression(ctx context.Context) error {
	for _, w := range append(slices.Clip(b.workloads), plainJSON) {
		t, err := b.load(ctx, w, b.scale)
		if err != nil {
			return err
		}
		for _, kind := range []string{"none", "fast", "zstd"} {
			if err := b.cacheSource(t); err != nil {
				return err
			}
			used, err := b.catchUp(ctx, t, b.Leader, "--compression", kind)
			if err != nil {
				return err
			}
			size, err := diskUsage(b.storeDir())
			if err != nil {
				return err
			}
			b.figures.add(t.name, storeSize.with("--compression "+kind), float64(size)/float64(t.bytes))
			b.figures.add(t.name, mirrorSpeed.with("--compression "+kind), speed(t.bytes, used.took))
		}
	}
	return nil
}

// diskUsage counts as du does, so preallocated space counts.
func diskUsage(dir string) (size int64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	})
	return size, err
}

func (b *bench) measureMany(ctx context.Context) error {
	w := many
	w.partitions = max(1, int(float64(w.partitions)*min(b.scale, 1)))
	_, err := b.mirrorOnce(ctx, w)
	return err
}

func (b *bench) mirrorOnce(ctx context.Context, w workload) (loaded, error) {
	t, err := b.load(ctx, w, b.scale)
	if err == nil {
		err = b.cacheSource(t)
	}
	if err != nil {
		return t, err
	}
	took, err := b.timeMirror(ctx, t)
	if err == nil {
		b.figures.add(t.name, logSize, mebibytes(t.bytes))
		b.figures.add(t.name, mirrorSpeed, speed(t.bytes, took))
	}
	return t, err
}

// mirrorUncached compares like with like where the page cache can hold only the smaller source.
func (b *bench) mirrorUncached(ctx context.Context, w workload, rounds int) error {
	t, err := b.load(ctx, w, b.scale)
	if err != nil {
		return err
	}
	for range rounds {
		if err := b.evictSource(t); err != nil {
			return err
		}
		used, err := b.catchUp(ctx, t, b.Leader)
		if err != nil {
			return err
		}
		b.figures.add(t.name, uncachedSpeed, speed(t.bytes, used.took))
	}
	return nil
}

func (b *bench) measureLarge(ctx context.Context) error {
	if _, measured := b.figures.median(bulk.name, mirrorSpeed); !measured {
		if _, err := b.mirrorOnce(ctx, bulk); err != nil {
			return err
		}
	}
	if err := errors.Join(b.mirrorUncached(ctx, bulk, b.rounds), b.mirrorUncached(ctx, large, 1)); err != nil {
		return err
	}
	t, err := b.mirrorOnce(ctx, large)
	if err != nil {
		return err
	}
	for round := range b.rounds {
		// Each round seeks a batch that no earlier one has brought into the page cache.
		n := int(t.ends[0]) / t.perBatch * (round + 1) / (b.rounds + 1)
		offset := int64(n * t.perBatch)
		err := errors.Join(
			b.timeCommand(ctx, offsetsTime, "offsets", "-d", b.storeDir()),
			b.timeCommand(ctx, restartTime, b.mirrorArgs(t, b.Leader, "--once")...),
			b.timeSeek(ctx, offsetSeekTime, t, 0, fmt.Sprint(offset), offset),
			b.timeSeek(ctx, timeSeekTime, t, 1, fmt.Sprintf("@%d", timestampOf(n)), offset))
		if err != nil {
			return err
		}
	}
	return b.followWrites(ctx, t)
}

func (b *bench) timeCommand(ctx context.Context, q quantity, args ...string) error {
	used, err := execute(ctx, nil, b.binary, args...)
	if err == nil {
		b.figures.add(large.name, q, used.took.Seconds())
	}
	return err
}

func (b *bench) timeSeek(ctx context.Context, q quantity, t loaded, partition int, position string, want int64) error {
	var out bytes.Buffer
	used, err := execute(ctx, &out, b.binary, "dump", "-d", b.storeDir(), "-t", t.topic, "-p", fmt.Sprint(partition), "-o", position, "-n", "1", "-f", "%o")
	if err != nil {
		return err
	}
	if out.String() != fmt.Sprint(want) {
		return fmt.Errorf("dump -o %s found offset %q, want %d", position, out.String(), want)
	}
	b.figures.add(t.name, q, used.took.Seconds())
	return nil
}
