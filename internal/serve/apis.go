package serve

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is one kind of request, and the versions of it that are served.
type api struct {
	minVersion, maxVersion int16

	// handle fills in the response, or returns an error that closes the connection.
	handle func(*connection, kmsg.Request, kmsg.Response) error
}

// servedAPIs lists every request that is served. To serve another, write its handler and add a line here.
//
// The ranges reach down to very old versions because librdkafka turns a feature on only if the broker lists the
// version that introduced the feature. For the same reason Produce is listed, although it is always refused:
// without Produce version 3, older builds of librdkafka do not fetch message format 2.
func servedAPIs(withSASL bool) map[kmsg.Key]api {
	apis := map[kmsg.Key]api{
		kmsg.ApiVersions:          handler(0, 4, (*connection).apiVersions),
		kmsg.Metadata:             snapshotHandler(0, 12, (*connection).metadata),
		kmsg.DescribeConfigs:      snapshotHandler(0, 4, (*connection).describeConfigs),
		kmsg.ListOffsets:          snapshotHandler(1, 7, (*connection).listOffsets),
		kmsg.OffsetForLeaderEpoch: snapshotHandler(0, 4, (*connection).offsetsForLeaderEpoch),
		kmsg.Fetch:                handler(4, 16, (*connection).fetch), // Fetch waits, so it takes its own snapshots.

		kmsg.FindCoordinator: handler(0, 4, (*connection).findCoordinator),
		kmsg.JoinGroup:       handler(0, 9, (*connection).joinGroup),
		kmsg.SyncGroup:       handler(0, 5, (*connection).syncGroup),
		kmsg.Heartbeat:       handler(0, 4, (*connection).heartbeat),
		kmsg.LeaveGroup:      handler(0, 5, (*connection).leaveGroup),
		kmsg.OffsetCommit:    snapshotHandler(1, 9, (*connection).offsetCommit),
		kmsg.OffsetFetch:     snapshotHandler(1, 9, (*connection).offsetFetch),
		kmsg.ListGroups:      snapshotHandler(0, 4, (*connection).listGroups),
		kmsg.DescribeGroups:  snapshotHandler(0, 5, (*connection).describeGroups),

		// These requests are served only to refuse writes with a reason.
		kmsg.Produce:        handler(0, 11, (*connection).produce),
		kmsg.InitProducerID: handler(0, 4, (*connection).initProducerID),
		kmsg.CreateTopics:   handler(0, 7, (*connection).createTopics),
		kmsg.DeleteTopics:   handler(0, 5, (*connection).deleteTopics),
		kmsg.DeleteRecords:  handler(0, 2, (*connection).deleteRecords),
	}
	if withSASL {
		apis[kmsg.SASLHandshake] = handler(0, 1, (*connection).saslHandshake)
		apis[kmsg.SASLAuthenticate] = handler(0, 2, (*connection).saslAuthenticate)
	}
	return apis
}

// handler makes an api of a function that takes its own types of request and response.
func handler[Request kmsg.Request, Response kmsg.Response](
	minVersion, maxVersion int16, handle func(*connection, Request, Response) error,
) api {
	return api{
		minVersion: minVersion,
		maxVersion: maxVersion,
		handle: func(c *connection, request kmsg.Request, response kmsg.Response) error {
			return handle(c, request.(Request), response.(Response))
		},
	}
}

// snapshotHandler is handler for a function that reads the source. The function must not wait for anything, since
// the snapshot stays open until the function returns.
func snapshotHandler[Request kmsg.Request, Response kmsg.Response](
	minVersion, maxVersion int16, handle func(*connection, *snapshot, Request, Response) error,
) api {
	return handler(minVersion, maxVersion, func(c *connection, request Request, response Response) error {
		snap, err := c.server.source.snapshot()
		if err != nil {
			return err
		}
		defer snap.close()
		return handle(c, snap, request, response)
	})
}

func (c *connection) apiVersions(_ *kmsg.ApiVersionsRequest, response *kmsg.ApiVersionsResponse) error {
	response.ApiKeys = c.server.apiKeys()
	return nil
}

// apiKeys returns the served requests as ApiVersions lists them.
func (s *Server) apiKeys() []kmsg.ApiVersionsResponseApiKey {
	var keys []kmsg.ApiVersionsResponseApiKey
	for _, key := range slices.Sorted(maps.Keys(s.apis)) {
		keys = append(keys, kmsg.ApiVersionsResponseApiKey{
			ApiKey:     key.Int16(),
			MinVersion: s.apis[key].minVersion,
			MaxVersion: s.apis[key].maxVersion,
		})
	}
	return keys
}
