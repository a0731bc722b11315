package clientconfig

import (
	"math"
	"strconv"
	"time"
)

// Fetch holds the settings that a broker has for its own followers, under the same keys. A field is zero if the
// user did not set its key, and the follower then chooses.
type Fetch struct {
	MaxBytes         int32         // replica.fetch.max.bytes
	ResponseMaxBytes int32         // replica.fetch.response.max.bytes
	MinBytes         int32         // replica.fetch.min.bytes
	MaxWait          time.Duration // replica.fetch.wait.max.ms
	Backoff          time.Duration // replica.fetch.backoff.ms
	SocketTimeout    time.Duration // replica.socket.timeout.ms
	MetadataMaxAge   time.Duration // metadata.max.age.ms
	Fetchers         int           // num.replica.fetchers
}

func readFetch(props *properties) Fetch {
	fetch := Fetch{
		MaxBytes:         readPositive(props, "replica.fetch.max.bytes"),
		ResponseMaxBytes: readPositive(props, "replica.fetch.response.max.bytes"),
		MinBytes:         readPositive(props, "replica.fetch.min.bytes"),
		MaxWait:          readMillis(props, "replica.fetch.wait.max.ms"),
		Backoff:          readMillis(props, "replica.fetch.backoff.ms"),
		SocketTimeout:    readMillis(props, "replica.socket.timeout.ms"),
		MetadataMaxAge:   readMillis(props, "metadata.max.age.ms"),
		Fetchers:         int(readPositive(props, "num.replica.fetchers")),
	}
	if fetch.SocketTimeout != 0 && fetch.SocketTimeout < fetch.MaxWait {
		props.failf("replica.socket.timeout.ms is below replica.fetch.wait.max.ms, " +
			"so every idle fetch would time out: raise replica.socket.timeout.ms")
	}
	return fetch
}

// readPositive returns 0 if the key is not set.
func readPositive(props *properties, key string) int32 {
	prop := props.get(key)
	if !prop.isSet() {
		return 0
	}
	number, err := strconv.ParseInt(prop.text, 10, 32)
	if err != nil || number < 1 {
		props.failf("%s is %s: give a whole number from 1 to %d, without a unit",
			prop.label, quoteWord(prop.text), math.MaxInt32)
	}
	return int32(number)
}

func readMillis(props *properties, key string) time.Duration {
	return time.Duration(readPositive(props, key)) * time.Millisecond
}
