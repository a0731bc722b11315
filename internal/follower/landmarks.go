package follower

import (
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// landmarkCheck carries the check on below the log's start, where only the archive has our batches.
//
// A store with an archive may have pruned all that it has uploaded, and a member of a group takes over a
// partition with no batches at all. The check would then have nothing to compare, and could join a new
// history to the archived one. So the store keeps landmarks: enough of some archived batches to recognise
// them at the leader. They are compared newest first, until one agrees.
type landmarkCheck struct {
	remaining landmark.Landmarks // Those not yet ruled out. While comparing is set, the last is being compared.
	comparing bool               // The pending askBatch is for a landmark, and not for a stored batch.
	found     bool               // A landmark has passed, so the log can be truncated back to it.
}

// moveToNextLandmark aims the next comparison at a landmark, and reports whether there is one to compare.
func (c *check) moveToNextLandmark(log replica.Log, leaderLogStart int64) bool {
	archived := &c.archived
	if c.agreed || archived.found {
		return false
	}

	// The store held the offset to compare, and no difference showed. Older offsets would prove no more.
	storeHeldIt := log.Bytes > 0 && c.compareAt >= log.LogStart
	if storeHeldIt && !c.foundDifference && !archived.comparing {
		return false
	}

	archived.remaining = archived.remaining.UpTo(min(c.limit, log.LogStart))
	newest, exists := archived.remaining.Last()
	archived.comparing = exists && newest.End > leaderLogStart
	if archived.comparing {
		c.compareAt = newest.End - 1
	}
	return archived.comparing
}

// onLandmarkCompared takes the verdict on the newest remaining landmark.
func (c *check) onLandmarkCompared(v verdict, log replica.Log) {
	archived := &c.archived
	compared, _ := archived.remaining.Last()

	// As with a stored batch, a landmark that the leader no longer has is no sign of a difference. But once
	// a difference is known, only a landmark that agrees can bound it.
	passes := v == sameBatch || v == nothingToCompare && !c.foundDifference

	switch {
	case v == noBatch:
		c.needsFullFetch = true

	case passes:
		archived.found = true
		c.agreed = v == sameBatch
		if mustTruncate := c.foundDifference || c.limit < log.LogEnd; mustTruncate {
			c.limit = compared.End
		}

	default:
		c.foundDifference = true
		c.reason = replica.ReasonRecordsDiffer
		archived.remaining = archived.remaining[:len(archived.remaining)-1]
	}
}

// compare compares the leader's batch, whose first offset is leaderStart, with the newest remaining landmark.
func (l landmarkCheck) compare(leaderBatch batch.Batch, leaderStart int64) verdict {
	compared, _ := l.remaining.Last()
	switch {
	case compared.Is(leaderBatch):
		return sameBatch
	case leaderStart >= compared.End:
		return nothingToCompare
	}
	return differentBatch
}
