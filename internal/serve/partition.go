package serve

import (
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/replica"
)

const readCommitted = 1 // The isolation level, as requests give it.

// partition is a log as clients see it. The zero value is an empty one.
type partition struct {
	log                replica.Log
	start, stable, end int64 // Never decreasing left to right.
	epoch              int32 // The leader epoch given out: no batch has a higher one.
}

// fixedPartition has no source to wait for, so all of it is stable.
func fixedPartition(log replica.Log, from, to int64) partition {
	end := min(to, log.BatchEnd)
	return partition{log, min(from, end), end, end, max(0, log.Epochs.LatestEpoch())}
}

// livePartition ends at its last batch, because no fetch could take a client across a gap beyond that.
// The floor is above the epochs of what was cut from the log: as after an election, clients then check
// their position.
func livePartition(log replica.Log, floor int32) partition {
	return partition{log, log.LogStart, min(log.LastStableOffset(), log.BatchEnd), log.BatchEnd, max(floor, log.Epochs.LatestEpoch())}
}

func (p partition) held() bool { return p.log.ID != 0 }

// limit returns the end of what a consumer may read.
func (p partition) limit(isolation int8) int64 {
	if isolation == readCommitted {
		return p.stable
	}
	return p.end
}

// fences reports whether a client must refresh its metadata. One that is ahead of us learnt its epoch from
// the source, and would wait for ever for us to reach it.
func (p partition) fences(leaderEpoch int32) bool { return 0 <= leaderEpoch && leaderEpoch < p.epoch }

// epochEnd answers OffsetsForLeaderEpoch. Only a negative epoch is undefined, because Java resets its
// position on that answer.
func (p partition) epochEnd(epoch int32) (int32, int64) {
	if epoch < 0 {
		return epochcache.Undefined, epochcache.Undefined
	}
	return p.log.Epochs.TruncateFromEnd(p.end).Assign(p.epoch, p.end).EndOffsetFor(min(epoch, p.epoch), p.end)
}

// epochAt returns the epoch of the batch at or before an offset, or -1.
func (p partition) epochAt(offset int64) int32 {
	return p.log.Epochs.TruncateFromEnd(min(offset+1, p.end)).LatestEpoch()
}
