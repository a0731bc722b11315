//go:build kafka

package clientconfig

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/testing/kafkatest"
)

// startSecured starts a broker whose topics "allowed" and "other" each hold "hello".
func startSecured(t *testing.T, options kafkatest.SecuredOptions) *kafkatest.Secured {
	t.Helper()
	options.Readable = []string{"allowed"}
	broker := kafkatest.StartSecured(t, options)
	producer, err := broker.Client()
	must(t, err)
	for _, topic := range []string{"allowed", "other"} {
		must(t, broker.CreateTopic(t.Context(), topic, 1, nil))
		must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("hello")}).FirstErr())
	}
	return broker
}

func consume(t *testing.T, s *Settings, topic string) kgo.Fetches {
	t.Helper()
	client, err := kgo.NewClient(append(s.ClientOptions(), kgo.ConsumeTopics(topic), kgo.DisableClientMetrics())...)
	must(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	return client.PollFetches(ctx)
}

// wantReads requires that the settings pass the probe, and can read the topic "allowed".
func wantReads(t *testing.T, s *Settings) {
	t.Helper()
	must(t, s.Probe(t.Context()))
	fetches := consume(t, s, "allowed")
	must(t, fetches.Err())
	if got := string(fetches.Records()[0].Value); got != "hello" {
		t.Fatalf("read %q", got)
	}
}

func passwordLines(mechanism, password string) string {
	return "sasl.mechanism=" + mechanism + "\nsasl.username=" + kafkatest.ReaderName + "\nsasl.password=" + password
}

func TestSecuredBroker(t *testing.T) {
	broker := startSecured(t, kafkatest.SecuredOptions{})
	trust := "ssl.ca.location=" + writeTemp(t, broker.Authority.PEM())

	t.Run("Java files", func(t *testing.T) {
		for _, listener := range []kafkatest.Listener{
			kafkatest.MutualTLS, kafkatest.MutualTLS12, kafkatest.SASLPlaintext, kafkatest.SASLTLS,
		} {
			s, err := Load(Sources{File: broker.ReaderProperties(listener)})
			must(t, err)
			wantReads(t, s)
			if err := consume(t, s, "other").Err(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Errorf("%s: reading a topic without an ACL gave %v", listener, err)
			}
		}
	})
	t.Run("mechanisms", func(t *testing.T) {
		for _, credentials := range []string{
			passwordLines("PLAIN", kafkatest.ReaderPassword),
			passwordLines("SCRAM-SHA-256", kafkatest.ReaderPassword),
			passwordLines("SCRAM-SHA-512", kafkatest.ReaderPassword),
			startTokenServer(t, time.Hour).lines(),
		} {
			wantReads(t, mustLoad(t, "SASL_PLAINTEXT://"+broker.ListenerAddr(kafkatest.SASLPlaintext), credentials))
			wantReads(t, mustLoad(t, "SASL_SSL://"+broker.ListenerAddr(kafkatest.SASLTLS), credentials, trust))
		}
	})
	t.Run("a topic's configuration needs its own ACL", func(t *testing.T) {
		s, err := Load(Sources{File: broker.ReaderProperties(kafkatest.SASLTLS)})
		must(t, err)
		client, err := kgo.NewClient(s.ClientOptions()...)
		must(t, err)
		defer client.Close()
		describe := func() error {
			configs, err := kadm.NewClient(client).DescribeTopicConfigs(t.Context(), "allowed")
			if err != nil {
				return err
			}
			return configs[0].Err
		}
		if err := describe(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("with Read and Describe got %v", err)
		}
		must(t, broker.Allow(t.Context(), "allowed", kadm.OpDescribeConfigs))
		must(t, describe())
	})
	t.Run("stores from keytool and openssl", func(t *testing.T) { testForeignStores(t, broker) })
	t.Run("mistakes", func(t *testing.T) {
		testMistakes(t, slices.Concat(commonMistakes(t, broker), modernMistakes(t, broker)))
	})
	t.Run("host name check off", func(t *testing.T) {
		wantReads(t, mustLoad(t, "SASL_SSL://"+byName(broker.ListenerAddr(kafkatest.SASLTLS)),
			trust, passwordLines("PLAIN", kafkatest.ReaderPassword), "ssl.endpoint.identification.algorithm="))
	})
	t.Run("certificate renewal", func(t *testing.T) {
		store := writeTemp(t, broker.Authority.Issue("nobody").PKCS12(secret))
		s := mustLoad(t, "SSL://"+broker.ListenerAddr(kafkatest.MutualTLS), trust,
			"ssl.keystore.location="+store, "ssl.keystore.password="+secret)
		if err := consume(t, s, "allowed").Err(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Fatalf("the first certificate gave %v", err)
		}
		must(t, os.WriteFile(store, broker.Authority.Issue(kafkatest.ReaderName).PKCS12(secret), 0o600))
		wantReads(t, s)
	})
	t.Run("short sessions", func(t *testing.T) {
		addr := "SASL_PLAINTEXT://" + broker.ListenerAddr(kafkatest.ShortSessions)
		t.Run("rotating tokens", func(t *testing.T) {
			t.Parallel()
			tokens := startTokenServer(t, 5*time.Second)
			wantSteadyConnection(t, mustLoad(t, addr, tokens.lines()))
			if n := len(tokens.issued()); n < 3 || n > 6 {
				t.Errorf("used %d tokens, want 3 to 6", n)
			}
		})
		t.Run("SCRAM", func(t *testing.T) {
			t.Parallel()
			wantSteadyConnection(t, mustLoad(t, addr, passwordLines("SCRAM-SHA-512", kafkatest.ReaderPassword)))
		})
	})
}

// connectionCounter is a franz-go hook that counts a client's connections and SASL handshakes.
type connectionCounter struct{ connects, handshakes atomic.Int32 }

func (c *connectionCounter) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	c.connects.Add(1)
}

func (c *connectionCounter) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if key == kmsg.SASLHandshake.Int16() {
		c.handshakes.Add(1)
	}
}

// wantSteadyConnection uses one connection, without retries, for more than two 5-second sessions.
func wantSteadyConnection(t *testing.T, s *Settings) {
	t.Helper()
	var counter connectionCounter
	client, err := kgo.NewClient(append(s.ClientOptions(), kgo.WithHooks(&counter), kgo.DisableClientMetrics())...)
	must(t, err)
	defer client.Close()
	pace := time.Tick(50 * time.Millisecond)
	end := time.Now().Add(11 * time.Second)
	for time.Now().Before(end) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		_, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		cancel()
		must(t, err)
		<-pace
	}

	connects := counter.connects.Load()
	handshakes := counter.handshakes.Load()
	if connects != 1 || handshakes < 3 || handshakes > 8 {
		t.Errorf("%d connections and %d authentications, want 1 and 3 to 8", connects, handshakes)
	}
}

// testForeignStores reads keystores and keys that openssl and keytool wrote, and not the libraries that read them.
func testForeignStores(t *testing.T, broker *kafkatest.Secured) {
	t.Chdir(t.TempDir())
	reader := broker.Authority.Issue(kafkatest.ReaderName)
	for name, data := range map[string][]byte{
		"ca.pem":   broker.Authority.PEM(),
		"cert.pem": reader.PEM(),
		"key.pem":  reader.KeyPEM(),
	} {
		must(t, os.WriteFile(name, data, 0o600))
	}
	for _, line := range []string{
		"openssl pkcs12 -export -in cert.pem -inkey key.pem -certfile ca.pem -name reader -out key.p12 -passout pass:PW",
		"openssl pkcs8 -topk8 -in key.pem -v2 aes-256-cbc -out aes.pem -passout pass:PW",
		"openssl pkcs8 -topk8 -in key.pem -v1 PBE-SHA1-3DES -out des.pem -passout pass:PW",
		"openssl ec -in key.pem -aes256 -out traditional.pem -passout pass:PW",
		"keytool -importkeystore -srckeystore key.p12 -srcstorepass PW " +
			"-destkeystore key.jks -deststoretype JKS -deststorepass PW",
		"keytool -importcert -noprompt -file ca.pem -keystore trust.jks -storetype JKS -storepass PW",
		"keytool -importcert -noprompt -file ca.pem -keystore trust.p12 -storetype PKCS12 -storepass PW",
	} {
		words := strings.Fields(strings.ReplaceAll(line, "PW", secret))
		if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, out)
		}
	}
	for _, files := range []string{
		"ssl.truststore.location=trust.jks\nssl.keystore.location=key.p12",
		"ssl.truststore.location=trust.p12\nssl.keystore.location=key.jks",
		"ssl.truststore.location=key.p12\nssl.keystore.location=key.p12",
		"ssl.ca.location=ca.pem\nssl.certificate.location=cert.pem\nssl.key.location=aes.pem",
		"ssl.ca.location=ca.pem\nssl.certificate.location=cert.pem\nssl.key.location=des.pem",
		"ssl.ca.location=ca.pem\nssl.certificate.location=cert.pem\nssl.key.location=traditional.pem",
	} {
		wantReads(t, mustLoad(t, "SSL://"+broker.ListenerAddr(kafkatest.MutualTLS), files,
			"ssl.truststore.password="+secret, "ssl.keystore.password="+secret, "ssl.key.password="+secret))
	}
}
