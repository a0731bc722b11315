package meta

import "github.com/twmb/franz-go/pkg/kmsg"

// Request returns a Metadata request for the brokers and the named topics. With no names it asks for
// the brokers alone.
//
// The request forbids the broker to create a missing topic. A broker for which [CanNameTopics] is false
// ignores that, so ask such a broker with [RequestAll].
func Request(topics ...string) *kmsg.MetadataRequest {
	request := RequestAll()

	// A null list means every topic, and an empty list means none.
	request.Topics = make([]kmsg.MetadataRequestTopic, len(topics))
	for i, name := range topics {
		request.Topics[i] = kmsg.NewMetadataRequestTopic()
		request.Topics[i].Topic = &name
	}
	return request
}

// RequestAll returns a Metadata request for the brokers and for every topic that the principal may describe.
func RequestAll() *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	return request
}

// firstVersionWithoutCreation is the version of Metadata that added AllowAutoTopicCreation, in Kafka 0.11.
const firstVersionWithoutCreation = 4

// CanNameTopics reports whether the broker that sent a response can be asked about a topic by name
// without creating that topic.
func CanNameTopics(response *kmsg.MetadataResponse) bool {
	return response.Version >= firstVersionWithoutCreation
}

// Text returns a nullable string of the protocol, such as a topic's name or a cluster id. Null reads as "".
func Text(nullable *string) string {
	if nullable == nil {
		return ""
	}
	return *nullable
}
