package follower

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

// placement is where the metadata puts a partition: with a leader, or nowhere, for a reason.
type placement struct {
	leader  leader
	address string
	err     error
}

// assign gives each selected partition to a fetcher of its leader.
func (m *Manager) assign(ctx context.Context, response *kmsg.MetadataResponse, topics []kmsg.MetadataResponseTopic, first bool) error {
	addresses := map[int32]string{}
	for _, b := range response.Brokers {
		addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	placements, topicErrors := map[topicPartition]placement{}, map[string]error{}
	for _, topic := range topics {
		name, err := *topic.Topic, kerr.ErrorForCode(topic.ErrorCode)
		for _, log := range m.discovery.stored[name] {
			m.track(topicPartition{name, log.Partition}, log, first)
		}
		m.discovery.stored[name] = nil
		if err != nil && !isAbsent(err) {
			m.config.Observer.Failed(errorCode(err))
		}
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			m.trouble("topic "+name, notAuthorized(name, "Describe"))
		} else if err != nil && !isAbsent(err) {
			m.trouble("topic "+name, fmt.Errorf("topic %q: %w", name, err))
			m.discovery.unsettled = true
		} else {
			m.trouble("topic "+name, nil)
		}
		topicErrors[name] = err
		for _, p := range topic.Partitions {
			tp := topicPartition{name, p.Partition}
			m.track(tp, replica.Log{}, first)
			place := placement{leader: leader{p.Leader, p.LeaderEpoch, topic.TopicID}, address: addresses[p.Leader]}
			if place.address == "" {
				place.err, m.discovery.unsettled = kerr.LeaderNotAvailable, true
			}
			placements[tp] = place
		}
	}
	owners := map[*partition]*fetcher{}
	for _, p := range m.list() {
		place, listed := placements[p.topicPartition]
		if !listed {
			if place.err = topicErrors[p.topic]; place.err == nil {
				place.err = kerr.UnknownTopicOrPartition // The topic was made anew with fewer partitions.
			}
		}
		owners[p] = m.place(p, place)
	}
	for key, f := range m.fetchers {
		if f.retain(func(p *partition) bool { return owners[p] == f }) == 0 {
			f.stop()
			delete(m.fetchers, key)
		}
	}
	m.fetcherCount.Store(int64(len(m.fetchers)))
	// Woken only now, so that their first requests carry all of their partitions.
	for _, f := range m.fetchers {
		if f.stop == nil {
			var life context.Context
			life, f.stop = context.WithCancel(ctx)
			m.launch(life, f)
		}
		task.Signal(f.wake)
	}
	m.mu.Lock()
	m.ready = true
	m.mu.Unlock()
	m.changed()
	return m.store.Err()
}

// track starts to look after a partition, with the log that the store has for it, if any.
func (m *Manager) track(tp topicPartition, log replica.Log, first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.assigned != nil {
		var ours bool
		m.firstSeen[tp] = m.firstSeen[tp] || first
		if log, ours = m.assigned[tp]; !ours {
			return
		}
		first = m.firstSeen[tp]
	}
	if m.partitions[tp] != nil || m.bounded && !first ||
		len(m.config.Partitions) > 0 && !slices.Contains(m.config.Partitions, tp.partition) {
		return
	}
	p := &partition{topicPartition: tp, manager: m, log: log, status: log.Status, from: log.LogEnd}
	var creating replica.Reason
	var start Start
	if log.ID == 0 {
		creating, p.status = firstLog, checkpoint.Status{SourceLogStart: unknown, SourceHighWatermark: unknown}
		if first {
			start = m.config.Start
		}
	}
	p.machine = newMachine(leader{}, log, creating, start, m.bounded)
	m.partitions[tp] = p
	m.selected.Add(1)
}

func (m *Manager) fetcherFor(tp topicPartition, place placement) (*fetcher, error) {
	// As in Kafka, a topic's partitions go round the fetchers in turn.
	id := (int64(crc32.ChecksumIEEE([]byte(tp.topic))) + int64(tp.partition)) % int64(m.config.Fetch.Fetchers)
	key := fetcherKey{place.leader.broker, place.address, int(id)}
	if m.fetchers[key] == nil {
		endpoint, err := m.source.dial(place.address)
		if err != nil {
			return nil, fmt.Errorf("broker %d advertises %q: %w", key.broker, key.address, err)
		}
		m.fetchers[key] = &fetcher{fetcherKey: key, manager: m, endpoint: endpoint, wake: make(chan struct{}, 1)}
	}
	return m.fetchers[key], nil
}

// place moves a partition to its leader's fetcher, or to none, and returns it. An unchanged leader changes nothing.
func (m *Manager) place(p *partition, place placement) (f *fetcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deleteRetention = deleteRetention(m.discovery.topics[p.topic])
	if p.finished() || p.unassigned {
		p.fetcher = nil
		return nil
	}
	if place.err == nil {
		f, place.err = m.fetcherFor(p.topicPartition, place)
	}
	if f != nil && f == p.fetcher && place.leader == p.machine.leader {
		return f
	}
	moved := f != nil && f != p.fetcher
	p.fetcher, p.notBefore, p.hopeless = f, time.Time{}, false
	if f != nil {
		p.machine.leader = place.leader
		p.machine.creating = p.whyNewLog(place.leader.topicID)
	}
	p.recheck()
	switch {
	case isAbsent(place.err):
		if p.status.State != checkpoint.Deleted {
			p.status.State, p.status.Error, p.status.SourceHighWatermark = checkpoint.Deleted, "", unknown
			p.save(m.now())
			m.faults.Clear(p.String())
		}
		m.warnOnce("the source no longer has a topic, or some of its partitions", "topic", p.topic, "what was mirrored stays")
	case place.err != nil:
		p.fail(place.err)
	case p.status.State != checkpoint.Retrying && p.status.State != checkpoint.Paused:
		p.status.State, p.status.Error = checkpoint.Checking, ""
		p.save(m.now())
	}
	if moved {
		f.add(p)
	}
	return f
}

// whyNewLog returns the reason why the topic with this id needs a new log, or none.
func (p *partition) whyNewLog(id checkpoint.TopicID) replica.Reason {
	switch log := p.log; {
	case log.ID == 0:
		return firstLog
	case !p.manager.isOurCluster(log.ClusterID):
		return replica.ReasonClusterReplaced
	case !log.TopicID.IsZero() && !id.IsZero() && log.TopicID != id:
		return replica.ReasonTopicRecreated
	}
	return ""
}

// release records that the run has let go of its logs.
func (m *Manager) release() {
	for _, p := range m.list() {
		p.mu.Lock()
		if p.status.State.Active() {
			p.status.State = checkpoint.Stopped
			p.save(m.now())
		}
		p.mu.Unlock()
	}
}
