//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The one ordinary user of a secured broker, who may do only what Allow grants.
const (
	ReaderName     = "reader"
	ReaderPassword = "reader-secret"
)

// A Listener is one way into a secured broker.
type Listener string

// The SASL listeners offer PLAIN, both SCRAM mechanisms and OAUTHBEARER with unsigned tokens.
const (
	MutualTLS     Listener = "MTLS"   // SSL, with a client certificate required.
	MutualTLS12   Listener = "MTLS12" // The same, limited to TLS 1.2.
	SASLPlaintext Listener = "SASL_PLAINTEXT"
	SASLTLS       Listener = "SASL_SSL"
	ShortSessions Listener = "SHORT"    // SASL_PLAINTEXT whose sessions last 5 seconds.
	Misadvertised Listener = "ASTRAY"   // PLAINTEXT that advertises a closed port.
	Kerberos      Listener = "KERBEROS" // SASL_PLAINTEXT with GSSAPI and 5-second sessions, given a KDC.
)

var listenerProtocols = map[Listener]string{
	MutualTLS: "SSL", MutualTLS12: "SSL", SASLPlaintext: "SASL_PLAINTEXT", SASLTLS: "SASL_SSL",
	ShortSessions: "SASL_PLAINTEXT", Misadvertised: "PLAINTEXT", Kerberos: "SASL_PLAINTEXT",
}

// SecuredOptions describes a secured broker.
type SecuredOptions struct {
	// Version is as in Options. Before 3.0 the broker offers only PLAIN, and has no ACLs.
	Version string
	// Readable names the topics on which the reader has Read and Describe. They are not created.
	Readable []string
	// KDC, if set, adds the Kerberos listener.
	KDC *KDC
}

// Secured is one broker with a listener of each kind. The methods of Cluster
// use its plaintext listener, whose clients are super users.
type Secured struct {
	*Cluster
	// Authority signed the broker's certificate, which is for 127.0.0.1 alone.
	// A client certificate that it issues stands for the user of its common name.
	Authority *Certificate

	tb    testing.TB
	dir   string
	addrs map[Listener]string
}

// StartSecured launches a secured broker that lasts as long as the test.
func StartSecured(tb testing.TB, options SecuredOptions) *Secured {
	tb.Helper()
	s := &Secured{
		Cluster:   newCluster(Options{Version: options.Version, Properties: map[string]string{}}),
		Authority: NewAuthority(tb, "test authority"),
		tb:        tb, dir: tb.TempDir(), addrs: map[Listener]string{},
	}
	s.closeAfter(tb)
	s.check(s.configureListeners(options.KDC != nil))
	s.configureTLS()
	s.configureSASL(options.KDC)
	s.check(s.launch(tb.Context(), s.dir))
	if !s.usesZooKeeper() {
		s.check(s.addSCRAMCredentials(tb.Context()))
		for _, topic := range options.Readable {
			s.check(s.Allow(tb.Context(), topic, kadm.OpRead, kadm.OpDescribe))
		}
	}
	return s
}

// ListenerAddr returns a listener's address.
func (s *Secured) ListenerAddr(l Listener) string { return s.addrs[l] }

// ReaderProperties returns the path of a Java properties file that signs the
// reader in: by certificate on the mutual TLS listeners, and by PLAIN on the SASL ones.
func (s *Secured) ReaderProperties(l Listener) string {
	s.tb.Helper()
	protocol := listenerProtocols[l]
	properties := map[string]string{"bootstrap.servers": s.addrs[l], "security.protocol": protocol}
	if strings.HasSuffix(protocol, "SSL") {
		properties["ssl.truststore.location"] = filepath.Join(s.dir, "trust.jks")
		properties["ssl.truststore.password"] = storePassword
	}
	if protocol == "SSL" {
		properties["ssl.keystore.location"] = s.write("reader.p12", s.Authority.Issue(ReaderName).PKCS12(storePassword))
		properties["ssl.keystore.password"] = storePassword
	}
	if strings.HasPrefix(protocol, "SASL") {
		properties["sasl.mechanism"] = "PLAIN"
		properties["sasl.jaas.config"] = fmt.Sprintf("%splain.PlainLoginModule required username=%q password=%q;", securityPackage, ReaderName, ReaderPassword)
	}
	path := filepath.Join(s.dir, "reader-"+strings.ToLower(string(l))+".properties")
	s.check(writeProperties(path, properties))
	return path
}

const (
	securityPackage = "org.apache.kafka.common.security."
	storePassword   = "store-secret"
)

func (s *Secured) configureListeners(kerberos bool) (err error) {
	bound, advertised := "{listeners}", "PLAINTEXT://{addr}"
	protocols := "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	for _, l := range slices.Sorted(maps.Keys(listenerProtocols)) {
		if l == Kerberos && !kerberos {
			continue
		}
		if s.addrs[l], err = s.reserveAddr(); err != nil {
			return err
		}
		bound += fmt.Sprintf(",%s://%s", l, s.addrs[l])
		if l == Kerberos { // Its service principal needs a host name.
			s.addrs[l] = strings.Replace(s.addrs[l], "127.0.0.1", "localhost", 1)
		}
		public := s.addrs[l]
		if l == Misadvertised {
			if public, err = s.reserveAddr(); err != nil {
				return err
			}
		}
		advertised += fmt.Sprintf(",%s://%s", l, public)
		protocols += fmt.Sprintf(",%s:%s", l, listenerProtocols[l])
	}
	maps.Copy(s.options.Properties, map[string]string{
		"listeners": bound, "advertised.listeners": advertised, "listener.security.protocol.map": protocols,
		"num.network.threads": "1",
	})
	return nil
}

func (s *Secured) configureTLS() {
	maps.Copy(s.options.Properties, map[string]string{
		"ssl.keystore.location":   s.write("broker.jks", s.Authority.Issue("broker", "127.0.0.1").JKS(storePassword, storePassword)),
		"ssl.keystore.password":   storePassword,
		"ssl.key.password":        storePassword,
		"ssl.truststore.location": s.write("trust.jks", s.Authority.TrustJKS(storePassword)),
		"ssl.truststore.password": storePassword,

		"ssl.principal.mapping.rules":                "RULE:^CN=([^,]+).*/$1/",
		"ssl.client.auth":                            "required", // SASL_SSL listeners ignore it.
		"listener.name.mtls12.ssl.enabled.protocols": "TLSv1.2",
	})
}

func (s *Secured) configureSASL(kdc *KDC) {
	properties := s.options.Properties
	plainLogin := fmt.Sprintf("%splain.PlainLoginModule required user_%s=%q;", securityPackage, ReaderName, ReaderPassword)
	if s.usesZooKeeper() {
		properties["sasl.enabled.mechanisms"] = "PLAIN"
		s.serverFlags = append(s.serverFlags, "-Dzookeeper.sasl.client=false",
			"-Djava.security.auth.login.config="+s.write("jaas.conf", []byte("KafkaServer { "+plainLogin+" };")))
		return
	}
	properties["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	properties["super.users"] = "User:ANONYMOUS"

	offer := func(l Listener, logins map[string]string) {
		prefix := "listener.name." + strings.ToLower(string(l)) + "."
		properties[prefix+"sasl.enabled.mechanisms"] = strings.Join(slices.Sorted(maps.Keys(logins)), ",")
		for mechanism, login := range logins {
			properties[prefix+strings.ToLower(mechanism)+".sasl.jaas.config"] = login
			if l == ShortSessions || l == Kerberos {
				properties[prefix+strings.ToLower(mechanism)+".connections.max.reauth.ms"] = "5000"
			}
		}
	}
	for _, l := range []Listener{SASLPlaintext, SASLTLS, ShortSessions} {
		offer(l, map[string]string{
			"PLAIN":         plainLogin,
			"SCRAM-SHA-256": securityPackage + "scram.ScramLoginModule required;",
			"SCRAM-SHA-512": securityPackage + "scram.ScramLoginModule required;",
			"OAUTHBEARER":   securityPackage + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		})
	}
	if kdc != nil {
		const principal = "kafka/localhost"
		properties["sasl.kerberos.service.name"] = "kafka"
		offer(Kerberos, map[string]string{"GSSAPI": fmt.Sprintf(
			"com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=%q principal=%q;",
			kdc.Keytab(principal), principal+"@"+Realm)})
		s.serverFlags = append(s.serverFlags, "-Djava.security.krb5.conf="+kdc.Config())
	}
}

func (s *Secured) addSCRAMCredentials(ctx context.Context) error {
	client, err := s.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	auth := scram.Auth{User: ReaderName, Pass: ReaderPassword}
	for kind, mechanism := range map[kadm.ScramMechanism]sasl.Mechanism{
		kadm.ScramSha256: auth.AsSha256Mechanism(), kadm.ScramSha512: auth.AsSha512Mechanism(),
	} {
		altered, err := kadm.NewClient(client).AlterUserSCRAMs(ctx, nil,
			[]kadm.UpsertSCRAM{{User: ReaderName, Mechanism: kind, Iterations: 4096, Password: ReaderPassword}})
		if err := errors.Join(err, altered.Error()); err != nil {
			return err
		}
		// The broker learns of it a moment after the controller.
		err = poll(ctx, func(ctx context.Context) error {
			reader, err := kgo.NewClient(kgo.SeedBrokers(s.addrs[SASLPlaintext]), kgo.SASL(mechanism))
			if err != nil {
				return err
			}
			defer reader.Close()
			return reader.Ping(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Allow grants the reader operations on a topic, and waits until they are in force.
func (s *Secured) Allow(ctx context.Context, topic string, operations ...kadm.ACLOperation) error {
	client, err := s.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	acls := kadm.NewACLs().Allow("User:" + ReaderName).AllowHosts("*").Topics(topic).
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(operations...)
	created, err := admin.CreateACLs(ctx, acls)
	for _, result := range created {
		err = errors.Join(err, result.Err)
	}
	if err != nil {
		return err
	}
	// The broker describes ACLs from the same copy that it enforces.
	return poll(ctx, func(ctx context.Context) error {
		described, err := admin.DescribeACLs(ctx, acls)
		for _, result := range described {
			if len(result.Described) == 0 {
				return fmt.Errorf("%v on %s is not in force", result.Operation, topic)
			}
		}
		return err
	})
}

func (s *Secured) write(name string, data []byte) string {
	s.tb.Helper()
	path := filepath.Join(s.dir, name)
	s.check(os.WriteFile(path, data, 0o600))
	return path
}

func (s *Secured) check(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}
