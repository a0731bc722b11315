package serve

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
)

const (
	groupMemory  = 128 << 20 // For the members and commits of all groups.
	entrySize    = 128       // What each counts for, besides its text.
	maxMembers   = 1000
	maxProtocols = 16
	maxGroupName = 1 << 10
	maxSession   = 30 * time.Minute // Kafka's group.max.session.timeout.ms. It also caps a rebalance.
)

// coordinator keeps consumer groups in memory. Nothing of them reaches the store.
type coordinator struct {
	mu     sync.Mutex
	groups map[string]*group
	used   int
}

func newCoordinator() *coordinator { return &coordinator{groups: map[string]*group{}} }

// alarm is a timer whose function runs under the coordinator's lock, and never after stop.
type alarm struct{ timer *time.Timer }

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

func (c *coordinator) set(a *alarm, after time.Duration, ring func()) {
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if a.timer == timer {
			ring()
		}
	})
	a.timer = timer
}

func (c *coordinator) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		g.phase.stop()
		for _, m := range g.members {
			m.expiry.stop()
		}
	}
}

func (c *coordinator) reserve(bytes int) bool {
	if bytes > 0 && c.used+bytes > groupMemory {
		return false
	}
	c.used += bytes
	return true
}

// open returns a group, which it makes if need be. It must be followed by forgetIfUnused.
func (c *coordinator) open(name string) (*group, *kerr.Error) {
	switch {
	case c.groups[name] != nil:
	case name == "" || len(name) > maxGroupName:
		return nil, kerr.InvalidGroupID
	case !c.reserve(4*entrySize + len(name)):
		return nil, kerr.GroupMaxSizeReached
	default:
		c.groups[name] = &group{coordinator: c, name: name, state: empty, commits: map[replica.LogID]replica.GroupOffset{}}
	}
	return c.groups[name], nil
}

func (c *coordinator) forgetIfUnused(g *group) {
	if len(g.members)+len(g.commits) == 0 && c.groups[g.name] == g {
		c.used -= 4*entrySize + len(g.name)
		delete(c.groups, g.name)
	}
}

// join puts a member in the place of its earlier self, if it had one, and returns where its answer will come.
func (c *coordinator) join(request *kmsg.JoinGroupRequest, m *member) (<-chan joined, *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g, problem := c.open(request.Group)
	if problem != nil {
		return nil, problem
	}
	defer c.forgetIfUnused(g)
	old, problem := g.find(request.MemberID, request.InstanceID)
	others, freed := len(g.members), 0
	if old != nil {
		others, freed = others-1, old.size()
	}
	if _, compatible := g.shared(m, old); request.MemberID != "" && problem != nil {
		return nil, problem
	} else if !compatible || others > 0 && request.ProtocolType != g.protocolType {
		return nil, kerr.InconsistentGroupProtocol
	}
	if others >= maxMembers || c.used-freed+m.size() > groupMemory {
		return nil, kerr.GroupMaxSizeReached
	}
	place := len(g.members)
	if old != nil {
		place = slices.Index(g.members, old)
		if problem == nil {
			problem = kerr.RebalanceInProgress
		}
		g.remove(old, problem)
	}
	answer := make(chan joined, 1)
	m.joining, c.used = answer, c.used+m.size()
	g.members, g.protocolType = slices.Insert(g.members, place, m), request.ProtocolType
	g.rebalance()
	return answer, nil
}

func (c *coordinator) sync(request *kmsg.SyncGroupRequest) (<-chan synced, *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[request.Group]
	m, problem := g.current(request.MemberID, request.InstanceID, request.Generation)
	switch {
	case problem != nil:
	case g.state == preparing:
		problem = kerr.RebalanceInProgress
	case g.state == assigning && m == g.members[0]:
		problem = g.assign(request.GroupAssignment)
	}
	if problem != nil {
		return nil, problem
	}
	m.dismiss(kerr.RebalanceInProgress) // An earlier try, on another connection.
	answer := make(chan synced, 1)
	if m.syncing = answer; g.state == stable {
		g.deliver()
	}
	return answer, nil
}

func (c *coordinator) heartbeat(request *kmsg.HeartbeatRequest) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[request.Group]
	_, problem := g.current(request.MemberID, request.InstanceID, request.Generation)
	if problem == nil && g.state == preparing {
		return kerr.RebalanceInProgress
	}
	return problem
}

func (c *coordinator) leave(name, memberID string, instanceID *string) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[name]
	m, problem := g.find(memberID, instanceID)
	if m == nil || problem != nil && memberID != "" {
		return problem
	}
	g.remove(m, kerr.UnknownMemberID)
	g.rebalance()
	return nil
}

func (c *connection) findCoordinator(request *kmsg.FindCoordinatorRequest, response *kmsg.FindCoordinatorResponse) error {
	response.NodeID, response.Host, response.Port = nodeID, c.host, c.port
	if request.CoordinatorType != 0 {
		c.refuse()
		response.ErrorCode, response.ErrorMessage = kerr.TransactionalIDAuthorizationFailed.Code, &readOnlyMessage
	}
	seen := set[string]{}
	for _, key := range request.CoordinatorKeys {
		if seen.add(key) {
			response.Coordinators = append(response.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
				Key: key, NodeID: nodeID, Host: c.host, Port: c.port, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage,
			})
		}
	}
	return nil
}

func (c *connection) joinGroup(request *kmsg.JoinGroupRequest, response *kmsg.JoinGroupResponse) error {
	response.MemberID, response.Protocol = request.MemberID, new("")
	m := &member{id: request.MemberID, instanceID: request.InstanceID, clientID: c.clientID, host: c.peer,
		session: time.Duration(request.SessionTimeoutMillis) * time.Millisecond}
	if m.rebalance = min(time.Duration(request.RebalanceTimeoutMillis)*time.Millisecond, maxSession); m.rebalance <= 0 {
		m.rebalance = m.session
	}
	if m.id == "" {
		m.id = rand.Text()
	}
	switch {
	case m.session <= 0 || m.session > maxSession:
		response.ErrorCode = kerr.InvalidSessionTimeout.Code
		return nil
	case len(request.Protocols) > maxProtocols || len(request.ProtocolType) > entrySize:
		response.ErrorCode = kerr.InconsistentGroupProtocol.Code
		return nil
	}
	for _, p := range request.Protocols {
		// Copied, so that the member keeps no more of the request than it is charged for.
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: slices.Clone(p.Metadata)})
	}
	answers, problem := c.groups.join(request, m)
	answer := joined{problem: problem}
	if problem == nil {
		select {
		case answer = <-answers:
		case <-c.ctx.Done():
			return errGone
		}
	}
	if response.ErrorCode = code(answer.problem); answer.problem == nil {
		response.MemberID, response.Generation, response.LeaderID, response.Members = m.id, answer.generation, answer.leader, answer.members
		response.ProtocolType, response.Protocol = &request.ProtocolType, &answer.protocol
	}
	return nil
}

func (c *connection) syncGroup(request *kmsg.SyncGroupRequest, response *kmsg.SyncGroupResponse) error {
	answers, problem := c.groups.sync(request)
	answer := synced{problem: problem}
	if problem == nil {
		select {
		case answer = <-answers:
		case <-c.ctx.Done():
			return errGone
		}
	}
	if response.ErrorCode = code(answer.problem); answer.problem == nil {
		response.ProtocolType, response.Protocol, response.MemberAssignment = &answer.protocolType, &answer.protocol, answer.assignment
	}
	return nil
}

func (c *connection) heartbeat(request *kmsg.HeartbeatRequest, response *kmsg.HeartbeatResponse) error {
	response.ErrorCode = code(c.groups.heartbeat(request))
	return nil
}

func (c *connection) leaveGroup(request *kmsg.LeaveGroupRequest, response *kmsg.LeaveGroupResponse) error {
	const firstLeaveOfMany = 3
	switch {
	case request.Version < firstLeaveOfMany:
		response.ErrorCode = code(c.groups.leave(request.Group, request.MemberID, nil))
	case len(request.Members) > maxMembers:
		response.ErrorCode = kerr.InvalidRequest.Code
	default:
		for _, m := range request.Members {
			problem := c.groups.leave(request.Group, m.MemberID, m.InstanceID)
			response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code(problem)})
		}
	}
	return nil
}
