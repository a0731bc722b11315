package coordinator

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumerProtocolType is reported for a group without members. A backup saves only a group's offsets, and the
// groups that commit offsets are consumer groups.
const consumerProtocolType = "consumer"

// Describe returns the named groups, in order. A group that is only among the saved ones is Empty, and one that is
// neither saved nor in use here is Dead.
func (c *Coordinator) Describe(names []string, saved map[string]Offsets) []kmsg.DescribeGroupsResponseGroup {
	c.mu.Lock()
	defer c.mu.Unlock()

	var descriptions []kmsg.DescribeGroupsResponseGroup
	for _, name := range names {
		descriptions = append(descriptions, c.describe(name, saved))
	}
	return descriptions
}

// List returns every group that is saved or in use here, ordered by name.
func (c *Coordinator) List(saved map[string]Offsets) []kmsg.ListGroupsResponseGroup {
	c.mu.Lock()
	defer c.mu.Unlock()

	names := slices.Collect(maps.Keys(saved))
	names = slices.AppendSeq(names, maps.Keys(c.groups))
	slices.Sort(names)

	var listed []kmsg.ListGroupsResponseGroup
	for _, name := range slices.Compact(names) {
		description := c.describe(name, saved)
		listed = append(listed, kmsg.ListGroupsResponseGroup{
			Group:        name,
			ProtocolType: description.ProtocolType,
			GroupState:   description.State,
		})
	}
	return listed
}

// describe must be called with mu held.
func (c *Coordinator) describe(name string, saved map[string]Offsets) kmsg.DescribeGroupsResponseGroup {
	description := kmsg.NewDescribeGroupsResponseGroup()
	description.Group = name

	g := c.groups[name]
	if g == nil && saved[name] == nil {
		description.State = string(stateDead)
		return description
	}
	if g == nil || g.state == stateEmpty {
		description.State = string(stateEmpty)
		description.ProtocolType = consumerProtocolType
		return description
	}

	description.State = string(g.state)
	description.ProtocolType = g.protocolType
	description.Protocol = g.protocol
	for _, m := range g.members {
		metadata, _ := m.metadataFor(g.protocol)
		description.Members = append(description.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID:         m.id,
			InstanceID:       m.instanceID,
			ClientID:         m.client.ID,
			ClientHost:       m.client.Address,
			ProtocolMetadata: metadata,
			MemberAssignment: m.assignment,
		})
	}
	return description
}
