package serve

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is a kind of request. Its handler fills in the response, or returns an error that ends the connection.
type api struct {
	min, max int16
	handle   func(*connection, kmsg.Request, kmsg.Response) error
}

func handler[Q kmsg.Request, R kmsg.Response](first, last int16, handle func(*connection, Q, R) error) api {
	return api{first, last, func(c *connection, request kmsg.Request, response kmsg.Response) error {
		return handle(c, request.(Q), response.(R))
	}}
}

// reader is a handler that sees the store at one instant.
func reader[Q kmsg.Request, R kmsg.Response](first, last int16, handle func(*connection, *snapshot, Q, R) error) api {
	return handler(first, last, func(c *connection, request Q, response R) error {
		now, err := c.source.snapshot()
		if err != nil {
			return err
		}
		defer now.close()
		return handle(c, now, request, response)
	})
}

// apis lists what is served. The ranges reach down as far as librdkafka needs to turn its features on.
func apis(sasl bool) map[kmsg.Key]api {
	all := map[kmsg.Key]api{
		kmsg.ApiVersions:          handler(0, 4, (*connection).apiVersions),
		kmsg.Metadata:             reader(0, 12, (*connection).metadata),
		kmsg.DescribeConfigs:      reader(0, 4, (*connection).describeConfigs),
		kmsg.ListOffsets:          reader(1, 7, (*connection).listOffsets),
		kmsg.OffsetForLeaderEpoch: reader(0, 4, (*connection).offsetsForLeaderEpoch),
		kmsg.Fetch:                handler(4, 16, (*connection).fetch),

		kmsg.FindCoordinator: handler(0, 4, (*connection).findCoordinator),
		kmsg.JoinGroup:       handler(0, 9, (*connection).joinGroup),
		kmsg.SyncGroup:       handler(0, 5, (*connection).syncGroup),
		kmsg.Heartbeat:       handler(0, 4, (*connection).heartbeat),
		kmsg.LeaveGroup:      handler(0, 5, (*connection).leaveGroup),
		kmsg.OffsetCommit:    reader(1, 9, (*connection).offsetCommit),
		kmsg.OffsetFetch:     reader(1, 9, (*connection).offsetFetch),
		kmsg.ListGroups:      reader(0, 4, (*connection).listGroups),
		kmsg.DescribeGroups:  reader(0, 5, (*connection).describeGroups),

		kmsg.Produce:        handler(0, 11, (*connection).produce),
		kmsg.InitProducerID: handler(0, 4, (*connection).initProducerID),
		kmsg.CreateTopics:   handler(0, 7, (*connection).createTopics),
		kmsg.DeleteTopics:   handler(0, 5, (*connection).deleteTopics),
		kmsg.DeleteRecords:  handler(0, 2, (*connection).deleteRecords),
	}
	if sasl {
		all[kmsg.SASLHandshake] = handler(0, 1, (*connection).saslHandshake)
		all[kmsg.SASLAuthenticate] = handler(0, 2, (*connection).saslAuthenticate)
	}
	return all
}

func (s *Server) versions() (keys []kmsg.ApiVersionsResponseApiKey) {
	for _, key := range slices.Sorted(maps.Keys(s.apis)) {
		keys = append(keys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: s.apis[key].min, MaxVersion: s.apis[key].max})
	}
	return keys
}

func (c *connection) apiVersions(_ *kmsg.ApiVersionsRequest, response *kmsg.ApiVersionsResponse) error {
	response.ApiKeys = c.versions()
	return nil
}

// code returns 0 for no error.
func code(err *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	return err.Code
}

// set tells repeats apart, so that naming one thing many times cannot multiply a reply or its cost.
type set[K comparable] map[K]bool

// add reports whether the key is new.
func (s set[K]) add(key K) bool {
	seen := s[key]
	s[key] = true
	return !seen
}
