//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
)

// This file has the two measures of scale: many partitions, and a large store.

func (b *bench) measureMany(ctx context.Context) error {
	w := many
	w.partitions = max(1, int(float64(w.partitions)*min(b.scale, 1)))
	_, err := b.measureCachedCatchUp(ctx, w)
	return err
}

// measureLarge compares the catch-up of large with that of bulk. It then times the commands that should be quick
// however large the store is, and the following of live writes into that store.
func (b *bench) measureLarge(ctx context.Context) error {
	if _, measured := b.figures.median(bulk.name, mirrorSpeed); !measured {
		if _, err := b.measureCachedCatchUp(ctx, bulk); err != nil {
			return err
		}
	}
	bulkErr := b.measureUncachedCatchUp(ctx, bulk, b.rounds)
	largeErr := b.measureUncachedCatchUp(ctx, large, 1)
	if err := errors.Join(bulkErr, largeErr); err != nil {
		return err
	}
	topic, err := b.measureCachedCatchUp(ctx, large)
	if err != nil {
		return err
	}

	batchesPerPartition := int(topic.logEnds[0]) / topic.recordsPerBatch
	for round := range b.rounds {
		// Each round seeks a batch that no earlier round has brought into the page cache. The two seeks use
		// different partitions for the same reason.
		batchNumber := batchesPerPartition * (round + 1) / (b.rounds + 1)
		offset := int64(batchNumber * topic.recordsPerBatch)
		err := errors.Join(
			b.measureCommand(ctx, offsetsTime, "offsets", "-d", b.storeDir()),
			b.measureCommand(ctx, restartTime, b.mirrorArgs(topic, b.cluster.Leader, "--once")...),
			b.measureSeek(ctx, offsetSeekTime, topic, 0, fmt.Sprint(offset), offset),
			b.measureSeek(ctx, timeSeekTime, topic, 1, fmt.Sprintf("@%d", timestampOf(batchNumber)), offset))
		if err != nil {
			return err
		}
	}
	return b.measureFollowWrites(ctx, topic)
}

// measureCachedCatchUp loads a workload, and mirrors it once from the page cache.
func (b *bench) measureCachedCatchUp(ctx context.Context, w workload) (loadedTopic, error) {
	topic, err := b.cluster.load(ctx, w, b.scale)
	if err != nil {
		return loadedTopic{}, err
	}
	if err := b.cluster.cacheSource(topic); err != nil {
		return loadedTopic{}, err
	}
	took, err := b.timeMirror(ctx, topic)
	if err != nil {
		return loadedTopic{}, err
	}

	b.figures.add(topic.name, logSize, mebibytes(topic.bytes))
	b.figures.add(topic.name, mirrorSpeed, mebibytesPerSecond(topic.bytes, took))
	return topic, nil
}

// measureUncachedCatchUp makes the leader read from its disk. That compares like with like on a machine whose
// page cache can hold bulk but not large.
func (b *bench) measureUncachedCatchUp(ctx context.Context, w workload, rounds int) error {
	topic, err := b.cluster.load(ctx, w, b.scale)
	if err != nil {
		return err
	}
	for range rounds {
		if err := b.cluster.evictSource(topic); err != nil {
			return err
		}
		used, err := b.catchUp(ctx, topic)
		if err != nil {
			return err
		}
		b.figures.add(topic.name, uncachedSpeed, mebibytesPerSecond(topic.bytes, used.elapsed))
	}
	return nil
}

// measureCommand records how many seconds a command takes on the store of large.
func (b *bench) measureCommand(ctx context.Context, seconds quantity, args ...string) error {
	used, err := execute(ctx, nil, b.binary, args...)
	if err != nil {
		return err
	}
	b.figures.add(large.name, seconds, used.elapsed.Seconds())
	return nil
}

// measureSeek records how many seconds dump takes to print the one record at a position, given as to dump's -o.
func (b *bench) measureSeek(
	ctx context.Context, seconds quantity, topic loadedTopic, partition int, position string, wantOffset int64,
) error {
	var output bytes.Buffer
	used, err := execute(ctx, &output, b.binary, "dump", "-d", b.storeDir(),
		"-t", topic.topicName, "-p", fmt.Sprint(partition), "-o", position, "-n", "1", "-f", "%o")
	if err != nil {
		return err
	}
	if output.String() != fmt.Sprint(wantOffset) {
		return fmt.Errorf("dump -o %s found offset %q, want %d", position, output.String(), wantOffset)
	}
	b.figures.add(topic.name, seconds, used.elapsed.Seconds())
	return nil
}
