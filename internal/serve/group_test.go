package serve

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/serve/coordinator"
)

// These tests cover the package coordinator too, through the wire. The requests below are for the group "g", and a
// member is identified by the response to its JoinGroup.

// nonMember stands for a tool, or for a consumer that assigns partitions to itself.
var nonMember = &kmsg.JoinGroupResponse{Generation: -1}

func joinRequest(memberID string, protocols ...string) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{
		Version:                9,
		Group:                  "g",
		MemberID:               memberID,
		ProtocolType:           "consumer",
		SessionTimeoutMillis:   600_000,
		RebalanceTimeoutMillis: 600_000,
	}
	for _, name := range protocols {
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(name)})
	}
	return request
}

func (c rawClient) join(request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	return ask[*kmsg.JoinGroupResponse](c, request)
}

// syncRequest, if the member is the leader, gives each member its own id as its assignment.
func syncRequest(member *kmsg.JoinGroupResponse) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{Version: 5, Group: "g", MemberID: member.MemberID, Generation: member.Generation}
	for _, assigned := range member.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID:         assigned.MemberID,
			MemberAssignment: []byte(assigned.MemberID),
		})
	}
	return request
}

func (c rawClient) sync(member *kmsg.JoinGroupResponse) *kmsg.SyncGroupResponse {
	return ask[*kmsg.SyncGroupResponse](c, syncRequest(member))
}

func (c rawClient) heartbeat(member *kmsg.JoinGroupResponse) (code int16) {
	request := &kmsg.HeartbeatRequest{Version: 4, Group: "g", MemberID: member.MemberID, Generation: member.Generation}
	return ask[*kmsg.HeartbeatResponse](c, request).ErrorCode
}

// commitRequest commits an offset of orders-0.
func commitRequest(member *kmsg.JoinGroupResponse, offset int64, metadata string) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Version:    8,
		Group:      "g",
		MemberID:   member.MemberID,
		Generation: member.Generation,
		Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: orders, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, Metadata: &metadata}}},
		},
	}
}

func (c rawClient) commit(member *kmsg.JoinGroupResponse, offset int64, metadata string) (code int16) {
	return ask[*kmsg.OffsetCommitResponse](c, commitRequest(member, offset, metadata)).Topics[0].Partitions[0].ErrorCode
}

// committed returns a group's offset of orders-0.
func (c rawClient) committed(group string) int64 {
	c.tb.Helper()
	request := &kmsg.OffsetFetchRequest{
		Version: 7,
		Group:   group,
		Topics:  []kmsg.OffsetFetchRequestTopic{{Topic: orders, Partitions: []int32{0}}},
	}
	return ask[*kmsg.OffsetFetchResponse](c, request).Topics[0].Partitions[0].Offset
}

func TestAGroupStartsFromItsSavedOffsetAndNeverChangesIt(t *testing.T) {
	f := newFixture(t, data(0, 0, 9, "a"))
	f.saveGroupOffsets(replica.GroupOffset{Group: "g", Offset: 7})

	consumer := f.serveLive().client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics(orders))
	fetches := consumer.PollFetches(f.context())
	must(t, fetches.Err())
	equal(t, "first offset", fetches.Records()[0].Offset, 7)

	must(t, consumer.CommitUncommittedOffsets(f.context()))
	equal(t, "on this server", f.dial().committed("g"), 10)
	equal(t, "on the next server", f.serveLive().dial().committed("g"), 7)
}

func TestSavedOffsetsFitTheSelection(t *testing.T) {
	noon := time.Date(2024, 1, 1, 12, 0, 0, 0, time.UTC)
	later := noon.Add(time.Hour)
	f := newFixture(t, data(0, 0, 79, "a"))
	f.saveGroupOffsets(
		replica.GroupOffset{Group: "ahead", Offset: 30, At: noon},
		replica.GroupOffset{Group: "behind", Offset: 2, At: later})
	f.saveGroupOffsets(replica.GroupOffset{Group: "ahead", Offset: 100, At: later})

	fromTen := f.serveFixed("10").dial()
	equal(t, "an offset beyond the end", fromTen.committed("ahead"), 80)
	equal(t, "an offset before the start", fromTen.committed("behind"), 10)
	equal(t, "a group that was not saved", fromTen.committed("new"), -1)

	atNoon := f.serve(f.fixedSource("", noon)).dial()
	equal(t, "a group that had been seen by noon", atNoon.committed("ahead"), 30)
	equal(t, "a group that was first seen later", atNoon.committed("behind"), 2)
}

func TestRebalance(t *testing.T) {
	f := newFixture(t).serveLive()
	ann := f.dial()
	bob := f.dial()

	// Ann forms the group alone.
	annAlone := ann.join(joinRequest("", "sticky", "range"))
	equal(t, "protocol", orEmpty(annAlone.Protocol), "sticky")
	wantCode(t, "a commit before the assignment", ann.commit(annAlone, 1, ""), kerr.RebalanceInProgress)
	wantCode(t, "sync", ann.sync(annAlone).ErrorCode, nil)
	wantCode(t, "a commit from outside the group", bob.commit(nonMember, 1, ""), kerr.UnknownMemberID)
	wantCode(t, "no common protocol", bob.join(joinRequest("", "other")).ErrorCode, kerr.InconsistentGroupProtocol)
	wantCode(t, "an unknown member", bob.join(joinRequest("unknown", "range")).ErrorCode, kerr.UnknownMemberID)

	// Bob's JoinGroup waits until Ann has joined again.
	bobsJoin := joinRequest("", "range")
	bob.send(bobsJoin)
	await(t, "Ann learns of the rebalance", func() bool {
		return ann.heartbeat(annAlone) == kerr.RebalanceInProgress.Code
	})
	wantCode(t, "a commit before joining again", ann.commit(annAlone, 1, ""), nil)
	leader := ann.join(joinRequest(annAlone.MemberID, "sticky", "range"))
	follower := receive[*kmsg.JoinGroupResponse](bob, bobsJoin)
	equal(t, "protocol", orEmpty(follower.Protocol), "range")
	equal(t, "leader", follower.LeaderID, annAlone.MemberID)
	equal(t, "members that the leader is told", len(leader.Members), 2)
	equal(t, "members that the follower is told", len(follower.Members), 0)

	// Bob's SyncGroup waits for Ann's, which has the assignment.
	bobsSync := syncRequest(follower)
	bob.send(bobsSync)
	equal(t, "Ann's assignment", string(ann.sync(leader).MemberAssignment), leader.MemberID)
	bobSynced := receive[*kmsg.SyncGroupResponse](bob, bobsSync)
	equal(t, "Bob's assignment", string(bobSynced.MemberAssignment), follower.MemberID)
	wantCode(t, "a commit in an old generation", ann.commit(annAlone, 2, ""), kerr.IllegalGeneration)

	// Ann leaves, and Bob takes over.
	ask[*kmsg.LeaveGroupResponse](ann, &kmsg.LeaveGroupRequest{Group: "g", MemberID: leader.MemberID})
	wantCode(t, "a heartbeat after the leader has left", bob.heartbeat(follower), kerr.RebalanceInProgress)
	equal(t, "the next leader", bob.join(joinRequest(follower.MemberID, "range")).LeaderID, follower.MemberID)
	equal(t, "offset", bob.committed("g"), 1)
}

func TestSilentMembersAreRemoved(t *testing.T) {
	f := newFixture(t).serveLive()
	client := f.dial()

	shortSession := joinRequest("", "range")
	shortSession.SessionTimeoutMillis = 20
	wantCode(t, "join", client.join(shortSession).ErrorCode, nil)
	await(t, "the session ends and the group is dropped", func() bool { return f.server.groups.MemoryUsed() == 0 })

	shortRebalance := joinRequest("", "range")
	shortRebalance.RebalanceTimeoutMillis = 20
	late := client.join(shortRebalance)
	equal(t, "members after the rebalance timeout", len(client.join(shortRebalance).Members), 1)
	wantCode(t, "the late member", client.heartbeat(late), kerr.UnknownMemberID)
}

func TestAStaticMemberTakesItsOwnPlace(t *testing.T) {
	client := newFixture(t).serveLive().dial()
	request := joinRequest("", "range")
	request.InstanceID = new("host-1")

	beforeRestart := client.join(request)
	equal(t, "members after a restart", len(client.join(request).Members), 1)

	request.MemberID = beforeRestart.MemberID
	wantCode(t, "the member from before the restart", client.join(request).ErrorCode, kerr.FencedInstanceID)
}

func TestGroupLimits(t *testing.T) {
	f := newFixture(t).serveLive()
	client := f.dial()

	longMetadata := strings.Repeat("x", coordinator.MaxCommitMetadataBytes+1)
	wantCode(t, "long metadata", client.commit(nonMember, 1, longMetadata), kerr.OffsetMetadataTooLarge)

	longSession := joinRequest("", "range")
	longSession.SessionTimeoutMillis = int32(coordinator.MaxSessionTimeout.Milliseconds()) + 1
	wantCode(t, "a long session", client.join(longSession).ErrorCode, kerr.InvalidSessionTimeout)

	equal(t, "memory after the refusals", f.server.groups.MemoryUsed(), 0)
}

func TestGroupsStayWithinTheirMemory(t *testing.T) {
	f := newFixture(t)
	f.groupMemoryBytes = 1000
	client := f.serveLive().dial()
	large := strings.Repeat("x", f.groupMemoryBytes)

	wantCode(t, "a large member", client.join(joinRequest("", large)).ErrorCode, kerr.GroupMaxSizeReached)
	wantCode(t, "a large commit", client.commit(nonMember, 1, large), kerr.InvalidCommitOffsetSize)
	wantCode(t, "a small commit", client.commit(nonMember, 1, ""), nil)
}
