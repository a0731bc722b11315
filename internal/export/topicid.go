package export

import (
	"encoding/base64"
	"strings"

	"replicate.example/replicate/checkpoint"
)

// toKafkaAlphabet rewrites base64 in the standard alphabet and with padding, as some tools print a topic id.
var toKafkaAlphabet = strings.NewReplacer("+", "-", "/", "_", "=", "")

// ParseTopicID reads a topic id as Kafka's tools print it. The zero id is refused, because it means "no id".
func ParseTopicID(text string) (checkpoint.TopicID, error) {
	encoded := toKafkaAlphabet.Replace(strings.TrimSpace(text))
	decoded, err := base64.RawURLEncoding.Strict().DecodeString(encoded)

	var id checkpoint.TopicID
	copy(id[:], decoded)
	if err != nil || len(decoded) != len(id) || id.IsZero() {
		return checkpoint.TopicID{}, &TopicIDError{Text: text}
	}
	return id, nil
}
