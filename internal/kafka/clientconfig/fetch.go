package clientconfig

import (
	"math"
	"strconv"
	"time"
)

// Fetch holds the settings of Kafka's own follower. Zero means unset.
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

func readFetch(p *properties) Fetch {
	count := func(key string) int32 {
		v := p.get(key)
		if !v.set() {
			return 0
		}
		n, err := strconv.ParseInt(v.text, 10, 32)
		if err != nil || n < 1 {
			p.failf("%s is %s: give a whole number from 1 to %d, without a unit", v.name, v.quoted(), math.MaxInt32)
		}
		return int32(n)
	}
	millis := func(key string) time.Duration { return time.Duration(count(key)) * time.Millisecond }
	f := Fetch{
		MaxBytes:         count("replica.fetch.max.bytes"),
		ResponseMaxBytes: count("replica.fetch.response.max.bytes"),
		MinBytes:         count("replica.fetch.min.bytes"),
		MaxWait:          millis("replica.fetch.wait.max.ms"),
		Backoff:          millis("replica.fetch.backoff.ms"),
		SocketTimeout:    millis("replica.socket.timeout.ms"),
		MetadataMaxAge:   millis("metadata.max.age.ms"),
		Fetchers:         int(count("num.replica.fetchers")),
	}
	if f.SocketTimeout != 0 && f.SocketTimeout < f.MaxWait {
		p.failf("replica.socket.timeout.ms is below replica.fetch.wait.max.ms, so every idle fetch would time out: raise it")
	}
	return f
}
