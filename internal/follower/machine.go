package follower

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

const unknown = checkpoint.Unknown

// machine decides what to do about one partition. It does no I/O and reads no clock: its owner puts
// its question to the leader, hands it the answer, and carries out the action that comes back.
//
//	new log:   logStart → watermark → [time] → identity ─────────────────────────┐
//	old log:   epochEnd… → [logEnd] → logStart → batch… → [identity, and a cut,  ├→ records ⇄ transactions
//	           a gap or a new generation] ───────────────────────────────────────┘
//
// The second line is the check. It runs at the start and after every error, reconnection and change
// of leader, and nothing is appended until it has passed.
type machine struct {
	asking question
	leader leader

	creating replica.Reason // Set, or firstLog, while the partition needs a new log.
	start    Start

	bounded bool  // Stop at target.
	target  int64 // The high watermark first seen, or unknown.

	leaderStart int64
	check       check
	holes       holeCheck

	// withoutEpoch is set when the leader does not know our last epoch, until the next append.
	withoutEpoch bool
	// refused is set when the leader turned down our position, until it accepts one.
	refused bool
}

// firstLog is the reason for creating a log that has no forerunner. It is never recorded.
const firstLog replica.Reason = "first"

// leader is what the cluster's metadata says of a partition.
type leader struct {
	broker  int32
	epoch   int32 // Unknown before Kafka 2.1.
	topicID checkpoint.TopicID
}

// question is a kind of request to the leader.
type question int8

const (
	askEpochEnd     question = iota // OffsetsForLeaderEpoch.
	askLogEnd                       // ListOffsets, latest, as a debugging replica.
	askLogStart                     // ListOffsets, earliest. Only the leader answers.
	askWatermark                    // ListOffsets, latest.
	askTime                         // ListOffsets, by timestamp.
	askIdentity                     // Metadata: is it still this cluster, topic and leader?
	askBatch                        // Fetch, to compare the first batch with ours.
	askTransactions                 // Fetch, to find the batches of our open transactions.
	askRecords                      // Fetch, to append.
	askNothing                      // The target is reached.
)

func (q question) isFetch() bool { return q == askBatch || q == askTransactions || q == askRecords }

// request is a question with its arguments.
type request struct {
	question
	offset int64 // Or, for askTime, a timestamp.
	epoch  int32 // The epoch whose end is asked, or the last fetched epoch.
	little bool  // A few bytes will do.
}

// answer is the leader's reply for one partition.
type answer struct {
	err      error
	epoch    int32
	offset   int64
	diverged bool
	records  []byte // The last batch may be cut off.
	probe    probe  // For askBatch.
	atEnd    bool   // The leader's high watermark is not past the offset that was fetched.

	landmarks landmark.Landmarks // For askLogStart and askBatch: what the archive remembers of our log.

	// behindTooLong says that the log cleaner may have removed deletions since the log was last caught up.
	behindTooLong bool
}

type actionKind int8

const (
	doNothing actionKind = iota
	doBackOff
	doCreate
	doAppend
	doTruncate
	doRestart
)

// action is a change to make to the log. If that fails, the owner calls recheck on the old machine.
type action struct {
	kind   actionKind
	err    error
	offset int64 // Where the log is to end.
	reason replica.Reason
	append logstore.Append
}

var (
	errRefusedAgain = errors.New("the broker refuses our position, though the leader's log agrees with ours")
	errNewerEpoch   = errors.New("the leader sent a batch from a newer epoch than the metadata gives; if this lasts, the partition was restored from files with their old epochs")
)

// newMachine starts on a log, or on a partition that needs a new one for the given reason.
func newMachine(l leader, log replica.Log, creating replica.Reason, start Start, bounded bool) machine {
	return machine{leader: l, creating: creating, start: start, bounded: bounded, target: unknown}.recheck(log)
}

// recheck forgets all that was learnt from the leader, and starts again.
func (m machine) recheck(log replica.Log) machine {
	m.holes, m.withoutEpoch = holeCheck{}, false
	m.check = check{limit: log.LogEnd, epochs: log.Epochs}
	switch {
	case m.creating != "":
		m.asking = askLogStart
	case m.bounded && m.target == unknown:
		m.asking = askWatermark
	case epochUsable(log):
		m.asking = askEpochEnd
	default:
		m.asking = askLogEnd
	}
	return m
}

// epochUsable reports whether the log's last epoch describes its end. It does not after a gap, in old
// message formats, or where epochs have fallen.
func epochUsable(log replica.Log) bool {
	return log.LastEpoch != unknown && log.LastEpoch == log.Epochs.LatestEpoch() && log.BatchEnd == log.LogEnd
}

// checked reports whether the log is known to agree with the leader.
func (m machine) checked() bool { return m.asking >= askTransactions }

func (m machine) request(log replica.Log) request {
	r := request{question: m.asking, epoch: epochcache.Undefined}
	switch m.asking {
	case askEpochEnd:
		r.epoch = m.check.epochs.LatestEpoch()
	case askTime:
		r.offset = max(0, m.start.Time.UnixMilli())
	case askBatch:
		r.offset, r.little = m.check.at, !m.check.starved
	case askTransactions:
		r.offset = m.holes.at
	case askRecords:
		if r.offset = log.LogEnd; epochUsable(log) && !m.withoutEpoch {
			r.epoch = log.LastEpoch
		}
		if m.bounded && log.LogEnd >= m.target {
			r.question = askNothing
		}
	}
	return r
}

func (m machine) step(log replica.Log, a answer) (machine, action) {
	switch {
	case a.diverged || errors.Is(a.err, kerr.OffsetOutOfRange):
		// Any replica may say either, and a lagging one says them wrongly. The check asks what only the
		// leader answers, and nothing else in this reply is used.
		again := m.refused
		if m.refused = true; again {
			return m.backOff(log, errRefusedAgain)
		}
		return m.recheck(log), action{}
	case a.err != nil:
		return m.backOff(log, a.err)
	case m.creating != "":
		return m.locate(a)
	case m.asking == askRecords:
		return m.fetched(log, a)
	case m.asking == askTransactions:
		return m.scanned(log, a), action{}
	}
	return m.checking(log, a)
}

func (m machine) backOff(log replica.Log, err error) (machine, action) {
	return m.recheck(log), action{kind: doBackOff, err: err}
}

// locate finds where a new log starts.
func (m machine) locate(a answer) (machine, action) {
	switch m.asking {
	case askLogStart:
		m.leaderStart, m.asking = a.offset, askWatermark
	case askWatermark:
		m.target, m.check.limit, m.asking = a.offset, m.start.Offset, askIdentity
		if m.start.FromEnd {
			m.check.limit = a.offset - m.start.Offset
		}
		if m.start.Time != (time.Time{}) {
			m.asking = askTime
		}
	case askTime:
		if m.check.limit, m.asking = a.offset, askIdentity; a.offset == unknown {
			m.check.limit = m.target
		}
	default:
		create := action{kind: doCreate, offset: max(min(m.check.limit, m.target), m.leaderStart), reason: m.creating}
		m.creating, m.start, m.refused, m.asking = "", Start{}, false, askRecords
		return m, create
	}
	return m, action{}
}
