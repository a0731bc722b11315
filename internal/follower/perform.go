package follower

import (
	"errors"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// perform carries out an action, and adopts the next machine if that works.
// Accepted says that the leader answered a fetch at our position. The caller holds mu.
func (p *partition) perform(next machine, act action, accepted, backlog bool) (err error) {
	s, log := p.manager.store, p.log
	if accepted {
		end := log.LogEnd
		if act.kind == doAppend {
			end = act.offset
		}
		p.succeed(p.answeredAt, end)
	}
	switch act.kind {
	case doNothing:
		if id := next.leader.topicID; next.checked() && log.TopicID.IsZero() && !id.IsZero() {
			err, log.TopicID = s.SetTopicID(log.ID, id), id
		}
	case doAppend:
		act.append.Status, act.append.Backlog = p.status, backlog
		if log, err = s.Append(log.ID, act.append); err == nil {
			p.copied += int64(len(act.append.Batches))
		}
	case doCreate:
		if log, err = p.manager.createLog(p, next.leader, act); err == nil {
			p.status.State, p.status.Error, p.status.CaughtUpAt = checkpoint.Checking, "", log.Status.CaughtUpAt
			p.from, p.mark, p.markedAt = log.LogEnd, 0, time.Time{}
		}
	case doRestart:
		log, err = s.RestartAt(log.ID, act.offset)
	case doTruncate:
		if log, err = s.Truncate(log.ID, act.offset, act.reason); err == nil {
			// The cut ends on a batch boundary, which may be lower than was asked.
			next, p.from = next.recheck(log), min(p.from, log.LogEnd)
		}
	}
	if err != nil {
		return err
	}
	if p.machine, p.log = next, log; act.kind != doNothing {
		p.manager.advanced(p.manager.now())
	}
	return nil
}

// compare holds the first batch of a reply against the first of ours that it overlaps.
func (p *partition) compare(records []byte) (probe, error) {
	theirs, err := batch.Next(records)
	if theirs == nil {
		return probe{}, err
	}
	if err := theirs.Check(); err != nil {
		return probe{}, err
	}
	start, _ := theirs.FirstOffset() // If it cannot be decoded, its last offset must do.
	result := probe{verdict: unshared, start: start, end: theirs.End()}
	if earlier := p.machine.check.earlier; earlier.comparing {
		result.verdict = earlier.judge(theirs, start)
		return result, nil
	}
	view, log, err := p.manager.viewOf(p.log)
	if err != nil {
		return result, err
	}
	defer view.Close()
	for stored, err := range view.Batches(log, start, theirs.End()) {
		if damage := (*replica.DamageError)(nil); errors.As(err, &damage) {
			break // Damage here must not cost the records that are still to come.
		} else if err != nil {
			return result, err
		}
		ours := batch.Batch(stored.Data)
		// Only its records tell where a compressed message of an old format begins.
		if first, _ := ours.FirstOffset(); first >= theirs.End() {
			break
		}
		// Nor must records that cannot be decoded: their bytes are all that we promise.
		if agrees, err := batch.SameOrigin(ours, theirs); agrees {
			result = probe{verdict: same, start: start, end: ours.End()}
		} else if err == nil {
			result.verdict = differs
		}
		break
	}
	return result, nil
}

// viewOf returns a view in which the log has all that was staged for it.
func (m *Manager) viewOf(staged replica.Log) (*logstore.View, replica.Log, error) {
	for synced := false; ; synced = true {
		view, err := m.store.View()
		if err != nil {
			return nil, staged, err
		}
		log, err := view.Log(staged.ID)
		if err == nil && (synced || log.LogEnd == staged.LogEnd) {
			return view, log, nil
		}
		if _ = view.Close(); synced {
			return nil, staged, err
		}
		if err := m.store.Sync(); err != nil {
			return nil, staged, err
		}
	}
}
