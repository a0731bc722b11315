package serve

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
)

// groupState is named as Kafka's tools show it.
type groupState string

const (
	empty     groupState = "Empty"
	preparing groupState = "PreparingRebalance"  // Waiting for every member to join.
	assigning groupState = "CompletingRebalance" // Waiting for the leader's assignment.
	stable    groupState = "Stable"
)

// group is a classic consumer group. The coordinator's lock guards all of it.
type group struct {
	coordinator            *coordinator
	name                   string
	state                  groupState
	generation             int32
	protocolType, protocol string
	members                []*member // The first is the leader.
	phase                  alarm     // Ends preparing or assigning, without those who are late.
	commits                map[replica.LogID]replica.GroupOffset
}

type member struct {
	id, clientID, host string
	instanceID         *string // Of a static member (KIP-345).
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte
	session, rebalance time.Duration
	expiry             alarm

	// Set while a request of the member's waits. Each has room for its one answer.
	joining chan joined
	syncing chan synced
}

type joined struct {
	problem          *kerr.Error
	generation       int32
	protocol, leader string
	members          []kmsg.JoinGroupResponseMember // For the leader alone.
}

type synced struct {
	problem                *kerr.Error
	protocolType, protocol string
	assignment             []byte
}

// size is roughly the memory that a member takes.
func (m *member) size() int {
	size := entrySize + len(m.clientID) + len(text(m.instanceID)) + len(m.assignment)
	for _, p := range m.protocols {
		size += entrySize + len(p.Name) + len(p.Metadata)
	}
	return size
}

func (m *member) metadata(protocol string) (metadata []byte, supported bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

// dismiss answers whatever request of the member's waits.
func (m *member) dismiss(problem *kerr.Error) {
	if m.joining != nil {
		m.joining <- joined{problem: problem}
	}
	if m.syncing != nil {
		m.syncing <- synced{problem: problem}
	}
	m.joining, m.syncing = nil, nil
}

// find takes a static member by its instance id. The group may be nil.
func (g *group) find(id string, instanceID *string) (*member, *kerr.Error) {
	if g != nil {
		for _, m := range g.members {
			switch sameInstance := instanceID != nil && m.instanceID != nil && *instanceID == *m.instanceID; {
			case m.id == id:
				return m, nil
			case sameInstance:
				return m, kerr.FencedInstanceID
			}
		}
	}
	return nil, kerr.UnknownMemberID
}

// current finds a member that must be of this generation, and counts that as a heartbeat.
func (g *group) current(id string, instanceID *string, generation int32) (*member, *kerr.Error) {
	m, problem := g.find(id, instanceID)
	switch {
	case problem != nil:
		return nil, problem
	case generation != g.generation:
		return nil, kerr.IllegalGeneration
	}
	g.heard(m)
	return m, nil
}

func (g *group) heard(m *member) {
	g.coordinator.set(&m.expiry, m.session, func() {
		// A member cannot send heartbeats while it waits for us. Our answer starts its session again.
		if m.joining == nil && m.syncing == nil {
			g.remove(m, kerr.UnknownMemberID)
			g.rebalance()
		}
	})
}

// shared returns the first of a member's protocols that every member but one also has.
func (g *group) shared(m, except *member) (protocol string, ok bool) {
	for _, p := range m.protocols {
		if !slices.ContainsFunc(g.members, func(other *member) bool {
			_, supported := other.metadata(p.Name)
			return !supported && other != except
		}) {
			return p.Name, true
		}
	}
	return "", false
}

// remove must be followed by rebalance.
func (g *group) remove(m *member, why *kerr.Error) {
	m.dismiss(why)
	m.expiry.stop()
	g.coordinator.used -= m.size()
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
}

// rebalance starts a rebalance if none is under way, and ends its first phase once every member has joined.
func (g *group) rebalance() {
	if len(g.members) == 0 {
		g.state = empty
		g.phase.stop()
		g.coordinator.forgetIfUnused(g)
		return
	}
	if g.state != preparing {
		g.enter(preparing, func(m *member) bool { return m.joining == nil })
		for _, m := range g.members {
			if m.syncing != nil {
				m.dismiss(kerr.RebalanceInProgress)
				g.heard(m)
			}
		}
	}
	if slices.ContainsFunc(g.members, func(m *member) bool { return m.joining == nil }) {
		return
	}
	leader := g.members[0]
	g.generation++
	g.protocol, _ = g.shared(leader, nil) // Nobody is let in without one.
	g.enter(assigning, func(m *member) bool { return m.syncing == nil })
	for _, m := range g.members {
		answer := joined{generation: g.generation, protocol: g.protocol, leader: leader.id}
		if m == leader {
			for _, each := range g.members {
				metadata, _ := each.metadata(g.protocol)
				answer.members = append(answer.members, kmsg.JoinGroupResponseMember{MemberID: each.id, InstanceID: each.instanceID, ProtocolMetadata: metadata})
			}
		}
		m.joining <- answer
		m.joining = nil
		g.heard(m)
	}
}

// enter begins a phase of a rebalance, which lasts as long as the most patient member allows.
func (g *group) enter(state groupState, late func(*member) bool) {
	var limit time.Duration
	for _, m := range g.members {
		limit = max(limit, m.rebalance)
	}
	g.state = state
	g.coordinator.set(&g.phase, limit, func() {
		for _, m := range slices.Clone(g.members) {
			if late(m) {
				g.remove(m, kerr.UnknownMemberID)
			}
		}
		g.rebalance()
	})
}

// assign takes the leader's assignments.
func (g *group) assign(assignments []kmsg.SyncGroupRequestGroupAssignment) *kerr.Error {
	byMember, growth := map[string][]byte{}, 0
	for _, a := range assignments {
		byMember[a.MemberID] = a.MemberAssignment
	}
	for _, m := range g.members {
		growth += len(byMember[m.id]) - len(m.assignment)
	}
	if !g.coordinator.reserve(growth) {
		return kerr.GroupMaxSizeReached
	}
	g.state = stable
	g.phase.stop()
	for _, m := range g.members {
		m.assignment = slices.Clone(byMember[m.id])
	}
	return nil
}

// deliver answers the members that wait for their assignment.
func (g *group) deliver() {
	for _, m := range g.members {
		if m.syncing != nil {
			m.syncing <- synced{protocolType: g.protocolType, protocol: g.protocol, assignment: m.assignment}
			m.syncing = nil
			g.heard(m)
		}
	}
}
