package serve

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
)

const readUncommitted int8 = 0

const (
	correlationIDBytes = 4

	// ampleBytes is a limit on a fetch that a few small batches never reach.
	ampleBytes = 1 << 20
)

// rawClient is a connection that sends requests just as a test has built them. It never retries, and never
// chooses a version.
type rawClient struct {
	net.Conn
	tb testing.TB
}

func (f *fixture) dial() rawClient {
	f.tb.Helper()
	socket, err := net.Dial("tcp", f.server.Addr())
	must(f.tb, err)
	f.tb.Cleanup(func() { _ = socket.Close() })
	must(f.tb, socket.SetDeadline(time.Now().Add(testTimeout)))
	return rawClient{Conn: socket, tb: f.tb}
}

// encodeRequest returns a request with its size prefix and its header.
func encodeRequest(request kmsg.Request) []byte {
	const correlationID = 7
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, correlationID)
}

// decodeResponse takes a response without its size prefix.
func decodeResponse(encoded []byte, response kmsg.Response) error {
	headerBytes := correlationIDBytes
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		headerBytes++ // The number of tagged fields.
	}
	return response.ReadFrom(encoded[headerBytes:])
}

func (c rawClient) send(request kmsg.Request) {
	c.tb.Helper()
	_, err := c.Write(encodeRequest(request))
	must(c.tb, err)
}

// receive reads the response to a request that has been sent.
func receive[Response kmsg.Response](c rawClient, request kmsg.Request) Response {
	c.tb.Helper()
	var size uint32
	must(c.tb, binary.Read(c, binary.BigEndian, &size))
	encoded := make([]byte, size)
	_, err := io.ReadFull(c, encoded)
	must(c.tb, err)

	response := request.ResponseKind()
	must(c.tb, decodeResponse(encoded, response))
	return response.(Response)
}

// ask sends a request and reads its response.
func ask[Response kmsg.Response](c rawClient, request kmsg.Request) Response {
	c.tb.Helper()
	c.send(request)
	return receive[Response](c, request)
}

// wantClosed waits for the server to close the connection without sending anything more.
func (c rawClient) wantClosed() {
	c.tb.Helper()
	n, err := c.Read(make([]byte, 1))
	netErr, isNetErr := errors.AsType[net.Error](err)
	timedOut := isNetErr && netErr.Timeout()
	if n > 0 || timedOut {
		c.tb.Fatalf("the connection is still open: read %d bytes, %v", n, err)
	}
}

func (c rawClient) metadata() *kmsg.MetadataResponse {
	return ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 12})
}

// fetchRequest asks for orders-0, and does not wait.
func fetchRequest(offset int64) *kmsg.FetchRequest {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.FetchOffset = offset
	wanted.PartitionMaxBytes = ampleBytes

	request := kmsg.NewPtrFetchRequest()
	request.Version = 12
	request.MinBytes = 1
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: orders, TopicID: ordersID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}},
	}
	return request
}

// firstPartition returns the part of a request that a test is most likely to edit.
func firstPartition(request *kmsg.FetchRequest) *kmsg.FetchRequestTopicPartition {
	return &request.Topics[0].Partitions[0]
}

// fetch returns the answer for the first partition.
func (c rawClient) fetch(request *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.tb.Helper()
	c.send(request)
	return c.receiveFetch(request)
}

func (c rawClient) receiveFetch(request *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.tb.Helper()
	return receive[*kmsg.FetchResponse](c, request).Topics[0].Partitions[0]
}

func countBatches(answer kmsg.FetchResponseTopicPartition) int {
	return len(slices.Collect(batch.All(answer.RecordBatches)))
}

// consume fetches orders-0 from an offset to the end, and returns the values that a consumer would see, with spaces
// between them. franz-go's decoder does the consumer's part: it skips records and hides aborted transactions.
func (f *fixture) consume(offset int64, isolation int8, partitionMaxBytes int32) string {
	f.tb.Helper()
	client := f.dial()
	level := kgo.ReadUncommitted()
	if isolation == readCommitted {
		level = kgo.ReadCommitted()
	}

	var values []string
	for {
		request := fetchRequest(offset)
		request.IsolationLevel = isolation
		firstPartition(request).PartitionMaxBytes = partitionMaxBytes
		answer := client.fetch(request)
		wantCode(f.tb, "fetch", answer.ErrorCode, nil)

		atLastStable := isolation == readCommitted && offset >= answer.LastStableOffset
		if offset >= answer.HighWatermark || atLastStable {
			return strings.Join(values, " ")
		}

		options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: level}
		decoded, nextOffset := kgo.ProcessFetchPartition(options, &answer, kgo.DefaultDecompressor(), nil)
		must(f.tb, decoded.Err)
		if nextOffset <= offset {
			f.tb.Fatalf("stuck at offset %d of %d", offset, answer.HighWatermark)
		}
		for _, record := range decoded.Records {
			values = append(values, string(record.Value))
		}
		offset = nextOffset
	}
}

func listOffsetsRequest(timestamp int64, isolation int8) *kmsg.ListOffsetsRequest {
	wanted := kmsg.NewListOffsetsRequestTopicPartition()
	wanted.Timestamp = timestamp
	return &kmsg.ListOffsetsRequest{
		Version:        7,
		IsolationLevel: isolation,
		Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: orders, Partitions: []kmsg.ListOffsetsRequestTopicPartition{wanted}},
		},
	}
}

// listOffset asks about orders-0.
func (c rawClient) listOffset(timestamp int64, isolation int8) int64 {
	c.tb.Helper()
	answer := ask[*kmsg.ListOffsetsResponse](c, listOffsetsRequest(timestamp, isolation)).Topics[0].Partitions[0]
	wantCode(c.tb, "ListOffsets", answer.ErrorCode, nil)
	return answer.Offset
}

func leaderEpochRequest(epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	wanted := kmsg.OffsetForLeaderEpochRequestTopicPartition{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}
	return &kmsg.OffsetForLeaderEpochRequest{
		Version: 4,
		Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: orders, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{wanted}},
		},
	}
}
