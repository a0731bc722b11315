package restore

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A plan must find a missing permission without writing anything. For a topic, Metadata lists what is
// allowed. For the rest, this file sends a request that cannot succeed. A broker checks the permission
// before anything else, so the error code tells whether a real request would have been allowed.

// authorizedOperations is a bit set of ACL operations, as a broker reports it (KIP-430).
type authorizedOperations int32

// allow reports whether an operation is in the set. It is also true if the broker did not report a set.
func (set authorizedOperations) allow(operation kmsg.ACLOperation) bool {
	wasReported := set > 0
	return !wasReported || set&(1<<operation) != 0
}

func lacksOnTopic(operation, topic string) error {
	return &PermissionError{Operation: operation, Resource: "topic " + topic}
}

// mayWriteMarkers asks for a marker in a partition that cannot exist.
func (c *cluster) mayWriteMarkers(ctx context.Context, topic string) (bool, error) {
	return c.askAnyBroker(ctx, func(b broker) (bool, error) {
		supported, err := supportsRequest(ctx, b, kmsg.WriteTxnMarkers)
		if err != nil || !supported {
			return false, err
		}

		marker := kmsg.WriteTxnMarkersRequestMarker{
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{math.MaxInt32}}},
		}
		code, err := sendMarkers(ctx, b, marker, 1)
		lookedForPartition := code == kerr.UnknownTopicOrPartition.Code || code == kerr.NotLeaderForPartition.Code
		return lookedForPartition, err
	})
}

// supportsRequest reports whether a broker takes a kind of request at all.
func supportsRequest(ctx context.Context, b broker, key kmsg.Key) (bool, error) {
	// A broker refuses an ApiVersions request that does not name the client's software.
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName = "replicate"
	request.ClientSoftwareVersion = "1"
	response, err := request.RequestWith(ctx, b)
	if err != nil {
		return false, err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return false, fmt.Errorf("asking which requests the broker takes: %w", err)
	}

	isWanted := func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key.Int16() }
	return slices.ContainsFunc(response.ApiKeys, isWanted), nil
}

// mayTransact asks to end a transaction under a producer id that cannot exist.
func (c *cluster) mayTransact(ctx context.Context, transactionalID string) (bool, error) {
	return c.askAnyBroker(ctx, func(b broker) (bool, error) {
		request := &kmsg.EndTxnRequest{TransactionalID: transactionalID, ProducerID: math.MaxInt64}
		response, err := request.RequestWith(ctx, b)
		if err != nil {
			return false, err
		}
		return response.ErrorCode != kerr.TransactionalIDAuthorizationFailed.Code, nil
	})
}

// mayCommit sends the heartbeat of a member that does not exist, which takes the same permission as a commit.
func (c *cluster) mayCommit(ctx context.Context, group string) (bool, error) {
	return c.askAnyBroker(ctx, func(b broker) (bool, error) {
		request := &kmsg.HeartbeatRequest{Group: group, MemberID: "replicate-restore", Generation: -1}
		response, err := request.RequestWith(ctx, b)
		if err != nil {
			return false, err
		}
		return response.ErrorCode != kerr.GroupAuthorizationFailed.Code, nil
	})
}

// askAnyBroker puts a question to the brokers in turn, until one of them answers.
func (c *cluster) askAnyBroker(ctx context.Context, ask func(broker) (bool, error)) (answer bool, err error) {
	turn := 0
	err = withRetries(ctx, func() (err error) {
		turn++
		answer, err = ask(c.broker(c.brokers[turn%len(c.brokers)]))
		return err
	})
	return answer, err
}
