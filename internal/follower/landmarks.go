package follower

import (
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// earlier carries the check on below the log's start, where only the archive has our batches. It
// holds the archive's landmarks against the leader, newest first, until one agrees.
type earlier struct {
	landmarks landmark.Landmarks // Those still to try.
	comparing bool
	reached   bool // One has agreed, so the log can be cut back to it.
}

// lookEarlier turns to the next landmark if the log's own batches have settled nothing, and reports whether there is one.
func (c *check) lookEarlier(log replica.Log, leaderStart int64) bool {
	e := &c.earlier
	if c.agreed || e.reached || !e.comparing && !c.searching && log.Bytes > 0 && c.at >= log.LogStart {
		return false
	}
	e.landmarks = e.landmarks.UpTo(min(c.limit, log.LogStart))
	next, ok := e.landmarks.Last()
	if e.comparing = ok && next.End > leaderStart; e.comparing {
		c.at = next.End - 1
	}
	return e.comparing
}

// comparedEarlier takes the verdict on a landmark.
func (c *check) comparedEarlier(v verdict, log replica.Log) {
	e := &c.earlier
	landmark, _ := e.landmarks.Last()
	switch {
	case v == noBatch:
		c.starved = true
	case v == same || v == unshared && !c.searching:
		if c.agreed, e.reached = v == same, true; c.searching || c.limit < log.LogEnd {
			c.limit = landmark.End
		}
	default:
		c.searching, c.reason, e.landmarks = true, replica.ReasonRecordsDiffer, e.landmarks[:len(e.landmarks)-1]
	}
}

// judge holds the leader's batch against the landmark that is being compared.
func (e earlier) judge(theirs batch.Batch, start int64) verdict {
	switch landmark, _ := e.landmarks.Last(); {
	case landmark.Is(theirs):
		return same
	case start >= landmark.End:
		return unshared
	}
	return differs
}
