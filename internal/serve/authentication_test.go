package serve

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"replicate.example/replicate/internal/testing/kafkatest"
)

// serveWithSCRAM starts a server with one user. The name and the password hold the characters that SCRAM and the
// users file give a meaning to.
func serveWithSCRAM(t *testing.T) (*fixture, scram.Auth) {
	f := newFixture(t)
	f.options.SCRAMUsers = tempFile(t, "# Readers\r\nann,b = pass=word\r\n")
	return f.serveLive(), scram.Auth{User: "ann,b", Pass: "pass=word"}
}

func TestSCRAM(t *testing.T) {
	f, good := serveWithSCRAM(t)
	ping := func(mechanism sasl.Mechanism) error { return f.client(kgo.SASL(mechanism)).Ping(f.context()) }

	must(t, ping(good.AsSha256Mechanism()))
	must(t, ping(good.AsSha512Mechanism()))

	for what, bad := range map[string]scram.Auth{
		"a wrong password":       {User: good.User, Pass: "hunter2"},
		"an unknown user":        {User: "bob", Pass: good.Pass},
		"acting as another user": {User: good.User, Pass: good.Pass, Zid: "root"},
	} {
		if err := ping(bad.AsSha512Mechanism()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("%s: %v", what, err)
		}
	}

	inPlainText := plain.Auth{User: good.User, Pass: good.Pass}
	if err := ping(inPlainText.AsMechanism()); !errors.Is(err, kerr.UnsupportedSaslMechanism) {
		t.Errorf("PLAIN: %v", err)
	}
}

func TestNothingIsServedBeforeSCRAMHasFinished(t *testing.T) {
	f, _ := serveWithSCRAM(t)

	halfway := f.dial()
	ask[*kmsg.SASLHandshakeResponse](halfway, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	clientFirst := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=ann=2Cb,r=x")}
	wantCode(t, "the first message", ask[*kmsg.SASLAuthenticateResponse](halfway, clientFirst).ErrorCode, nil)

	for _, client := range []rawClient{f.dial(), halfway} {
		client.send(fetchRequest(0))
		client.wantClosed()
	}

	large := f.dial()
	must(t, binary.Write(large, binary.BigEndian, int32(maxSmallRequestBytes+1)))
	large.wantClosed()
	f.awaitLog("a request before authentication is above the limit")
}

func TestClientCertificates(t *testing.T) {
	authority := kafkatest.NewAuthority(t, "authority")
	certificate := authority.Issue("server", "127.0.0.1")
	f := newFixture(t)
	f.options.TLSCert = tempFile(t, certificate.PEM())
	f.options.TLSKey = tempFile(t, certificate.KeyPEM())
	f.options.TLSClientCA = tempFile(t, authority.PEM())
	f.serveLive()

	roots := x509.NewCertPool()
	roots.AddCert(authority.X509)
	ping := func(certificates ...tls.Certificate) error {
		return f.client(kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: certificates})).Ping(f.context())
	}

	must(t, ping(authority.Issue("reader").TLS()))
	if ping() == nil {
		t.Error("a client with no certificate got in")
	}
	sameNameOtherKey := kafkatest.NewAuthority(t, "authority")
	if ping(sameNameOtherKey.Issue("reader").TLS()) == nil {
		t.Error("a client with a certificate from another authority got in")
	}
	if f.client().Ping(f.context()) == nil {
		t.Error("a client without TLS got in")
	}
}
