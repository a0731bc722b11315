package serve

import (
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/replica"
)

// readCommitted is the isolation level read_committed, as Fetch and ListOffsets encode it.
const readCommitted int8 = 1

// partition is a log as clients see it: with the offsets and the leader epoch that a broker would report. These
// differ from the log's own, since a selection narrows the offsets and a truncation raises the epoch.
//
// The zero value is an empty partition with no log.
type partition struct {
	log replica.Log

	// logStart <= lastStable <= highWatermark. The high watermark is also the log end, as on a broker with no followers.
	logStart      int64
	lastStable    int64
	highWatermark int64

	// leaderEpoch is at least the epoch of every batch. Java ignores metadata with an epoch below one that it has seen.
	leaderEpoch int32
}

// fixedPartition shows the offsets of a log from one up to another.
//
// No marker can arrive later, so waiting for one would block read_committed consumers for ever. The whole range is
// therefore stable, and a transaction that is open at its end counts as aborted.
func fixedPartition(log replica.Log, from, to int64) partition {
	end := min(to, log.BatchEnd)
	return partition{
		log:           log,
		logStart:      min(from, end),
		lastStable:    end,
		highWatermark: end,
		leaderEpoch:   max(0, log.Epochs.LatestEpoch()),
	}
}

// livePartition shows all of a log that is being written. livePartitions explains minLeaderEpoch.
//
// The partition ends with its last batch, even if the log ends with a gap after that batch. Only a batch moves a
// client forward, so no fetch could take a client to the end of such a gap.
func livePartition(log replica.Log, minLeaderEpoch int32) partition {
	return partition{
		log:           log,
		logStart:      log.LogStart,
		lastStable:    min(log.LastStableOffset(), log.BatchEnd),
		highWatermark: log.BatchEnd,
		leaderEpoch:   max(minLeaderEpoch, log.Epochs.LatestEpoch()),
	}
}

func (p partition) hasLog() bool { return p.log.ID != 0 }

// inRange reports whether a client may fetch at an offset. That includes the high watermark, where a client waits.
func (p partition) inRange(offset int64) bool {
	return p.logStart <= offset && offset <= p.highWatermark
}

// readLimit returns the offset after the last one that a consumer may read.
func (p partition) readLimit(isolation int8) int64 {
	if isolation == readCommitted {
		return p.lastStable
	}
	return p.highWatermark
}

// fences reports whether a client's leader epoch is out of date, so that the client must fetch metadata (KIP-320).
// A negative epoch means that the client does not track epochs.
//
// A broker also refuses a client that is ahead of it, until the broker has caught up. Here such a client learnt its
// epoch from the source cluster, and would wait for ever.
func (p partition) fences(clientLeaderEpoch int32) bool {
	return 0 <= clientLeaderEpoch && clientLeaderEpoch < p.leaderEpoch
}

// endOfEpoch returns the greatest epoch that is not above the requested one, and the offset at which that epoch ends.
//
// Java resets its position when the answer is undefined, so only a negative epoch gets that answer. The served leader
// epoch counts even if no batch has it, and a higher epoch is answered as that one is.
func (p partition) endOfEpoch(requested int32) (epoch int32, endOffset int64) {
	if requested < 0 {
		return epochcache.Undefined, epochcache.Undefined
	}
	served := p.log.Epochs.TruncateFromEnd(p.highWatermark).Assign(p.leaderEpoch, p.highWatermark)
	return served.EndOffsetFor(min(requested, p.leaderEpoch), p.highWatermark)
}

// epochAt returns the leader epoch of the batch at or before an offset, or -1 if there is none.
func (p partition) epochAt(offset int64) int32 {
	return p.log.Epochs.TruncateFromEnd(min(offset+1, p.highWatermark)).LatestEpoch()
}
