package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

// assignment is a partition's standing in the group. It is guarded by the archiver's mu.
type assignment struct {
	life     context.Context // Ends when the group takes the partition away. Nil while it has not given it.
	end      context.CancelFunc
	mirrored bool
}

// rejoinDelay outlasts a session, so that a member which was frozen hears from the group before it claims anything back.
const rejoinDelay = sessionTimeout + 5*time.Second

func (m *member) gain(ctx context.Context, keys []partitionKey) {
	keys = slices.DeleteFunc(keys, func(key partitionKey) bool { return !m.selection.Takes(key.topic, key.partition) })
	if len(keys) == 0 || ctx.Err() != nil {
		return
	}
	m.logger.Info("partitions gained", "count", len(keys), "partitions", summary(keys))
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		if p := m.state(key); p.life == nil {
			p.life, p.end = context.WithCancel(ctx)
			m.claimAfter(p.life, p, 0)
		}
	}
}

// lose stops fetching partitions, and returns those that it had.
func (m *member) lose(keys []partitionKey) []partitionKey {
	m.mu.Lock()
	keys = slices.DeleteFunc(keys, func(key partitionKey) bool { return m.states[key] == nil || m.states[key].life == nil })
	for _, key := range keys {
		p := m.states[key]
		p.end()
		p.life = nil
		m.unassign(p)
	}
	m.mu.Unlock()
	if len(keys) > 0 {
		m.logger.Info("partitions given up", "count", len(keys), "partitions", summary(keys))
		_ = m.store.Sync() // The mirror reports a store that has failed.
	}
	return keys
}

// unassign needs the archiver's mu.
func (m *member) unassign(p *partition) {
	p.mirrored = false
	m.Fetcher.Unassign(p.key.topic, p.key.partition)
}

// overtaken stops fetching a partition that another member has claimed.
func (m *member) overtaken(p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.logger.Debug("another member has gone on with a partition", "partition", p.key.String())
	if m.unassign(p); p.life != nil {
		m.claimAfter(p.life, p, rejoinDelay)
	}
}

func (m *member) claimAfter(life context.Context, p *partition, delay time.Duration) {
	m.running.Go(func() {
		for wait := delay; task.Pause(life, wait); wait = min(max(2*wait, 200*time.Millisecond), 5*time.Second) {
			if m.hold(life, p) != nil {
				return
			}
			err := m.claim(life, p)
			if errors.Is(err, errOvertaken) {
				m.release(life, p, nil) // The member before has just made its last upload.
				continue
			}
			if m.release(life, p, err); err == nil || isRefusal(err) {
				return
			}
		}
	})
}

var errNotConnected = errors.New("the archive has not answered yet")

// claim makes this member the partition's writer, and has it fetched. The caller holds the partition.
func (m *member) claim(life context.Context, p *partition) error {
	for waited := time.Duration(0); !m.connected.Load(); waited += 20 * time.Millisecond {
		if waited > 3*time.Second || !task.Pause(life, 20*time.Millisecond) {
			return m.fetchOnTrust(life, p, errNotConnected)
		}
	}
	if err := m.memory.Acquire(life, leastWeight); err != nil {
		return err
	}
	defer m.memory.Release(leastWeight)
	n, h, err := m.catalog.load(m.store, p.key, m.id)
	if err == nil && n.Pending != nil {
		if err = m.publish(life, p, n, 0, nil); err == nil || errors.Is(err, errOvertaken) {
			n, h, err = m.catalog.load(m.store, p.key, m.id)
		}
	}
	var head *manifest
	if err == nil {
		head, p.strays, err = m.head(life, p.key)
		p.strays = m.held(p.key, p.strays)
	}
	if err != nil {
		return m.fetchOnTrust(life, p, err)
	}
	if head.id() != n.Head.id() {
		if head.number() <= n.Head.number() {
			return m.lostManifests(p.key, head.number(), n.Head.Number)
		}
		if h, err = m.takeOver(life, p, head); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p.fenced, p.due = false, true
	m.assign(life, p, h)
	return nil
}

// fetchOnTrust goes on with a partition whose last writer, as far as is known, is this member.
func (m *member) fetchOnTrust(life context.Context, p *partition, cause error) error {
	n, h, err := m.catalog.load(m.store, p.key, m.store.ArchiveLink().ID)
	m.mu.Lock()
	if err == nil && n.Wrote && !p.fenced {
		m.assign(life, p, h)
	}
	waits := !p.mirrored && life.Err() == nil
	m.mu.Unlock()
	if waits {
		m.warnEvery(reminder, "gained partitions are not fetched until the archive says where they end", "first", p.key.String())
	}
	return cause
}

// assign needs the archiver's mu.
func (m *member) assign(life context.Context, p *partition, h holdings) {
	if life.Err() != nil || p.mirrored {
		return
	}
	var log replica.Log
	if i := slices.IndexFunc(h.logs, replica.Log.Current); i >= 0 {
		log, _ = m.store.Log(h.logs[i].ID)
	}
	p.mirrored = true
	m.Fetcher.Assign(p.key.topic, p.key.partition, log)
}

// takeOver creates the next manifest, which fences the writer before, and starts an empty log at the archive's end.
func (m *member) takeOver(ctx context.Context, p *partition, head *manifest) (h holdings, err error) {
	if err := m.checkEncryption(head); err != nil {
		return h, err
	}
	if l, ours := head.current(), m.store.ClusterID(); l != nil && l.ClusterID != "" && ours != "" && l.ClusterID != ours && !m.AcceptNewCluster {
		return h, refusal{&replica.ClusterMismatchError{Stored: l.ClusterID, Found: ours}}
	}
	m.mu.Lock()
	p.fenced = true
	m.unassign(p)
	m.mu.Unlock()
	claim := note{Head: head}.next(p.key)
	claim.WrittenAt, claim.Obsolete, p.strays = now(), p.strays, nil
	if err := m.create(ctx, claim); err != nil {
		return h, err
	}
	claim.Obsolete = m.remove(ctx, p.key, slices.Concat(head.Obsolete, claim.Obsolete))
	if err := m.clear(ctx, claim); err != nil {
		return h, err
	}
	r := rebuild{Archive: m.Archive, store: m.store, catalog: &m.catalog, head: claim}
	if l := claim.current(); l != nil {
		log, err := r.begin(l, l.BatchEnd)
		if err == nil {
			err = cmp.Or(r.setGroups(log.ID, l.Groups), r.finish(l, log.ID, nil))
		}
		if err != nil {
			return h, err
		}
	}
	if err := r.takeHead(true); err != nil {
		return h, err
	}
	_, h, err = m.catalog.load(m.store, p.key, m.id)
	return h, err
}

// clear removes this member's earlier stretch of a partition. What the archive may lack of it is set aside.
func (m *member) clear(ctx context.Context, head *manifest) error {
	if err := m.store.Sync(); err != nil {
		return err
	}
	n, h, err := m.catalog.load(m.store, head.key(), m.id)
	archiving := m.store
	for _, log := range h.logs {
		unarchived := log.Bytes > 0 && log.ArchivedOffset < log.BatchEnd
		switch {
		case err != nil:
		case !unarchived || n.Head != nil && head.covers(log): // Without a note, the store was filled apart from the archive.
			if l := head.log(log.Generation, log.SetAside); l != nil && l.Start > log.LogStart && log.Bytes > 0 {
				m.logger.Warn("dropping a stretch that the archive has expired", "log", log.String(), "start_offset", log.LogStart, "end_offset", min(l.Start, log.LogEnd))
			}
			m.logger.Debug("dropping a stretch that the archive has", "log", log.String(), "start_offset", log.LogStart, "end_offset", log.LogEnd)
			err = archiving.DropArchived(ctx, log.ID, replica.ReasonHandedOver)
		case log.SetAside == "":
			err = archiving.SetAsideUnarchived(ctx, log)
		}
	}
	return err
}

// covers reports whether another member has archived the batches that the store had not yet uploaded.
func (m *manifest) covers(log replica.Log) bool {
	l, from := m.log(log.Generation, log.SetAside), landmark.Unarchived(log.Checkpoint)
	if l == nil || l.TopicID != log.TopicID || l.ClusterID != log.ClusterID || l.BatchEnd < log.BatchEnd {
		return false
	}
	expired := func(e event) bool {
		return e.Reason == replica.ReasonArchiveRetention && e.Generation == log.Generation && e.StartOffset <= from
	}
	if l.Start > from && !slices.ContainsFunc(m.Events, expired) {
		return false
	} else if l.Start >= log.BatchEnd {
		return true
	}
	sameEpoch := l.epochs().TruncateFromEnd(log.BatchEnd).LatestEpoch() == log.Epochs.LatestEpoch()
	return sameEpoch && !slices.ContainsFunc(l.Gaps, func(g gap) bool { return g.StartOffset < log.BatchEnd && g.EndOffset > from })
}
