package clientconfig

import (
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/keytab"
)

func TestPasswordsAsProvidersHandThemOut(t *testing.T) {
	const connectionString = "Endpoint=sb://ns.example/;SharedAccessKeyName=Root;SharedAccessKey=a+b/c="
	const plainLogin = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
	const scramLogin = "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required "
	for name, c := range map[string]struct{ file, mechanism, message string }{
		"Confluent Cloud, Java": {file: `
			bootstrap.servers=SASL_SSL://broker.example:9092
			security.protocol=SASL_SSL
			` + plainLogin + `username='KEY' password='a/b+c';
			sasl.mechanism=PLAIN
			client.dns.lookup=use_all_dns_ips
			session.timeout.ms=45000
			acks=all
			basic.auth.user.info={{ SR_KEY }}:{{ SR_SECRET }}`,
			mechanism: "PLAIN", message: "\x00KEY\x00a/b+c"},
		"Confluent Cloud, librdkafka": {file: `
			bootstrap.servers=broker.example:9092
			security.protocol=SASL_SSL
			sasl.mechanisms=PLAIN
			sasl.username=KEY
			sasl.password=a\tb#c\
			session.timeout.ms=45000`,
			mechanism: "PLAIN", message: "\x00KEY\x00" + `a\tb#c\`},
		"Azure Event Hubs": {file: `
			bootstrap.servers=ns.example:9093
			security.protocol=SASL_SSL
			sasl.mechanism=PLAIN
			` + plainLogin + `username="$ConnectionString" password="` + connectionString + `";`,
			mechanism: "PLAIN", message: "\x00$ConnectionString\x00" + connectionString},
		"Strimzi": {file: `
			bootstrap.servers=cluster-kafka-bootstrap:9093
			security.protocol=SASL_SSL
			sasl.mechanism=SCRAM-SHA-512
			` + scramLogin + `username="my-user" password="pw";`,
			mechanism: "SCRAM-SHA-512", message: "n,,n=my-user,r="},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := Load(Sources{File: writeTemp(t, c.file)})
			must(t, err)
			message := firstMessage(t, s)
			if c.mechanism != "PLAIN" {
				message = message[:len(c.message)] // A nonce follows.
			}
			if s.mechanism.Name() != c.mechanism || message != c.message || s.tls == nil || s.Warnings != nil {
				t.Errorf("got %s %q over %s, with warnings %q", s.mechanism.Name(), message, s.protocol, s.Warnings)
			}
		})
	}
}

func TestOverrideWinsOverTheOtherDialect(t *testing.T) {
	const jaas = `sasl.jaas.config=PlainLoginModule required username="me" password="jaas";`
	for _, c := range []struct{ file, override, wantPassword string }{
		{file: jaas, override: "sasl.password=override", wantPassword: "override"},
		{file: "sasl.mechanism=PLAIN\nsasl.username=other\nsasl.password=file", override: jaas, wantPassword: "jaas"},
	} {
		s, err := Load(Sources{
			File:       writeTemp(t, c.file),
			Properties: []string{c.override},
			Bootstrap:  []string{"SASL_SSL://a:1"},
		})
		must(t, err)
		if got := firstMessage(t, s); got != "\x00me\x00"+c.wantPassword {
			t.Errorf("the override %s gave %q", c.override, got)
		}
	}
}

func TestDelegationToken(t *testing.T) {
	s := mustLoad(t, "SASL_SSL://a:1", "sasl.mechanism=SCRAM-SHA-256",
		`sasl.jaas.config=ScramLoginModule required username="id" password="hmac" tokenauth="true";`)
	if got := firstMessage(t, s); !strings.HasSuffix(got, ",tokenauth=true") {
		t.Errorf("got %q", got)
	}
}

func TestIncompleteSASL(t *testing.T) {
	for lines, want := range map[string]string{
		"":                                     "sasl.mechanism is not set",
		"sasl.mechanism=SCRAM-SHA-1":           `"SCRAM-SHA-1": use PLAIN, SCRAM-SHA-256`,
		"sasl.mechanism=PLAIN\nsasl.username=": "needs a user name and a password",
		"sasl.mechanism=OAUTHBEARER":           "needs a token endpoint",
		"sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=idp.example/token":   "is not a URL",
		"sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://idp.example": "needs client credentials",
		"sasl.jaas.config=Krb5LoginModule required useTicketCache=true;":                      "needs a keytab",
		"sasl.jaas.config=PlainLoginModule required username=me\npassword=" + secret + ";":    "or a backslash",
	} {
		_, err := loadLines(t, "SASL_SSL://a:1", lines)
		wantPermanent(t, err, want)
	}
}

func TestParseJAAS(t *testing.T) {
	for text, want := range map[string]map[string]string{
		`M required;`:                                {},
		`a.b.M REQUIRED a="x" b='y' c=z ;`:           {"a": "x", "b": "y", "c": "z"},
		`M required oauth.client.id = "a;b=c'd"x=1;`: {"oauth.client.id": "a;b=c'd", "x": "1"},
		`M required a="q\"b\\n\n" b="";`:             {"a": "q\"b\\n\n", "b": ""},
		`M required url=https://h/p?a=b; # remark`:   {"url": "https://h/p?a=b"},
		"M /* x */ required // y\n a=\"//\" \\\n;":   {"a": "//"},
	} {
		if _, got, err := parseJAAS(text); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s gave %q and %v, want %q", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		`password="PW";`:                    "must begin with a login module",
		`KafkaClient { M required p=PW; };`: "must begin with a login module",
		`M required p="PW"`:                 `does not end in ";"`,
		`M required p="PW;`:                 "option 1 has no closing quote",
		`M required u="me p="PW";`:          "option 2 is not name=",
		`M required p=“PW”;`:                "curly quotes",
		`M required p=;`:                    "has no value",
		`M required p=a;PW;`:                "text follows",
	} {
		_, _, err := parseJAAS(strings.ReplaceAll(text, "PW", secret))
		wantMessage(t, err, want)
	}
}

func TestKerberosSettings(t *testing.T) {
	table := keytab.New()
	must(t, table.AddEntry("reader", "EXAMPLE.TEST", secret, time.Now(), 1, etypeID.RC4_HMAC))
	data, err := table.Marshal()
	must(t, err)
	path := writeTemp(t, data)
	t.Setenv("KRB5_CONFIG", writeTemp(t, "includedir /nowhere/\r\n[libdefaults]\r\n default_realm = EXAMPLE.TEST\r\n"))
	load := func(keytab, principal string) (*Settings, error) {
		return loadLines(t, "SASL_PLAINTEXT://a:1", "sasl.kerberos.service.name=brokers",
			`sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required `+
				`useKeyTab=true keyTab="`+keytab+`" principal="`+principal+`";`)
	}

	s, err := load(path, "reader")
	must(t, err)
	if g := s.mechanism.(*gssapi); g.user != "reader" || g.realm != "EXAMPLE.TEST" || g.service != "brokers" {
		t.Errorf("got %s@%s for %s", g.user, g.realm, g.service)
	}
	_, err = load(path, "writer@EXAMPLE.TEST")
	wantPermanent(t, err, "no key for writer@EXAMPLE.TEST", "[reader@EXAMPLE.TEST]")
	_, err = load(writeTemp(t, "\x05\x02\x00\x00\x01\x00"+secret), "reader")
	wantPermanent(t, err, "is not a keytab")
	must(t, os.Remove(os.Getenv("KRB5_CONFIG")))
	_, err = load(path, "reader")
	wantPermanent(t, err, "set KRB5_CONFIG")
}
