package verifytest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/testing/fakecluster"
	"replicate.example/replicate/internal/verify/source"
)

// Source lets a real client talk to a model cluster, over pipes in memory. A test may change the model between two
// calls of the client, or from a hook.
type Source struct {
	*fakecluster.Cluster

	// BeforeRequest, if set, is called before the model answers, and AfterRequest may change the answer.
	BeforeRequest func(kmsg.Request)
	AfterRequest  func(kmsg.Request, kmsg.Response)

	t  *testing.T
	mu sync.Mutex // The model answers one request at a time.
}

// ClientOptions lead a client to the model.
func (s *Source) ClientOptions() []kgo.Opt {
	return []kgo.Opt{kgo.SeedBrokers("broker:1"), kgo.Dialer(s.dial)}
}

// Connect returns a connection that lasts until the test ends.
func (s *Source) Connect() *source.Cluster {
	s.t.Helper()
	cluster, err := source.Connect(s.t.Context(), s.ClientOptions(), s.ID)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(cluster.Close)
	return cluster
}

// DenyDescribe makes the brokers answer Metadata as for a principal without ACLs: a listing has no topics, and a
// topic that is named is refused.
func (s *Source) DenyDescribe() {
	s.AfterRequest = func(request kmsg.Request, response kmsg.Response) {
		metadata, isMetadata := response.(*kmsg.MetadataResponse)
		if !isMetadata {
			return
		}
		metadata.Topics = nil
		for _, named := range request.(*kmsg.MetadataRequest).Topics {
			refusal := kmsg.MetadataResponseTopic{Topic: named.Topic, ErrorCode: kerr.TopicAuthorizationFailed.Code}
			metadata.Topics = append(metadata.Topics, refusal)
		}
	}
}

// dial takes the port for the broker's id, which is how the model advertises its brokers.
func (s *Source) dial(_ context.Context, _, address string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	brokerID, err := strconv.ParseInt(port, 10, 32)
	if err != nil {
		return nil, err
	}

	clientEnd, brokerEnd := net.Pipe()
	go func() {
		defer brokerEnd.Close()
		for {
			if err := s.serveOne(int32(brokerID), brokerEnd); err != nil {
				return
			}
		}
	}()
	return clientEnd, nil
}

// serveOne reads one request from a connection, and writes the response.
func (s *Source) serveOne(brokerID int32, connection net.Conn) error {
	var size int32
	if err := binary.Read(connection, binary.BigEndian, &size); err != nil {
		return err
	}
	frame := kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(connection, frame.Src); err != nil {
		return err
	}

	request := kmsg.RequestForKey(frame.Int16())
	request.SetVersion(frame.Int16())
	correlationID := frame.Int32()
	frame.NullableString() // The client id.
	if request.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if err := request.ReadFrom(frame.Src); err != nil {
		return err
	}

	response, err := s.answer(brokerID, request)
	if err != nil {
		return err
	}

	reply := kbin.AppendInt32(nil, correlationID)
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		reply = append(reply, 0) // The header has no tagged fields.
	}
	_, err = connection.Write(kbin.AppendBytes(nil, response.AppendTo(reply)))
	return err
}

func (s *Source) answer(brokerID int32, request kmsg.Request) (kmsg.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	if s.BeforeRequest != nil {
		s.BeforeRequest(request)
	}

	// The model treats every request as being of the highest version that it has. That is too low for the client's
	// ApiVersions, and too high for a client that fetches by name.
	sentVersion := request.GetVersion()
	if request.Key() == kmsg.Fetch.Int16() {
		s.Version.Fetch = sentVersion
	}
	response, err := s.Request(brokerID, request)
	if err != nil {
		return nil, err
	}
	response.SetVersion(sentVersion)

	if s.AfterRequest != nil {
		s.AfterRequest(request, response)
	}
	return response, nil
}
