package serve

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

const (
	firstBatchedOffsetFetch = 8
	maxCommitMetadata       = 4096 // Kafka's offset.metadata.max.bytes.
)

// positions is one group's offsets. They go by log, so that a new generation starts without them.
type positions = map[replica.LogID]replica.GroupOffset

// savedPositions returns the saved offsets by group, each moved to the nearer end if it is not on show.
// Outside those ends it would have the client reset itself, and perhaps skip everything.
func (s *snapshot) savedPositions() (map[string]positions, error) {
	saved := map[string]positions{}
	for _, p := range s.partitions {
		// The latest stand in for a group that had not been seen by the chosen time.
		for _, at := range slices.Compact([]time.Time{{}, s.groupsAt}) {
			offsets, err := s.view.GroupOffsets(p.log, at)
			if err != nil {
				return nil, err
			}
			for _, g := range offsets {
				if saved[g.Group] == nil {
					saved[g.Group] = positions{}
				}
				g.Offset = min(max(g.Offset, p.start), p.end)
				saved[g.Group][p.log.ID] = g
			}
		}
	}
	return saved, nil
}

// positions returns what a group has committed here, over what was saved.
func (c *coordinator) positions(name string, saved positions) positions {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := positions{}
	maps.Copy(all, saved)
	if g := c.groups[name]; g != nil {
		maps.Copy(all, g.commits)
	}
	return all
}

func (c *connection) offsetFetch(now *snapshot, request *kmsg.OffsetFetchRequest, response *kmsg.OffsetFetchResponse) error {
	saved, err := now.savedPositions()
	if err != nil {
		return err
	}
	if request.Version < firstBatchedOffsetFetch {
		response.Topics = now.committed(c.groups.positions(request.Group, saved[request.Group]), request.Topics)
	}
	seen := set[string]{}
	for _, group := range request.Groups {
		if !seen.add(group.Group) {
			continue
		}
		var wanted []kmsg.OffsetFetchRequestTopic
		if group.Topics != nil {
			wanted = []kmsg.OffsetFetchRequestTopic{}
		}
		for _, topic := range group.Topics {
			wanted = append(wanted, kmsg.OffsetFetchRequestTopic{Topic: topic.Topic, Partitions: topic.Partitions})
		}
		out := kmsg.OffsetFetchResponseGroup{Group: group.Group}
		for _, topic := range now.committed(c.groups.positions(group.Group, saved[group.Group]), wanted) {
			converted := kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				converted.Partitions = append(converted.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
			}
			out.Topics = append(out.Topics, converted)
		}
		response.Groups = append(response.Groups, out)
	}
	return nil
}

// committed answers for the partitions wanted, or if that is nil, for all that have an offset.
func (s *snapshot) committed(at positions, wanted []kmsg.OffsetFetchRequestTopic) (topics []kmsg.OffsetFetchResponseTopic) {
	seen := set[topicPartition]{}
	add := func(key topicPartition) {
		if !seen.add(key) {
			return
		}
		answer := kmsg.OffsetFetchResponseTopicPartition{Partition: key.partition, Offset: checkpoint.Unknown, LeaderEpoch: checkpoint.Unknown, Metadata: new("")}
		p, _ := s.listed(key)
		if g, ok := at[p.log.ID]; ok {
			answer.Offset, answer.Metadata = g.Offset, &g.Metadata
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != key.topic {
			topics = append(topics, kmsg.OffsetFetchResponseTopic{Topic: key.topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, answer)
	}
	for _, topic := range wanted {
		for _, partition := range topic.Partitions {
			add(topicPartition{topic.Topic, partition})
		}
	}
	if wanted == nil && len(at) > 0 {
		for i := range s.partitions {
			if _, ok := at[s.partitions[i].log.ID]; ok {
				add(keyOf(s.partitions[i].log))
			}
		}
	}
	return topics
}

// offsetCommit keeps offsets in memory, so that a rebalance does not send consumers back to the saved ones.
func (c *connection) offsetCommit(now *snapshot, request *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse) error {
	c.groups.mu.Lock()
	defer c.groups.mu.Unlock()
	g, refused := c.groups.open(request.Group)
	if refused == nil {
		defer c.groups.forgetIfUnused(g)
		refused = g.mayCommit(request)
	}
	for _, topic := range request.Topics {
		out := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic}
		for _, commit := range topic.Partitions {
			p, problem := now.listed(topicPartition{topic.Topic, commit.Partition})
			if refused != nil {
				problem = refused
			} else if p.held() {
				problem = g.commit(p.log.ID, replica.GroupOffset{Offset: commit.Offset, Metadata: text(commit.Metadata)})
			}
			out.Partitions = append(out.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: commit.Partition, ErrorCode: code(problem)})
		}
		response.Topics = append(response.Topics, out)
	}
	return nil
}

func (g *group) mayCommit(request *kmsg.OffsetCommitRequest) *kerr.Error {
	if request.Generation < 0 && g.state == empty {
		return nil // From a tool, or a consumer that assigns itself.
	}
	_, problem := g.current(request.MemberID, request.InstanceID, request.Generation)
	if problem == nil && g.state == assigning {
		return kerr.RebalanceInProgress
	}
	return problem
}

func (g *group) commit(log replica.LogID, offset replica.GroupOffset) *kerr.Error {
	old, again := g.commits[log]
	growth := len(offset.Metadata) - len(old.Metadata)
	if !again {
		growth += entrySize
	}
	switch {
	case len(offset.Metadata) > maxCommitMetadata:
		return kerr.OffsetMetadataTooLarge
	case !g.coordinator.reserve(growth):
		return kerr.InvalidCommitOffsetSize
	}
	g.commits[log] = offset
	return nil
}

// describe shows a group, which is dead unless it is in use here or was saved. The caller holds mu.
func (c *coordinator) describe(name string, saved bool) kmsg.DescribeGroupsResponseGroup {
	out := kmsg.NewDescribeGroupsResponseGroup()
	out.Group, out.State = name, "Dead"
	g := c.groups[name]
	if saved || g != nil {
		out.State, out.ProtocolType = string(empty), "consumer"
	}
	if g == nil || g.state == empty {
		return out
	}
	out.State, out.ProtocolType, out.Protocol = string(g.state), g.protocolType, g.protocol
	for _, m := range g.members {
		metadata, _ := m.metadata(g.protocol)
		out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.host, ProtocolMetadata: metadata, MemberAssignment: m.assignment,
		})
	}
	return out
}

func (c *connection) describeGroups(now *snapshot, request *kmsg.DescribeGroupsRequest, response *kmsg.DescribeGroupsResponse) error {
	saved, err := now.savedPositions()
	c.groups.mu.Lock()
	defer c.groups.mu.Unlock()
	seen := set[string]{}
	for _, name := range request.Groups {
		if seen.add(name) {
			response.Groups = append(response.Groups, c.groups.describe(name, saved[name] != nil))
		}
	}
	return err
}

func (c *connection) listGroups(now *snapshot, request *kmsg.ListGroupsRequest, response *kmsg.ListGroupsResponse) error {
	saved, err := now.savedPositions()
	states := set[string]{}
	for _, state := range request.StatesFilter {
		states.add(strings.ToLower(state))
	}
	c.groups.mu.Lock()
	defer c.groups.mu.Unlock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(saved)), maps.Keys(c.groups.groups))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if g := c.groups.describe(name, true); len(states) == 0 || states[strings.ToLower(g.State)] {
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: g.ProtocolType, GroupState: g.State})
		}
	}
	return err
}
