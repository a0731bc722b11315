package checkpoint

import (
	"encoding/base64"
	"fmt"
)

// TopicID is the id that Kafka gives each incarnation of a topic. It is zero on brokers
// before Kafka 2.8 (KIP-516).
type TopicID [16]byte

// IsZero reports whether the id is unknown.
func (id TopicID) IsZero() bool { return id == TopicID{} }

// String returns the id as Kafka's tools print it.
func (id TopicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText returns what String does.
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText decodes what MarshalText wrote.
func (id *TopicID) UnmarshalText(text []byte) error {
	data, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(data) != len(id) {
		return fmt.Errorf("%.40q is not a topic id", text)
	}
	*id = TopicID(data)
	return nil
}

// Identity names a log: one generation of one partition, or a tail that a truncation has set aside from one.
type Identity struct {
	Topic      string
	Partition  int32
	Generation int32 // Counts from 1. A new generation begins when the source replaces the partition's history.
	TopicID    TopicID
	ClusterID  string // Empty if the source is older than Kafka 0.10.1.
	SetAside   string // For a set-aside tail, the id of its truncation event. Otherwise empty.
}

// String returns the log's name for messages, such as "orders-0" or "orders-0 (generation 2)".
func (id Identity) String() string {
	switch {
	case id.SetAside != "":
		return fmt.Sprintf("%s-%d (set aside as %s)", id.Topic, id.Partition, id.SetAside)
	case id.Generation > 1:
		return fmt.Sprintf("%s-%d (generation %d)", id.Topic, id.Partition, id.Generation)
	}
	return fmt.Sprintf("%s-%d", id.Topic, id.Partition)
}
