// Package clientconfig turns Java and librdkafka client properties into a
// connection to a Kafka cluster, and says what is wrong when that fails.
//
// No error or warning from this package holds a password, a token or a key.
package clientconfig

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

// Sources are the places that settings come from. A later field overrides an earlier one.
type Sources struct {
	// File is the path of a properties file (-F), or empty.
	File string
	// Properties are key=value pairs (-X). Commas belong to the value.
	Properties []string
	// Bootstrap holds broker addresses (-b), each perhaps a comma-separated list.
	Bootstrap []string
}

// Settings say how to reach a cluster. They are safe for concurrent use.
type Settings struct {
	// Brokers are the bootstrap addresses, as host:port. There is at least one.
	Brokers []string
	Fetch   Fetch
	// Warnings are one-line remarks for the user, such as a key that has no effect.
	Warnings []string

	clientID  string
	protocol  protocol
	tls       *tlsSettings   // Nil unless the protocol has TLS.
	mechanism sasl.Mechanism // Nil unless the protocol has SASL.
	// credentialKeys names what to check when a broker refuses the mechanism's credentials.
	credentialKeys string
}

// Load reads and checks the settings, and the certificates and keytab that
// they name. It does not use the network. Its errors are all Permanent.
func Load(sources Sources) (*Settings, error) {
	s, err := load(sources)
	if err != nil {
		return nil, permanent(err, "%v", err)
	}
	return s, nil
}

func load(sources Sources) (*Settings, error) {
	p, err := readProperties(sources)
	if err != nil {
		return nil, err
	}
	s := &Settings{clientID: cmp.Or(p.get("client.id").text, "replicate"), Fetch: readFetch(p)}
	s.Brokers, s.protocol = readBrokers(p, sources.Bootstrap)
	if p.err == nil && s.protocol.tls {
		s.tls = readTLS(p)
	}
	if p.err == nil && s.protocol.sasl {
		s.mechanism, s.credentialKeys = readSASL(p, s.Brokers[0])
	}
	if p.err != nil {
		return nil, p.err
	}
	p.warnOfUnused(s.protocol)
	s.Warnings = p.warnings
	return s, nil
}

// ClientOptions returns the seed brokers, client id, dialer and SASL mechanism.
// Any number of clients may use them at once, and they share tokens and tickets.
func (s *Settings) ClientOptions() []kgo.Opt {
	opts := []kgo.Opt{kgo.SeedBrokers(s.Brokers...), kgo.ClientID(s.clientID), kgo.Dialer(s.dial)}
	if s.mechanism != nil {
		opts = append(opts, kgo.SASL(s.mechanism))
	}
	return opts
}

// dialTimeout covers the name look-up, the connection and the TLS handshake.
const dialTimeout = 8 * time.Second

func (s *Settings) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil || s.tls == nil {
		return conn, err
	}
	return handshake(ctx, conn, s.tls.config(addr))
}
