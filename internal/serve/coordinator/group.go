package coordinator

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupState is the state of a group, spelt as Kafka's tools show it.
type groupState string

const (
	stateEmpty               groupState = "Empty"
	statePreparingRebalance  groupState = "PreparingRebalance"
	stateCompletingRebalance groupState = "CompletingRebalance"
	stateStable              groupState = "Stable"
	stateDead                groupState = "Dead" // Only ever reported, for a group that does not exist.
)

// group is a classic consumer group. The coordinator's lock guards all of it.
//
// A rebalance begins whenever a member joins, leaves or lets its session time out. It has two phases:
//
//  1. PreparingRebalance. The members learn of the rebalance from their heartbeats, and each sends JoinGroup.
//     Those requests wait until every member has sent one. Then the generation rises, and all are answered.
//  2. CompletingRebalance. Each member sends SyncGroup, and the leader's request carries the assignment. The
//     requests wait for the leader's. Then the group is Stable, and each member is told its share.
//
// A phase that lasts beyond the rebalance timeout ends by removing the members that are late, and rebalancing
// without them. A group whose last member has gone is Empty.
type group struct {
	coordinator *Coordinator
	name        string
	state       groupState
	generation  int32 // Kafka's generation id of the group. It has nothing to do with a log's generation.

	protocolType string // Such as "consumer". All members have the same.
	protocol     string // The assignor of this generation.

	members    []*member   // The first is the leader.
	phaseTimer lockedTimer // Runs during each phase of a rebalance.
	committed  Offsets
}

func (g *group) leader() *member { return g.members[0] }

// findMember looks a member up by its id. The group may be nil, and then has no members.
//
// A static member that has the instance id under another member id is returned together with FENCED_INSTANCE_ID.
// The caller decides whether the request replaces that member, or comes from an instance that was itself
// replaced (KIP-345).
func (g *group) findMember(memberID string, instanceID *string) (*member, *kerr.Error) {
	if g == nil {
		return nil, kerr.UnknownMemberID
	}
	for _, m := range g.members {
		if m.id == memberID {
			return m, nil
		}
		if m.isInstance(instanceID) {
			return m, kerr.FencedInstanceID
		}
	}
	return nil, kerr.UnknownMemberID
}

// acceptHeartbeat finds a member of the current generation and renews its session. As in Kafka, SyncGroup and
// OffsetCommit count as heartbeats too. The group may be nil.
func (g *group) acceptHeartbeat(memberID string, instanceID *string, generation int32) (*member, *kerr.Error) {
	m, refusal := g.findMember(memberID, instanceID)
	if refusal != nil {
		return nil, refusal
	}
	if generation != g.generation {
		return nil, kerr.IllegalGeneration
	}

	g.renewSession(m)
	return m, nil
}

// renewSession removes a member unless the member is heard from again within its session timeout.
func (g *group) renewSession(m *member) {
	m.sessionTimer.reset(&g.coordinator.mu, m.sessionTimeout, func() {
		// A member cannot send heartbeats while its request waits. The answer to that request renews the session.
		waiting := m.pendingJoin != nil || m.pendingSync != nil
		if !waiting {
			g.remove(m, kerr.UnknownMemberID)
			g.rebalance()
		}
	})
}

// commonProtocol returns the candidate's most preferred protocol that all members support. The member that the
// candidate is about to replace, if there is one, has no say.
func (g *group) commonProtocol(candidate, replaced *member) (name string, found bool) {
	for _, protocol := range candidate.protocols {
		lacksProtocol := func(m *member) bool {
			_, supported := m.metadataFor(protocol.Name)
			return !supported && m != replaced
		}
		if !slices.ContainsFunc(g.members, lacksProtocol) {
			return protocol.Name, true
		}
	}
	return "", false
}

// checkJoin says why a candidate cannot join, or returns nil. The replaced member may be nil.
func (g *group) checkJoin(candidate, replaced *member, protocolType string) *kerr.Error {
	otherMembers := len(g.members)
	growth := candidate.memoryBytes()
	if replaced != nil {
		otherMembers--
		growth -= replaced.memoryBytes()
	}

	_, sharesProtocol := g.commonProtocol(candidate, replaced)
	sharesProtocolType := otherMembers == 0 || protocolType == g.protocolType
	if !sharesProtocol || !sharesProtocolType {
		return kerr.InconsistentGroupProtocol
	}
	if otherMembers >= MaxMembers || !g.coordinator.memory.fits(growth) {
		return kerr.GroupMaxSizeReached
	}
	return nil
}

// insert adds a member that checkJoin has accepted. The caller must then call rebalance.
func (g *group) insert(position int, m *member) {
	g.coordinator.memory.charge(m.memoryBytes())
	g.members = slices.Insert(g.members, position, m)
}

// remove takes a member out, and answers its waiting request with the refusal. The caller must then call rebalance.
func (g *group) remove(m *member, refusal *kerr.Error) {
	m.refusePending(refusal)
	m.sessionTimer.stop()
	g.coordinator.memory.release(m.memoryBytes())
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
}

// rebalance moves the group on after its members have changed. It starts the join phase unless that is under way,
// and ends the join phase once every member has joined.
func (g *group) rebalance() {
	if len(g.members) == 0 {
		g.state = stateEmpty
		g.phaseTimer.stop()
		g.coordinator.dropIfUnused(g)
		return
	}

	if g.state != statePreparingRebalance {
		g.beginJoinPhase()
	}
	if !slices.ContainsFunc(g.members, (*member).hasNotJoined) {
		g.completeJoinPhase()
	}
}

func (g *group) beginJoinPhase() {
	g.beginPhase(statePreparingRebalance, (*member).hasNotJoined)

	// The assignment that these members wait for is out of date, so they have to join again.
	for _, m := range g.members {
		if m.pendingSync != nil {
			m.refusePending(kerr.RebalanceInProgress)
			g.renewSession(m)
		}
	}
}

// completeJoinPhase starts the next generation, and answers every member's JoinGroup.
func (g *group) completeJoinPhase() {
	leader := g.leader()
	g.generation++
	g.protocol, _ = g.commonProtocol(leader, nil) // There is one, or checkJoin would have refused a member.
	g.beginPhase(stateCompletingRebalance, (*member).hasNotSynced)

	for _, m := range g.members {
		result := JoinResult{MemberID: m.id, Generation: g.generation, Protocol: g.protocol, LeaderID: leader.id}
		if m == leader {
			result.Members = g.subscriptions()
		}
		m.pendingJoin <- result
		m.pendingJoin = nil
		g.renewSession(m)
	}
}

// subscriptions returns what the leader needs to compute the assignment.
func (g *group) subscriptions() []kmsg.JoinGroupResponseMember {
	var members []kmsg.JoinGroupResponseMember
	for _, m := range g.members {
		metadata, _ := m.metadataFor(g.protocol)
		members = append(members, kmsg.JoinGroupResponseMember{
			MemberID:         m.id,
			InstanceID:       m.instanceID,
			ProtocolMetadata: metadata,
		})
	}
	return members
}

// beginPhase enters a phase of a rebalance. The phase may last for the longest rebalance timeout of any member.
func (g *group) beginPhase(state groupState, isLate func(*member) bool) {
	var timeout time.Duration
	for _, m := range g.members {
		timeout = max(timeout, m.rebalanceTimeout)
	}

	g.state = state
	g.phaseTimer.reset(&g.coordinator.mu, timeout, func() {
		for _, m := range slices.Clone(g.members) {
			if isLate(m) {
				g.remove(m, kerr.UnknownMemberID)
			}
		}
		g.rebalance()
	})
}

// acceptAssignment takes the leader's assignment, which makes the group stable.
func (g *group) acceptAssignment(assignments []kmsg.SyncGroupRequestGroupAssignment) *kerr.Error {
	byMemberID := map[string][]byte{}
	for _, assignment := range assignments {
		byMemberID[assignment.MemberID] = assignment.MemberAssignment
	}

	growth := 0
	for _, m := range g.members {
		growth += len(byMemberID[m.id]) - len(m.assignment)
	}
	if !g.coordinator.memory.tryGrow(growth) {
		return kerr.GroupMaxSizeReached
	}

	g.state = stateStable
	g.phaseTimer.stop()
	for _, m := range g.members {
		m.assignment = slices.Clone(byMemberID[m.id]) // The original points into the leader's request.
	}
	return nil
}

// deliverAssignment answers every SyncGroup that waits.
func (g *group) deliverAssignment() {
	for _, m := range g.members {
		if m.pendingSync != nil {
			m.pendingSync <- SyncResult{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.assignment}
			m.pendingSync = nil
			g.renewSession(m)
		}
	}
}
