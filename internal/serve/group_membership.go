package serve

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/serve/coordinator"
)

// These handlers only translate between the wire and the package coordinator, which has the rules.

const (
	// groupCoordinatorType is the key type with which FindCoordinator asks for a consumer group's coordinator.
	groupCoordinatorType = 0

	firstBatchedLeaveGroup = 3 // KIP-345.
)

// findCoordinator names this broker for every group. Any other key type is taken for a transactional producer's,
// and refused.
func (c *connection) findCoordinator(request *kmsg.FindCoordinatorRequest, response *kmsg.FindCoordinatorResponse) error {
	response.NodeID = brokerID
	response.Host = c.advertised.host
	response.Port = c.advertised.port
	if request.CoordinatorType != groupCoordinatorType {
		c.warnOfRefusedWrite()
		response.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		response.ErrorMessage = new(readOnlyMessage)
	}

	// From version 4 a request has a list of keys (KIP-699), and each key gets the answer above.
	for _, key := range distinct(request.CoordinatorKeys) {
		response.Coordinators = append(response.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key:          key,
			NodeID:       response.NodeID,
			Host:         response.Host,
			Port:         response.Port,
			ErrorCode:    response.ErrorCode,
			ErrorMessage: response.ErrorMessage,
		})
	}
	return nil
}

func (c *connection) joinGroup(request *kmsg.JoinGroupRequest, response *kmsg.JoinGroupResponse) error {
	client := coordinator.Client{ID: c.clientID, Address: c.clientAddress}
	result, err := c.server.groups.Join(c.server.ctx, request, client)
	if err != nil {
		return errDisconnected
	}

	response.Protocol = &result.Protocol // Old versions allow no null here, not even in a refusal.
	if result.Refusal != nil {
		response.ErrorCode = result.Refusal.Code
		response.MemberID = request.MemberID
		return nil
	}
	response.MemberID = result.MemberID
	response.Generation = result.Generation
	response.ProtocolType = &request.ProtocolType
	response.LeaderID = result.LeaderID
	response.Members = result.Members
	return nil
}

func (c *connection) syncGroup(request *kmsg.SyncGroupRequest, response *kmsg.SyncGroupResponse) error {
	result, err := c.server.groups.Sync(c.server.ctx, request)
	if err != nil {
		return errDisconnected
	}

	if result.Refusal != nil {
		response.ErrorCode = result.Refusal.Code
		return nil
	}
	response.ProtocolType = &result.ProtocolType
	response.Protocol = &result.Protocol
	response.MemberAssignment = result.Assignment
	return nil
}

func (c *connection) heartbeat(request *kmsg.HeartbeatRequest, response *kmsg.HeartbeatResponse) error {
	refusal := c.server.groups.Heartbeat(request)
	response.ErrorCode = errorCode(refusal)
	return nil
}

func (c *connection) leaveGroup(request *kmsg.LeaveGroupRequest, response *kmsg.LeaveGroupResponse) error {
	if request.Version < firstBatchedLeaveGroup {
		refusal := c.server.groups.Leave(request.Group, request.MemberID, nil)
		response.ErrorCode = errorCode(refusal)
		return nil
	}

	// Each name costs a search of the group, and no group has more members than this.
	if len(request.Members) > coordinator.MaxMembers {
		response.ErrorCode = kerr.InvalidRequest.Code
		return nil
	}
	for _, leaving := range request.Members {
		refusal := c.server.groups.Leave(request.Group, leaving.MemberID, leaving.InstanceID)
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID:   leaving.MemberID,
			InstanceID: leaving.InstanceID,
			ErrorCode:  errorCode(refusal),
		})
	}
	return nil
}
