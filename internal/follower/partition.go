package follower

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/faultlog"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

type topicPartition struct {
	topic     string
	partition int32
}

func (tp topicPartition) String() string { return fmt.Sprintf("%s-%d", tp.topic, tp.partition) }

// partition joins a machine to its log. The manager assigns it to one fetcher at a time.
type partition struct {
	topicPartition
	manager *Manager

	mu      sync.Mutex
	fetcher *fetcher // Nil while it has no leader.
	turn    int      // Rises whenever a reply that is on its way must be dropped.
	machine machine
	log     replica.Log // Its ID is 0 until there is one.

	status     checkpoint.Status
	savedAt    time.Time
	notBefore  time.Time
	answeredAt time.Time // When the last request that got an answer was sent.
	silence    silence
	unassigned bool
	hopeless   bool // Waiting will not help, so a bounded run need not.

	// The log will have caught up as of markedAt when it reaches mark.
	mark     int64
	markedAt time.Time

	deleteRetention time.Duration
	from, copied    int64 // Where this run began, and the bytes that it has appended.
}

// errand is a partition's request, as it was when the fetcher took it.
type errand struct {
	*partition
	request
	turn     int
	leader   leader
	logStart int64
	sentAt   time.Time
}

// errand returns what the partition wants from the fetcher now, or else when to ask again.
func (p *partition) errand(f *fetcher, now time.Time) (e errand, ok bool, notBefore time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fetcher != f || p.status.State == checkpoint.Failed {
		return e, false, time.Time{}
	}
	if now.Before(p.notBefore) {
		return e, false, p.notBefore
	}
	if p.machine.checked() && !p.finished() && f.byName(p.machine.leader) && p.silence.tooLong(now.Sub(p.answeredAt)-p.manager.config.Fetch.MaxWait) {
		p.recheck()
	}
	r := p.machine.request(p.log)
	return errand{p, r, p.turn, p.machine.leader, p.log.LogStart, now}, r.question != askNothing, time.Time{}
}

// silence judges the pauses between fetches. A topic that is fetched by name can be replaced unseen in one.
type silence struct {
	tolerance time.Duration
	struck    bool // There has been a check for this reason since the last append.
}

func (s *silence) tooLong(pause time.Duration) bool {
	if pause <= max(s.tolerance, 2*time.Second) {
		return false
	}
	// Under a quota or on a slow link the check itself may take that long, and must not be all that happens.
	if s.struck {
		s.tolerance = min(2*pause, 30*time.Minute)
	}
	s.struck = true
	return true
}

func (p *partition) finished() bool { return p.machine.request(p.log).question == askNothing }

// recheck drops any reply that is on its way, and starts the check again. The caller holds mu.
func (p *partition) recheck() {
	p.refresh()
	p.machine = p.machine.recheck(p.log)
	p.turn++
}

// refresh picks up what pruning has done to the log.
func (p *partition) refresh() {
	if p.log.ID == 0 {
		return
	}
	if log, err := p.manager.store.Log(p.log.ID); err == nil {
		p.log = log
	} else {
		p.log, p.machine.creating = replica.Log{}, firstLog
		p.machine = p.machine.recheck(p.log)
	}
}

// bounds are the leader's offsets in a fetch reply.
type bounds struct {
	logStart, highWatermark int64
	backlog                 bool // The reply was part of one.
}

// deliver hands the machine an answer, unless the partition has moved on, and carries out its decision.
func (e errand) deliver(a answer, b bounds) {
	p := e.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.turn != e.turn {
		return
	}
	if e.question != askRecords {
		if p.refresh(); p.machine.asking != e.question {
			return
		}
	}
	if e.question == askBatch && a.err == nil {
		a.probe, a.err = p.compare(a.records)
	}
	if (e.question == askLogStart || e.question == askBatch && !p.machine.check.earlier.comparing) && a.err == nil {
		a.landmarks, a.err = p.manager.store.Landmarks(p.log)
	}
	now := p.manager.now()
	// The floor keeps a tiny delete.retention.ms from making a gap of the moment between two fetches.
	a.behindTooLong = now.Sub(p.status.CaughtUpAt) > max(p.deleteRetention, time.Second)
	before, wasChecked := p.status, p.machine.checked()
	next, act := p.machine.step(p.log, a)
	if act.kind == doBackOff {
		p.machine = next
		p.fail(act.err)
		return
	}
	p.answeredAt = e.sentAt
	// Until the check has passed, the leader's offsets may be another topic's.
	if next.checked() && !wasChecked {
		if p.status.SourceLogStart = next.leaderStart; next.bounded || act.kind == doCreate {
			p.status.SourceHighWatermark = next.target
		}
	}
	accepted := e.question == askRecords && next.checked()
	if accepted {
		p.status.SourceHighWatermark = b.highWatermark
		if b.logStart != unknown {
			p.status.SourceLogStart = b.logStart
		}
	}
	if err := p.perform(next, act, accepted, b.backlog); err != nil {
		p.status = before
		p.recheck()
		p.fail(err)
		return
	}
	if p.finished() {
		p.succeed(e.sentAt, p.log.LogEnd)
		p.manager.advanced(now)
	}
	if act.kind == doAppend {
		p.savedAt, p.silence.struck = now, false
	} else if p.finished() || !sameNews(before, p.status) || accepted && now.Sub(p.savedAt) >= p.manager.heartbeat() {
		p.save(now)
	}
	if before.Error != "" && p.status.Error == "" {
		p.manager.faults.Clear(p.String())
	}
}

func sameNews(a, b checkpoint.Status) bool {
	a.ContactedAt, a.CaughtUpAt = b.ContactedAt, b.CaughtUpAt
	return a == b
}

// succeed notes that the leader accepted our position, which is now end, when asked at the given time.
func (p *partition) succeed(at time.Time, end int64) {
	s := &p.status
	s.State, s.Error, s.ContactedAt, p.hopeless = checkpoint.Fetching, "", at, false
	if end >= p.mark {
		if !p.markedAt.IsZero() {
			s.CaughtUpAt = p.markedAt
		}
		p.mark, p.markedAt = s.SourceHighWatermark, at
	}
	if end >= s.SourceHighWatermark {
		s.CaughtUpAt, p.silence = at, silence{}
	}
}

func (p *partition) save(now time.Time) {
	if p.savedAt = now; p.log.ID != 0 {
		// The manager watches for the store's failure, and refresh finds a log that was removed.
		_ = p.manager.store.SetStatus(p.log.ID, p.status)
		p.refresh()
	}
}

// fail backs off, or gives up on an error that only a person can mend. The caller holds mu.
func (p *partition) fail(err error) {
	m := p.manager
	m.config.Observer.Failed(errorCode(err))
	before, now := p.status, m.now()
	p.notBefore, p.status.State = now.Add(m.config.Fetch.Backoff), checkpoint.Retrying
	var damage *replica.DamageError
	switch {
	case errors.Is(err, logstore.ErrLowSpace):
		p.status.State, p.hopeless = checkpoint.Paused, true
	case errors.As(err, &damage):
		p.status.State, p.hopeless = checkpoint.Failed, true
		err = fmt.Errorf("%w; stop the mirror and run replicate verify --repair", err)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		p.hopeless, err = true, notAuthorized(p.topic, "Read")
	default:
		m.refreshSoon()
	}
	if p.hopeless {
		m.changed()
	}
	p.status.Error = err.Error()
	m.faults.Failed(p.String(), err, now)
	// A fault that lasts must not keep the disk busy.
	if before.State != p.status.State || faultlog.Kind(before.Error) != faultlog.Kind(p.status.Error) {
		p.save(now)
	}
}
