package follower

import (
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/replica"
)

// check is the search for the offset up to which our log and the leader's are one. Epochs give a first
// bound, as on a broker. Comparing batches then catches what epochs cannot: an epoch used twice, a topic
// made anew on a broker without topic ids, and formats that have no epochs. The log is cut once, at the end.
type check struct {
	limit  int64 // The logs differ from here on, or ours ends here.
	reason replica.Reason
	epochs epochcache.Cache // Ours, as if cut at limit.

	doubted    bool
	doubtedEnd int64

	at      int64 // The offset whose batch is being compared.
	starved bool  // A reply had no batch, perhaps because the next one is large.
	agreed  bool  // Some batch was the same.

	// Once a batch has differed, the last agreeing one is sought by bisection between low and high.
	searching         bool
	low, middle, high int64

	earlier earlier

	conclusion action // Awaits the leader's word that it is still the same topic.
}

// verdict is how the leader's first batch at or after an offset compares with ours.
type verdict int8

const (
	noBatch  verdict = iota // The reply had none, which says nothing.
	same                    // Equal, or thinned by compaction.
	differs                 // Other records at our offsets.
	unshared                // We hold nothing readable at its offsets.
)

// probe is a verdict and the offsets that it is about: of our batch if it is the same, else of the leader's.
type probe struct {
	verdict    verdict
	start, end int64
}

func (m machine) checking(log replica.Log, a answer) (machine, action) {
	switch m.asking {
	case askWatermark:
		m.target = a.offset
		return m.recheck(log), action{}
	case askEpochEnd:
		return m.epochEnded(a), action{}
	case askLogEnd:
		m.check.logEnded(a.offset)
		m.asking = askLogStart
		return m, action{}
	case askLogStart:
		if m.leaderStart, m.check.earlier = a.offset, (earlier{landmarks: a.landmarks}); m.check.doubted {
			m.asking = askLogEnd
			return m, action{}
		}
		if m.check.at = min(m.check.limit, log.BatchEnd) - 1; log.Bytes > 0 && m.check.at >= max(log.LogStart, a.offset) {
			m.asking = askBatch
			return m, action{}
		}
	case askBatch:
		if a.probe.verdict == noBatch && a.atEnd {
			// A new leader's watermark will rise, but its log may as well have shrunk since we asked.
			return m.recheck(log), action{}
		}
		if m.check.earlier.comparing {
			m.check.comparedEarlier(a.probe.verdict, log)
			break
		}
		m.check.earlier.landmarks = a.landmarks // The very batch may have been archived and pruned meanwhile.
		if m.check.compared(a.probe, max(log.LogStart, m.leaderStart)) {
			return m, action{}
		}
	case askIdentity:
		return m.act(log)
	}
	if m.check.lookEarlier(log, m.leaderStart) {
		m.asking = askBatch
		return m, action{}
	}
	return m.conclude(log), action{}
}

func (c *check) lower(limit int64, reason replica.Reason) {
	if limit < c.limit {
		c.limit, c.reason = limit, reason
	}
}

// logEnded takes the broker's log end. Any replica tells its own, so one below ours counts only when
// it is given both before and after a question that only the leader answers.
func (c *check) logEnded(end int64) {
	if c.doubted {
		c.lower(max(end, c.doubtedEnd), replica.ReasonLeaderBehind)
	}
	c.doubted, c.doubtedEnd = !c.doubted && end < c.limit, end
}

// epochEnded takes one round of KIP-279.
func (m machine) epochEnded(a answer) machine {
	c := &m.check
	if a.offset < 0 {
		m.withoutEpoch, m.asking = true, askLogEnd
		return m
	}
	m.asking = askLogStart
	ours, end := c.epochs.EndOffsetFor(a.epoch, c.limit)
	switch ours {
	case epochcache.Undefined:
		c.lower(a.offset, replica.ReasonEpochDiverged)
	case a.epoch:
		// The logs agree only while both are still in this epoch.
		c.lower(min(end, a.offset), replica.ReasonEpochDiverged)
	default:
		// We never had the leader's epoch, so ask again about the last one that we had before it.
		c.lower(end, replica.ReasonEpochDiverged)
		c.epochs, m.asking = c.epochs.TruncateFromEnd(end), askEpochEnd
	}
	return m
}

// compared takes a verdict, and reports whether another batch must be compared. Nothing below floor can be.
func (c *check) compared(p probe, floor int64) (again bool) {
	switch {
	case p.verdict == noBatch:
		c.starved = true
		return true
	case !c.searching && (p.verdict != differs || p.start >= c.limit):
		// A batch that the leader no longer has is no sign of a difference.
		c.agreed = p.verdict == same && p.start < c.limit
		return false
	case !c.searching:
		c.searching, c.low, c.high, c.reason = true, floor, min(c.at, p.start), replica.ReasonRecordsDiffer
	case p.verdict == same && p.start < c.high:
		c.agreed, c.low = true, max(p.end, c.at+1)
		c.limit = p.end
	case p.verdict == unshared && p.end < c.high:
		c.at = p.end
		return true
	default:
		c.high = min(c.middle, p.start)
	}
	c.middle = c.low + (c.high-c.low)/2
	c.at = c.middle
	return c.low < c.high
}

// conclude decides what the check's findings call for.
func (m machine) conclude(log replica.Log) machine {
	c := &m.check
	// Without topic ids, a log that loses everything is more likely a new topic than a very bad election.
	wholly := c.limit <= log.LogStart && log.Bytes > 0 && m.leader.topicID.IsZero()
	epochFell := m.leader.epoch != unknown && m.leader.epoch < log.LastEpoch
	m.asking = askIdentity
	switch {
	case c.limit < log.LogStart && !c.earlier.reached || (wholly || c.searching || epochFell) && !c.agreed:
		c.conclusion = action{kind: doCreate}
	case c.limit < log.LogEnd:
		c.conclusion = action{kind: doTruncate, offset: c.limit, reason: c.reason}
	case m.leaderStart > log.LogEnd:
		c.conclusion = action{kind: doRestart, offset: m.leaderStart}
	default:
		m.asking = askRecords
	}
	return m
}

// act carries out the conclusion. The requests behind it went by the topic's name, and the leader has
// now confirmed that the name still means our topic.
func (m machine) act(log replica.Log) (machine, action) {
	conclusion := m.check.conclusion
	m.refused = false
	switch conclusion.kind {
	case doCreate:
		m.creating = replica.ReasonHistoryReplaced
		return m.recheck(log), action{}
	case doTruncate:
		m.target = unknown // The end that we saw may be gone too.
	default:
		m.asking = askRecords
	}
	return m, conclusion
}
