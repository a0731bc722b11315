package serve

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Both handlers show the saved groups beside those that are in use here. So Kafka's tools can report a saved group's
// lag, and a mirror of this server saves the group in its turn.

func (c *connection) describeGroups(
	snap *snapshot, request *kmsg.DescribeGroupsRequest, response *kmsg.DescribeGroupsResponse,
) error {
	saved, err := snap.savedOffsets()
	if err != nil {
		return err
	}
	response.Groups = c.server.groups.Describe(distinct(request.Groups), saved)
	return nil
}

func (c *connection) listGroups(
	snap *snapshot, request *kmsg.ListGroupsRequest, response *kmsg.ListGroupsResponse,
) error {
	saved, err := snap.savedOffsets()
	if err != nil {
		return err
	}

	// A request can ask for the groups in certain states only (KIP-518). Case does not matter.
	wantedStates := set[string]{}
	for _, state := range request.StatesFilter {
		wantedStates.add(strings.ToLower(state))
	}

	for _, group := range c.server.groups.List(saved) {
		if len(wantedStates) == 0 || wantedStates[strings.ToLower(group.GroupState)] {
			response.Groups = append(response.Groups, group)
		}
	}
	return nil
}
