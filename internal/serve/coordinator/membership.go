package coordinator

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// JoinResult is the answer to JoinGroup.
type JoinResult struct {
	Refusal *kerr.Error // If this is set, no other field is.

	MemberID   string
	Generation int32
	Protocol   string
	LeaderID   string
	Members    []kmsg.JoinGroupResponseMember // Only the leader is told the members.
}

// SyncResult is the answer to SyncGroup.
type SyncResult struct {
	Refusal *kerr.Error // If this is set, no other field is.

	ProtocolType string
	Protocol     string
	Assignment   []byte
}

// Join adds a member to a group, and waits for the other members to join too. It fails only if the context ends.
func (c *Coordinator) Join(ctx context.Context, request *kmsg.JoinGroupRequest, client Client) (JoinResult, error) {
	candidate, refusal := newMember(request, client)
	if refusal != nil {
		return JoinResult{Refusal: refusal}, nil
	}
	pending, refusal := c.beginJoin(request, candidate)
	if refusal != nil {
		return JoinResult{Refusal: refusal}, nil
	}
	return await(ctx, pending)
}

// beginJoin puts a candidate into its group, and returns the channel on which the result will come.
func (c *Coordinator) beginJoin(request *kmsg.JoinGroupRequest, candidate *member) (<-chan JoinResult, *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()

	g, refusal := c.findOrCreate(request.Group)
	if refusal != nil {
		return nil, refusal
	}
	defer c.dropIfUnused(g)

	// A request with a member id must come from that member. A request without one comes from a new consumer, or
	// from a static member that has restarted.
	replaced, lookupRefusal := g.findMember(request.MemberID, request.InstanceID)
	if request.MemberID != "" && lookupRefusal != nil {
		return nil, lookupRefusal
	}
	if refusal := g.checkJoin(candidate, replaced, request.ProtocolType); refusal != nil {
		return nil, refusal
	}

	// A consumer that joins again keeps its position, so that a leader stays the leader.
	position := len(g.members)
	if replaced != nil {
		position = slices.Index(g.members, replaced)
		toReplaced := kerr.RebalanceInProgress
		if replaced.id != request.MemberID {
			toReplaced = kerr.FencedInstanceID // The static member's earlier process must stop (KIP-345).
		}
		g.remove(replaced, toReplaced)
	}

	pending := make(chan JoinResult, 1)
	candidate.pendingJoin = pending
	g.insert(position, candidate)
	g.protocolType = request.ProtocolType
	g.rebalance()
	return pending, nil
}

// Sync waits for the leader's assignment, and returns the member's share. It fails only if the context ends.
func (c *Coordinator) Sync(ctx context.Context, request *kmsg.SyncGroupRequest) (SyncResult, error) {
	pending, refusal := c.beginSync(request)
	if refusal != nil {
		return SyncResult{Refusal: refusal}, nil
	}
	return await(ctx, pending)
}

// beginSync takes the assignment if the request is the leader's, and returns the channel on which the result will
// come.
func (c *Coordinator) beginSync(request *kmsg.SyncGroupRequest) (<-chan SyncResult, *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()

	g := c.groups[request.Group]
	m, refusal := g.acceptHeartbeat(request.MemberID, request.InstanceID, request.Generation)
	if refusal != nil {
		return nil, refusal
	}
	if g.state == statePreparingRebalance {
		return nil, kerr.RebalanceInProgress
	}
	if g.state == stateCompletingRebalance && m == g.leader() {
		if refusal := g.acceptAssignment(request.GroupAssignment); refusal != nil {
			return nil, refusal
		}
	}

	// The member may have given up on an earlier SyncGroup, which still waits on another connection.
	m.refusePending(kerr.RebalanceInProgress)

	pending := make(chan SyncResult, 1)
	m.pendingSync = pending
	if g.state == stateStable {
		g.deliverAssignment()
	}
	return pending, nil
}

// Heartbeat renews a member's session. The refusal REBALANCE_IN_PROGRESS tells the member to join again.
func (c *Coordinator) Heartbeat(request *kmsg.HeartbeatRequest) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()

	g := c.groups[request.Group]
	if _, refusal := g.acceptHeartbeat(request.MemberID, request.InstanceID, request.Generation); refusal != nil {
		return refusal
	}
	if g.state == statePreparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Leave removes a member from a group. A static member can be named by its instance id alone, which is how an
// administrator removes one (KIP-345).
func (c *Coordinator) Leave(groupName, memberID string, instanceID *string) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()

	g := c.groups[groupName]
	m, refusal := g.findMember(memberID, instanceID)
	foundByInstanceID := m != nil && memberID == ""
	if refusal != nil && !foundByInstanceID {
		return refusal
	}

	g.remove(m, kerr.UnknownMemberID)
	g.rebalance()
	return nil
}

// await waits for the result of a pending request. The coordinator's lock must not be held.
func await[Result any](ctx context.Context, pending <-chan Result) (Result, error) {
	select {
	case result := <-pending:
		return result, nil
	case <-ctx.Done():
		var none Result
		return none, ctx.Err()
	}
}
