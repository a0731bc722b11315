//go:build kafka

package clientconfig

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/internal/testing/kafkatest"
)

type mistake struct {
	name, addr, file string
	want             []string
}

func byName(addr string) string { return strings.Replace(addr, "127.0.0.1", "localhost", 1) }

func testMistakes(t *testing.T, mistakes []mistake) {
	for _, m := range mistakes {
		t.Run(m.name, func(t *testing.T) {
			start := time.Now()
			wantPermanent(t, mustLoad(t, m.addr, m.file).Probe(t.Context()), m.want...)
			if took := time.Since(start); took > 8*time.Second {
				t.Errorf("took %v", took)
			}
		})
	}
}

// commonMistakes can be made with every Kafka release.
func commonMistakes(t *testing.T, broker *kafkatest.Secured) []mistake {
	open, saslTLS, saslPlain := broker.Bootstrap(), broker.ListenerAddr(kafkatest.SASLTLS), broker.ListenerAddr(kafkatest.SASLPlaintext)
	trust := "ssl.ca.location=" + writeTemp(t, broker.Authority.PEM()) + "\n"
	good := passwordLines("PLAIN", kafkatest.ReaderPassword)
	return []mistake{
		{"plaintext to a TLS port", saslTLS, "", []string{"expects TLS", "security.protocol=SASL_SSL", "PLAIN"}},
		{"SASL_PLAINTEXT to a TLS port", "SASL_PLAINTEXT://" + saslTLS, good, []string{"expects TLS", "security.protocol=SASL_SSL"}},
		{"TLS to a plaintext port", "SSL://" + open, trust, []string{"does not use TLS", "security.protocol=PLAINTEXT"}},
		{"TLS to a SASL_PLAINTEXT port", "SASL_SSL://" + saslPlain, trust + good, []string{"does not use TLS", "security.protocol=SASL_PLAINTEXT"}},
		{"unknown authority", "SASL_SSL://" + saslTLS, good, []string{"unknown authority", "CN=test authority", "ssl.ca.location"}},
		{"wrong host name", "SASL_SSL://" + byName(saslTLS), trust + good, []string{"is for", "127.0.0.1, not localhost"}},
		{"no client certificate, TLS 1.2", "SSL://" + broker.ListenerAddr(kafkatest.MutualTLS12), trust, []string{"requires a client certificate"}},
		{"no SASL", saslPlain, "", []string{"requires SASL", "security.protocol=SASL_PLAINTEXT", "PLAIN"}},
		{"no SASL over TLS", "SSL://" + saslTLS, trust, []string{"requires SASL", "security.protocol=SASL_SSL"}},
		{"SASL to an open port", "SASL_PLAINTEXT://" + open, good, []string{"does not use SASL", "security.protocol=PLAINTEXT"}},
		{"wrong password", "SASL_SSL://" + saslTLS, trust + passwordLines("PLAIN", secret), []string{"refused the PLAIN credentials", "password"}},
		{"wrong mechanism", "SASL_PLAINTEXT://" + saslPlain, "sasl.mechanism=AWS_MSK_IAM", []string{"does not offer AWS_MSK_IAM", "PLAIN"}},
		{"advertised address", broker.ListenerAddr(kafkatest.Misadvertised), "", []string{"advertises its brokers as 127.0.0.1:", "advertised.listeners"}},
	}
}

func modernMistakes(t *testing.T, broker *kafkatest.Secured) []mistake {
	mutual, saslPlain := broker.ListenerAddr(kafkatest.MutualTLS), "SASL_PLAINTEXT://"+broker.ListenerAddr(kafkatest.SASLPlaintext)
	trust := "ssl.ca.location=" + writeTemp(t, broker.Authority.PEM()) + "\n"
	present := func(c *kafkatest.Certificate) string {
		return trust + "ssl.keystore.location=" + writeTemp(t, append(c.KeyPEM(), c.PEM()...))
	}
	stranger := kafkatest.NewAuthority(t, "other authority").Issue("stranger")
	expired := broker.Authority.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "old"}, NotAfter: time.Now().Add(-time.Hour)})
	return []mistake{
		{"plaintext to a mutual TLS port", mutual, "", []string{"expects TLS", "security.protocol=SSL"}},
		{"no client certificate", "SSL://" + mutual, trust, []string{"requires a client certificate", "ssl.keystore.location"}},
		{"foreign client certificate", "SSL://" + mutual, present(stranger), []string{"refused the client certificate", "CN=other authority"}},
		{"expired client certificate", "SSL://" + mutual, present(expired), []string{"CN=old", "expired", "renew"}},
		{"no common TLS version", "SSL://" + broker.ListenerAddr(kafkatest.MutualTLS12), trust + "ssl.enabled.protocols=TLSv1.3", []string{"ssl.enabled.protocols"}},
		{"wrong SCRAM password", saslPlain, passwordLines("SCRAM-SHA-256", secret), []string{"refused the SCRAM-SHA-256 credentials"}},
		{"expired token", saslPlain, startTokenServer(t, -time.Hour).lines(), []string{"refused the OAUTHBEARER credentials", "invalid_token"}},
	}
}
