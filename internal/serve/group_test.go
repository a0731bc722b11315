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

func (w wire) committed(group string) int64 {
	w.tb.Helper()
	request := &kmsg.OffsetFetchRequest{Version: 7, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: orders, Partitions: []int32{0}}}}
	return ask[*kmsg.OffsetFetchResponse](w, request).Topics[0].Partitions[0].Offset
}

func commitRequest(as *kmsg.JoinGroupResponse, offset int64, metadata string) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: "g", MemberID: as.MemberID, Generation: as.Generation, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: orders, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, Metadata: &metadata}}},
	}}
}

func (w wire) commit(as *kmsg.JoinGroupResponse, offset int64, metadata string) int16 {
	return ask[*kmsg.OffsetCommitResponse](w, commitRequest(as, offset, metadata)).Topics[0].Partitions[0].ErrorCode
}

var outsider = &kmsg.JoinGroupResponse{Generation: -1}

func joinRequest(memberID string, protocols ...string) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{Version: 9, Group: "g", MemberID: memberID, ProtocolType: "consumer", SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000}
	for _, name := range protocols {
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(name)})
	}
	return request
}

func (w wire) join(request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	return ask[*kmsg.JoinGroupResponse](w, request)
}

// syncRequest assigns each member its own id.
func syncRequest(as *kmsg.JoinGroupResponse) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{Version: 5, Group: "g", MemberID: as.MemberID, Generation: as.Generation}
	for _, m := range as.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: []byte(m.MemberID)})
	}
	return request
}

func (w wire) heartbeat(as *kmsg.JoinGroupResponse) int16 {
	return ask[*kmsg.HeartbeatResponse](w, &kmsg.HeartbeatRequest{Version: 4, Group: "g", MemberID: as.MemberID, Generation: as.Generation}).ErrorCode
}

func (r *rig) groupMemory() int {
	return r.server.groups.MemoryUsed()
}

func TestAGroupStartsFromItsSavedOffsetAndNeverChangesIt(t *testing.T) {
	r := newRig(t, data(0, 0, 9, "a"))
	r.save(replica.GroupOffset{Group: "g", Offset: 7})
	client := r.live().client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics(orders))
	fetches := client.PollFetches(r.context())
	must(t, fetches.Err())
	equal(t, "first offset", fetches.Records()[0].Offset, 7)
	must(t, client.CommitUncommittedOffsets(r.context()))
	equal(t, "in this server", r.dial().committed("g"), 10)
	equal(t, "in the next", r.live().dial().committed("g"), 7)
}

func TestSavedOffsetsFitTheSelection(t *testing.T) {
	r := newRig(t, data(0, 0, 79, "a"))
	noon := time.Date(2024, 1, 1, 12, 0, 0, 0, time.UTC)
	r.save(replica.GroupOffset{Group: "ahead", Offset: 30, At: noon}, replica.GroupOffset{Group: "behind", Offset: 2, At: noon.Add(time.Hour)})
	r.save(replica.GroupOffset{Group: "ahead", Offset: 100, At: noon.Add(time.Hour)})
	w := r.fixed("10").dial()
	equal(t, "latest", [3]int64{w.committed("ahead"), w.committed("behind"), w.committed("new")}, [3]int64{80, 10, -1})
	w = r.start(r.fixedSource("", noon)).dial()
	equal(t, "at noon", [2]int64{w.committed("ahead"), w.committed("behind")}, [2]int64{30, 2})
}

func TestRebalance(t *testing.T) {
	r := newRig(t).live()
	a, b := r.dial(), r.dial()
	first := a.join(joinRequest("", "sticky", "range"))
	equal(t, "protocol", orEmpty(first.Protocol), "sticky")
	wantCode(t, "a commit before the assignment", a.commit(first, 1, ""), kerr.RebalanceInProgress)
	wantCode(t, "sync", ask[*kmsg.SyncGroupResponse](a, syncRequest(first)).ErrorCode, nil)
	wantCode(t, "a stranger's commit", b.commit(outsider, 1, ""), kerr.UnknownMemberID)
	wantCode(t, "no shared protocol", b.join(joinRequest("", "other")).ErrorCode, kerr.InconsistentGroupProtocol)
	wantCode(t, "an unknown member", b.join(joinRequest("ghost", "range")).ErrorCode, kerr.UnknownMemberID)

	joining := joinRequest("", "range")
	b.send(joining)
	await(t, "the first member hears of the second", func() bool { return a.heartbeat(first) == kerr.RebalanceInProgress.Code })
	wantCode(t, "a commit before joining again", a.commit(first, 1, ""), nil)
	leader, follower := a.join(joinRequest(first.MemberID, "sticky", "range")), receive[*kmsg.JoinGroupResponse](b, joining)
	equal(t, "protocol", orEmpty(follower.Protocol), "range")
	equal(t, "leader", follower.LeaderID, first.MemberID)
	equal(t, "members told", [2]int{len(leader.Members), len(follower.Members)}, [2]int{2, 0})
	b.send(syncRequest(follower))
	equal(t, "assignment", string(ask[*kmsg.SyncGroupResponse](a, syncRequest(leader)).MemberAssignment), leader.MemberID)
	equal(t, "assignment", string(receive[*kmsg.SyncGroupResponse](b, syncRequest(follower)).MemberAssignment), follower.MemberID)
	wantCode(t, "an old generation", a.commit(first, 2, ""), kerr.IllegalGeneration)

	ask[*kmsg.LeaveGroupResponse](a, &kmsg.LeaveGroupRequest{Group: "g", MemberID: leader.MemberID})
	wantCode(t, "after a leave", b.heartbeat(follower), kerr.RebalanceInProgress)
	equal(t, "the next leader", b.join(joinRequest(follower.MemberID, "range")).LeaderID, follower.MemberID)
	equal(t, "offset", b.committed("g"), 1)
}

func TestSilentMembersAreDropped(t *testing.T) {
	r := newRig(t).live()
	w, brief := r.dial(), joinRequest("", "range")
	brief.SessionTimeoutMillis = 20
	wantCode(t, "join", w.join(brief).ErrorCode, nil)
	await(t, "the session ends and the group is forgotten", func() bool { return r.groupMemory() == 0 })

	hasty := joinRequest("", "range")
	hasty.RebalanceTimeoutMillis = 20
	first := w.join(hasty)
	equal(t, "members after the rebalance timeout", len(w.join(hasty).Members), 1)
	wantCode(t, "the late member", w.heartbeat(first), kerr.UnknownMemberID)
}

func TestAStaticMemberTakesItsOwnPlace(t *testing.T) {
	w, request := newRig(t).live().dial(), joinRequest("", "range")
	request.InstanceID = new("host-1")
	old := w.join(request)
	equal(t, "members", len(w.join(request).Members), 1)
	request.MemberID = old.MemberID
	wantCode(t, "the old one", w.join(request).ErrorCode, kerr.FencedInstanceID)
}

func TestGroupLimits(t *testing.T) {
	r := newRig(t).live()
	w, request := r.dial(), joinRequest("", "range")
	wantCode(t, "long metadata", w.commit(outsider, 1, strings.Repeat("x", coordinator.MaxCommitMetadataBytes+1)), kerr.OffsetMetadataTooLarge)
	request.SessionTimeoutMillis = int32(coordinator.MaxSessionTimeout.Milliseconds()) + 1
	wantCode(t, "a long session", w.join(request).ErrorCode, kerr.InvalidSessionTimeout)
	equal(t, "memory after refusals", r.groupMemory(), 0)

	r.groupMemoryBytes = 1000
	w = r.live().dial()
	wantCode(t, "a large member", w.join(joinRequest("", strings.Repeat("x", 1000))).ErrorCode, kerr.GroupMaxSizeReached)
	wantCode(t, "a large commit", w.commit(outsider, 1, strings.Repeat("x", 1000)), kerr.InvalidCommitOffsetSize)
	wantCode(t, "a small commit", w.commit(outsider, 1, ""), nil)
}
