package follower

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/nearest"
)

const (
	clusterSubject = "the cluster"
	// Older brokers create a topic when they are asked about it by name.
	firstMetadataWithoutCreation = 4
)

var errMetadataLate = errors.New("the broker that was asked for metadata did not answer in time")

// discovery is what the manager remembers from one look at the cluster to the next.
type discovery struct {
	byName    bool          // Naming topics is safe, and enough.
	unsettled bool          // The last look failed, or found a partition without a leader.
	patience  time.Duration // For the next request. It starts short, since another broker may answer at once.
	stored    map[string][]replica.Log
	topics    map[string]replica.Topic
	configsAt time.Time
	warned    sync.Map
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// metadataRequest asks about the named topics, or about all if names is nil.
func metadataRequest(names []string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	if names != nil {
		request.Topics = []kmsg.MetadataRequestTopic{}
	}
	for _, name := range names {
		topic := kmsg.NewMetadataRequestTopic()
		topic.Topic = &name
		request.Topics = append(request.Topics, topic)
	}
	return request
}

// refresh looks at the cluster and moves the partitions to their leaders. An error ends the run.
func (m *Manager) refresh(ctx context.Context) error {
	d := &m.discovery
	if d.stored == nil {
		m.loadStore()
	}
	d.patience = max(d.patience, 2*time.Second)
	attempt, cancel := context.WithTimeout(ctx, d.patience)
	response, err := m.metadata(attempt)
	cancel()
	if d.unsettled = err != nil; err != nil {
		if ctx.Err() == nil {
			if errors.Is(err, context.DeadlineExceeded) {
				err, d.patience = errMetadataLate, min(2*d.patience, m.config.Fetch.SocketTimeout)
			}
			m.config.Observer.Failed("NETWORK")
			m.trouble(clusterSubject, fmt.Errorf("cannot reach the cluster: %w", m.config.Explain(err)))
		}
		return nil
	}
	d.patience = d.patience * 3 / 4
	m.trouble(clusterSubject, nil)
	first := !m.isReady()
	if err := m.recognise(text(response.ClusterID), first); err != nil {
		return err
	}
	topics := m.selectTopics(response, first)
	if first {
		if err := m.begin(response, topics); err != nil {
			return err
		}
	}
	if err := m.describe(ctx, topics); err != nil {
		return err
	}
	return m.assign(ctx, response, topics, first)
}

func (m *Manager) loadStore() {
	d := &m.discovery
	d.stored, d.topics = map[string][]replica.Log{}, map[string]replica.Topic{}
	for _, log := range m.store.Logs() {
		m.generations.note(log.Identity)
		if log.Current() {
			d.stored[log.Topic] = append(d.stored[log.Topic], log)
		}
	}
}

// expected returns the topics that we must hear about: those named, and those selected before.
func (m *Manager) expected() []string {
	names := slices.Clone(m.config.Topics)
	for name := range m.discovery.stored {
		if m.config.selects(name, isInternal(name)) {
			names = append(names, name)
		}
	}
	names = slices.AppendSeq(names, maps.Keys(m.discovery.topics))
	slices.Sort(names)
	return slices.Compact(names)
}

func isInternal(topic string) bool { return strings.HasPrefix(topic, "__") }

// metadata returns the cluster's metadata, in which every expected topic appears, if only with an error.
func (m *Manager) metadata(ctx context.Context) (*kmsg.MetadataResponse, error) {
	var names []string
	if m.discovery.byName {
		names = m.config.Topics
	}
	response, err := metadataRequest(names).RequestWith(ctx, m.source)
	if err != nil {
		return nil, err
	}
	if len(response.Brokers) == 0 {
		return nil, errors.New("the broker knows of no brokers yet")
	}
	canName := response.Version >= firstMetadataWithoutCreation
	m.discovery.byName = canName && m.config.Include == nil && m.isReady()
	listed := map[string]bool{}
	for _, topic := range response.Topics {
		listed[text(topic.Topic)] = true
	}
	missing := slices.DeleteFunc(m.expected(), func(name string) bool { return listed[name] })
	if len(missing) > 0 && canName {
		// A listing also leaves out the topics that we may not see. Only asking by name tells which it is.
		named, err := metadataRequest(missing).RequestWith(ctx, m.source)
		if err != nil {
			return nil, err
		}
		response.Topics, missing = append(response.Topics, named.Topics...), nil
	}
	for _, name := range missing {
		response.Topics = append(response.Topics, kmsg.MetadataResponseTopic{Topic: &name, ErrorCode: kerr.UnknownTopicOrPartition.Code})
	}
	return response, nil
}

// trouble records, or with a nil error clears, a problem that belongs to no one partition.
func (m *Manager) trouble(subject string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.troubles[subject] = err
		m.faults.Failed(subject, err, m.now())
	} else if m.troubles[subject] != nil {
		delete(m.troubles, subject)
		m.faults.Clear(subject)
	}
}

func (m *Manager) warnOnce(message, key, subject, why string) {
	if _, again := m.discovery.warned.LoadOrStore(message+subject, true); !again {
		m.config.Logger.Warn(message, key, subject, "why", why)
	}
}

// isOurCluster gives the benefit of the doubt where either id is unknown, as before Kafka 0.10.1.
func (m *Manager) isOurCluster(id string) bool {
	stored := m.store.ClusterID()
	return id == "" || stored == "" || id == stored
}

func (m *Manager) recognise(id string, first bool) error {
	if m.isOurCluster(id) || first && m.config.AcceptNewCluster {
		return nil
	}
	return &replica.ClusterMismatchError{Stored: m.store.ClusterID(), Found: id}
}

func (m *Manager) selectTopics(response *kmsg.MetadataResponse, first bool) (topics []kmsg.MetadataResponseTopic) {
	for _, topic := range response.Topics {
		name := text(topic.Topic)
		_, known := m.discovery.topics[name]
		// A bounded run keeps to what it saw at its start.
		if m.config.selects(name, topic.IsInternal || isInternal(name)) && (first || known || !m.bounded) {
			topics = append(topics, topic)
		}
	}
	slices.SortFunc(topics, func(a, b kmsg.MetadataResponseTopic) int { return strings.Compare(*a.Topic, *b.Topic) })
	return topics
}

// begin checks the selection against the first metadata, and only then writes to the store.
func (m *Manager) begin(response *kmsg.MetadataResponse, topics []kmsg.MetadataResponseTopic) error {
	var existing []string
	for _, topic := range response.Topics {
		if topic.ErrorCode == 0 {
			existing = append(existing, text(topic.Topic))
		}
	}
	for _, topic := range topics {
		name, err := *topic.Topic, kerr.ErrorForCode(topic.ErrorCode)
		if isAbsent(err) && m.discovery.stored[name] == nil {
			return fmt.Errorf("topic %q does not exist%s", name, nearest.Hint(name, existing))
		}
		for _, p := range m.config.Partitions {
			if err == nil && int(p) >= len(topic.Partitions) && slices.Contains(m.config.Topics, name) {
				return fmt.Errorf("topic %q has no partition %d: it has %d", name, p, len(topic.Partitions))
			}
		}
	}
	if len(topics) == 0 {
		why := fmt.Sprintf("the pattern must match a whole name, and this principal can see %d topics", len(existing))
		if m.bounded {
			return fmt.Errorf("no topic matches: %s", why)
		}
		m.warnOnce("no topic matches yet", "pattern", m.config.Include.String(), why)
	}
	if id := text(response.ClusterID); id != "" && id != m.store.ClusterID() {
		if err := m.store.SetClusterID(id); err != nil {
			return err
		}
	}
	if r := m.config.Retention; r != nil && *r != m.store.Retention() {
		return m.store.SetRetention(*r)
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException)
}
