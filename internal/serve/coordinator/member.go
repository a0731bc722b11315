package coordinator

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// MaxSessionTimeout is the default of Kafka's group.max.session.timeout.ms. Here it also caps the rebalance
	// timeout.
	MaxSessionTimeout = 30 * time.Minute

	maxProtocols = 16

	// A group's protocol type is not charged by its length, so it has to be short.
	maxProtocolTypeBytes = entryBytes
)

// Client says where a request came from. DescribeGroups shows both fields.
type Client struct {
	ID      string
	Address string
}

// member is one consumer in a group. Every JoinGroup makes a new member, which replaces the consumer's last one.
type member struct {
	id         string
	instanceID *string // Set for a static member (KIP-345).
	client     Client
	protocols  []kmsg.JoinGroupRequestProtocol // The consumer's assignors, the preferred one first.
	assignment []byte                          // As the leader encoded it. The coordinator never looks inside.

	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
	sessionTimer     lockedTimer

	// These are set while the member's JoinGroup or SyncGroup waits. Each channel has room for its one result, so
	// a send under the coordinator's lock never blocks.
	pendingJoin chan JoinResult
	pendingSync chan SyncResult
}

// newMember checks a JoinGroup request against the limits, and returns the member that the request describes.
func newMember(request *kmsg.JoinGroupRequest, client Client) (*member, *kerr.Error) {
	sessionTimeout := time.Duration(request.SessionTimeoutMillis) * time.Millisecond
	if sessionTimeout <= 0 || sessionTimeout > MaxSessionTimeout {
		return nil, kerr.InvalidSessionTimeout
	}
	if len(request.Protocols) > maxProtocols || len(request.ProtocolType) > maxProtocolTypeBytes {
		return nil, kerr.InconsistentGroupProtocol
	}

	rebalanceTimeout := min(time.Duration(request.RebalanceTimeoutMillis)*time.Millisecond, MaxSessionTimeout)
	if rebalanceTimeout <= 0 {
		rebalanceTimeout = sessionTimeout // JoinGroup version 0 has only the one timeout (KIP-62).
	}

	m := &member{
		id:               request.MemberID,
		instanceID:       request.InstanceID,
		client:           client,
		sessionTimeout:   sessionTimeout,
		rebalanceTimeout: rebalanceTimeout,
	}
	if m.id == "" {
		m.id = rand.Text()
	}
	for _, protocol := range request.Protocols {
		// Decoded metadata points into the request. The copy keeps the member from holding on to more of the
		// request than the member is charged for.
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{
			Name:     protocol.Name,
			Metadata: slices.Clone(protocol.Metadata),
		})
	}
	return m, nil
}

// memoryBytes estimates the memory that the member takes.
func (m *member) memoryBytes() int {
	size := entryBytes + len(m.client.ID) + len(m.assignment)
	if m.instanceID != nil {
		size += len(*m.instanceID)
	}
	for _, protocol := range m.protocols {
		size += entryBytes + len(protocol.Name) + len(protocol.Metadata)
	}
	return size
}

// isInstance reports whether the member is the static member with this instance id.
func (m *member) isInstance(instanceID *string) bool {
	return instanceID != nil && m.instanceID != nil && *instanceID == *m.instanceID
}

// metadataFor returns the member's subscription under a protocol.
func (m *member) metadataFor(protocolName string) (metadata []byte, supported bool) {
	for _, protocol := range m.protocols {
		if protocol.Name == protocolName {
			return protocol.Metadata, true
		}
	}
	return nil, false
}

func (m *member) hasNotJoined() bool { return m.pendingJoin == nil }
func (m *member) hasNotSynced() bool { return m.pendingSync == nil }

// refusePending answers the member's waiting JoinGroup or SyncGroup, if there is one, with an error code.
func (m *member) refusePending(refusal *kerr.Error) {
	if m.pendingJoin != nil {
		m.pendingJoin <- JoinResult{Refusal: refusal}
		m.pendingJoin = nil
	}
	if m.pendingSync != nil {
		m.pendingSync <- SyncResult{Refusal: refusal}
		m.pendingSync = nil
	}
}
