package clientconfig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// testLabels stand for the flags of a program that calls Load.
var testLabels = Labels{Property: "-X", Bootstrap: "-b"}

func TestLaterSourcesWin(t *testing.T) {
	file := writeTemp(t, "bootstrap.servers=file:1\nclient.id=first\nclient.id=file\nnum.replica.fetchers=2")
	for _, c := range []struct {
		sources Sources
		want    string // The brokers, the client id and the number of fetchers.
	}{
		{
			sources: Sources{File: file},
			want:    "[file:1] file 2",
		},
		{
			sources: Sources{File: file, Properties: []string{"metadata.broker.list=x:1,y:2", "client.id=a,b=c"}},
			want:    "[x:1 y:2] a,b=c 2",
		},
		{
			sources: Sources{
				File:       file,
				Properties: []string{"bootstrap.servers=${env:NOT_SET}"},
				Bootstrap:  []string{"a:1,b:2", "c:3"},
			},
			want: "[a:1 b:2 c:3] file 2",
		},
		{
			sources: Sources{Bootstrap: []string{"a:1"}},
			want:    "[a:1] replicate 0",
		},
	} {
		s, err := Load(c.sources)
		must(t, err)
		got := fmt.Sprint(s.Brokers, " ", s.clientID, " ", s.Fetch.Fetchers)
		if got != c.want || s.Warnings != nil {
			t.Errorf("%+v gave %s and %q, want %s", c.sources, got, s.Warnings, c.want)
		}
	}
}

func TestFetchSettings(t *testing.T) {
	s := mustLoad(t, "a:1",
		"replica.fetch.max.bytes=1",
		"replica.fetch.response.max.bytes=2147483647",
		"replica.fetch.min.bytes=3",
		"replica.fetch.wait.max.ms=4",
		"replica.fetch.backoff.ms=5",
		"replica.socket.timeout.ms=6",
		"metadata.max.age.ms=7",
		"num.replica.fetchers=8")
	const ms = time.Millisecond
	want := Fetch{
		MaxBytes:         1,
		ResponseMaxBytes: 1<<31 - 1,
		MinBytes:         3,
		MaxWait:          4 * ms,
		Backoff:          5 * ms,
		SocketTimeout:    6 * ms,
		MetadataMaxAge:   7 * ms,
		Fetchers:         8,
	}
	if s.Fetch != want {
		t.Errorf("got %+v, want %+v", s.Fetch, want)
	}

	for _, bad := range []string{"0", "-1", "", "1MB", "1.5", "2147483648"} {
		_, err := loadLines(t, "a:1", "replica.fetch.min.bytes="+bad)
		wantPermanent(t, err, "replica.fetch.min.bytes", "line 1", "from 1 to")
	}
}

func TestAddresses(t *testing.T) {
	for list, want := range map[string]string{
		"a":                           "[a:9092] PLAINTEXT",
		" a:1 , b:2,,a:1 ":            "[a:1 b:2] PLAINTEXT",
		"[::1]:1,[::1],::2":           "[[::1]:1 [::1]:9092 [::2]:9092] PLAINTEXT",
		"ssl://a:1/,b:2":              "[a:1 b:2] SSL",
		"INTERNAL://kafka_1.svc:9093": "[kafka_1.svc:9093] PLAINTEXT",
	} {
		s := mustLoad(t, list)
		if got := fmt.Sprint(s.Brokers, s.protocol); got != want {
			t.Errorf("%q gave %s, want %s", list, got, want)
		}
	}
	for list, want := range map[string]string{
		"":                          "no broker",
		"a:0":                       "no valid port",
		"a:65536":                   "no valid port",
		"a:":                        "no valid port",
		":9092":                     "no valid host",
		"a:1;b:2":                   "no valid host",
		"https://a:443":             "web address",
		"SSL://a:1,PLAINTEXT://b:1": "mixes SSL:// and PLAINTEXT://",
		"me:" + secret + ",x@a:1":   "user name",
	} {
		_, err := loadLines(t, list)
		wantPermanent(t, err, want)
	}
}

func TestBadKeysAndValues(t *testing.T) {
	for line, want := range map[string]string{
		"ssl.truststore.locaton=x":           `did you mean "ssl.truststore.location"?`,
		"sasl.passwd=" + secret:              `did you mean "sasl.password"?`,
		"sasl.password" + secret + "==":      `did you mean "sasl.password"?`,
		"security.protocols=SSL":             `did you mean "security.protocol"?`,
		"replica.fetch.maxbytes=1":           `did you mean "replica.fetch.max.bytes"?`,
		"sals.mechanism=PLAIN":               `did you mean "sasl.mechanism"?`,
		"SECURITY_PROTOCOL=SSL":              `did you mean "security.protocol"?`,
		"security.protocol=TLS":              `is "TLS": use PLAINTEXT, SSL`,
		"security.protocol=":                 `is "": use PLAINTEXT, SSL`,
		"security.protocol=SSL pw=" + secret: `is "SSL ..."`,
	} {
		_, err := loadLines(t, "a:1", "# A comment.", line)
		wantPermanent(t, err, want, "line 2")
		_, err = Load(Sources{Bootstrap: []string{"a:1"}, Properties: []string{line}, Labels: testLabels})
		wantPermanent(t, err, want, "-X ")
	}
	for override, want := range map[string]string{
		"num.replica.fetcher=2":          `did you mean "num.replica.fetchers"?`,
		"ssl.client.auth=required":       "not a Kafka client setting",
		secret:                           "-X number 1 is not key=value",
		"sasl.password " + secret + "==": "-X number 1 is not key=value",
	} {
		_, err := Load(Sources{Bootstrap: []string{"a:1"}, Properties: []string{override}, Labels: testLabels})
		wantPermanent(t, err, want)
	}
}

func TestSettingsThatRunTogetherShowNoSecret(t *testing.T) {
	const runsOn = "runs on into another setting"
	for _, c := range []struct{ beforeSecret, want string }{
		{beforeSecret: "ssl.ca.location=ca.pem,ssl.key.password=", want: runsOn},
		{beforeSecret: "ssl.truststore.location=/x/t.jks ssl.truststore.password=", want: runsOn},
		{beforeSecret: "client.id=mesasl.password = ", want: runsOn},
		{beforeSecret: "bootstrap.servers=a:1,\\\nsasl.password=", want: runsOn},
		{
			beforeSecret: "ssl.truststore.location=/x/t.jks ssl.truststore.password: ",
			want:         "cannot read /x/t.jks ssl.truststore.password:...",
		},
		{
			beforeSecret: "ssl.ca.location=ca.pem,ssl.key.pem=",
			want:         "cannot read ca.pem,ssl.key.pem=...",
		},
		{
			beforeSecret: "bootstrap.servers=a:1,\\\nsasl.password ",
			want:         `"sasl.password", which is another setting`,
		},
		{
			beforeSecret: "bootstrap.servers=a:1,\\\nsasl.password:",
			want:         `"sasl.password:...", which has no valid port`,
		},
	} {
		file := writeTemp(t, "bootstrap.servers=a:1\nsecurity.protocol=SSL\n"+c.beforeSecret+secret)
		_, err := Load(Sources{File: file})
		wantPermanent(t, err, c.want)
	}

	_, err := Load(Sources{Bootstrap: []string{"a:1,sasl.password=" + secret}})
	wantPermanent(t, err, `"sasl.password=...", which is another setting`)
}

func TestBadFiles(t *testing.T) {
	for path, want := range map[string]string{
		writeTemp(t, "\xfe\xed\xfe\xed\x00"):                                       "not a text file",
		writeTemp(t, "a=b\nssl.key.password=\\u"+secret):                           `line 2 has a malformed \u escape`,
		writeTemp(t, "replica.socket.timeout.ms=5\nreplica.fetch.wait.max.ms=500"): "every idle fetch would time out",
	} {
		_, err := Load(Sources{File: path, Bootstrap: []string{"a:1"}})
		wantPermanent(t, err, want)
	}
}

func TestUnreadableFileIsAFileError(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "missing"), t.TempDir()} {
		_, err := Load(Sources{File: path, Bootstrap: []string{"a:1"}})
		wantPermanent(t, err, "cannot read "+path)
		if !errors.As(err, new(*FileError)) {
			t.Errorf("%v is not a FileError", err)
		}
	}
}

func TestWarnings(t *testing.T) {
	quiet := mustLoad(t, "a:1", "acks=all", "schema.registry.url=${env:NOT_SET}",
		"ssl.client.auth=none", "sasl.mechanism=GSSAPI", "ssl.protocol=TLSv1.3")
	if quiet.Warnings != nil {
		t.Errorf("keys that do not concern us gave %q", quiet.Warnings)
	}

	const quotedPassword = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=me\nsasl.password='pw'"
	for line, want := range map[string]string{
		"isolation.level=read_committed": "has no effect: a mirror copies every batch",
		"group.id=g":                     "has no effect: a mirror joins no group",
		"client.rack=r":                  "has no effect: a mirror always fetches from the leader",
		"auto.offset.reset=latest":       "has no effect: a mirror records a gap",
		"sasl.username=me":               "because security.protocol is PLAINTEXT",
		"ssl.ca.location=ca.pem":         "because security.protocol is PLAINTEXT",
		"client.id=${NAME}":              "write ${env:NAME}",
		`{"client.id": "json"}`:          "holds no Kafka client setting",
		quotedPassword:                   "is in quotes",

		"security.protocol=SSL\nssl.crl.location=crl.pem":                  "revocation lists are not checked",
		"security.protocol=SSL\nenable.ssl.certificate.verification=false": "pose as a broker",
	} {
		if got := mustLoad(t, "a:1", line).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%s gave %q, want %q", line, got, want)
		}
	}

	s, err := Load(Sources{
		Bootstrap:  []string{"PLAINTEXT://a:1"},
		Properties: []string{"acks=1", "security.protocol=SSL"},
		Labels:     testLabels,
	})
	must(t, err)
	want := []string{
		"the prefix of PLAINTEXT://a:1 is ignored, because security.protocol is SSL",
		"-X acks has no effect",
	}
	if !slices.Equal(s.Warnings, want) {
		t.Errorf("got %q, want %q", s.Warnings, want)
	}
}

func TestUntidyFilesReadLikeCleanOnes(t *testing.T) {
	const clean = "# Made by hand.\nbootstrap.servers=a:1\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n" +
		"sasl.jaas.config=PlainLoginModule required \\\n  username=\"me\" \\\n  password=\"pä ss\";\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	latin1, err := charmap.ISO8859_1.NewEncoder().String(clean)
	must(t, err)
	noBreakSpaces := strings.NewReplacer("\n", "\u00a0\n\u00a0", "=", "\u00a0=\u00a0", " req", "\u00a0req")
	otherCase := strings.NewReplacer("SASL_SSL", "sasl_ssl", "=PLAIN", "=plain", "sasl.", "SASL.", "username", "UserName")

	for name, text := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":              "\ufeff" + strings.TrimPrefix(clean, "# Made by hand.\n"),
		"UTF-16":           utf16,
		"Latin-1":          latin1,
		"Java escape":      strings.ReplaceAll(clean, "ä", `\u00e4`),
		"stray spaces":     strings.NewReplacer("\n", " \t\n ", "=", " = ").Replace(clean),
		"no-break spaces":  noBreakSpaces.Replace(clean),
		"colons":           strings.NewReplacer("protocol=", "protocol: ", "servers=", "servers ").Replace(clean),
		"letter case":      otherCase.Replace(clean),
		"no last newline":  strings.TrimSuffix(clean, "\n"),
		"a last backslash": strings.TrimSuffix(clean, "\n") + `\`,
	} {
		t.Run(name, func(t *testing.T) {
			s, err := Load(Sources{File: writeTemp(t, text)})
			must(t, err)
			got := fmt.Sprintf("%v %v %q %v", s.Brokers, s.protocol, firstMessage(t, s), s.Warnings)
			if got != `[a:1] SASL_SSL "\x00me\x00pä ss" []` {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestProviders(t *testing.T) {
	// This password would break a JAAS entry, or be expanded again, if it were put in before parsing.
	const awkward = `a"b\c;${env:X}`
	t.Setenv("KAFKA_PASSWORD", awkward)
	secrets := writeTemp(t, "other=1\r\nPassword=from-file\r\n")
	whole := writeTemp(t, `PlainLoginModule required username="me" password="from-directory";`+"\n")
	jaas := func(password string) string {
		return "sasl.jaas.config=PlainLoginModule required username=me password=" + password + ";"
	}

	const declareMine = "config.providers=mine\n" +
		"config.providers.mine.class=org.apache.kafka.common.config.provider.FileConfigProvider\n"
	for lines, want := range map[string]string{
		jaas(`"${env:KAFKA_PASSWORD}"`):                                              awkward,
		jaas(`x${env::KAFKA_PASSWORD}y`):                                             "x" + awkward + "y",
		jaas(`'${file:` + secrets + `:Password}'`):                                   "from-file",
		jaas(`"${not:a:provider}"`):                                                  "${not:a:provider}",
		"sasl.jaas.config=${dir:" + filepath.ToSlash(filepath.Dir(whole)) + ":file}": "from-directory",
		declareMine + jaas(`"${mine:`+secrets+`:Password}"`):                         "from-file",
	} {
		if got := firstMessage(t, mustLoad(t, "SASL_SSL://a:1", lines)); got != "\x00me\x00"+want {
			t.Errorf("%s gave %q, want the password %q", lines, got, want)
		}
	}

	const vault = "config.providers.vault.class=com.example.Vault\n"
	for lines, want := range map[string]string{
		jaas("${env:NOT_SET}"):                   "NOT_SET is not set",
		jaas("${file:" + secrets + ":absent}"):   "has no key absent",
		jaas("${file:" + secrets + ".gone:key}"): "cannot read",
		jaas("${file:secrets}"):                  "${file:PATH:KEY}",
		vault + jaas("${vault:a:b}"):             "provider vault is a Java class",
	} {
		_, err := loadLines(t, "SASL_SSL://a:1", lines)
		wantPermanent(t, err, "sasl.jaas.config", want)
	}

	s := mustLoad(t, "SASL_SSL://a:1", jaas("${file:"+secrets+":Password}"))
	must(t, os.WriteFile(secrets, []byte("Password=rotated"), 0o600))
	if got := firstMessage(t, s); got != "\x00me\x00rotated" {
		t.Errorf("after rotation got %q", got)
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	s := mustLoad(t, "SASL_SSL://a:1", "sasl.mechanism=PLAIN", "sasl.username=me",
		"sasl.password="+secret, "ssl.key.password="+secret)
	if printed := fmt.Sprintf("%v %+v %#v", s, s, s); strings.Contains(printed, secret) {
		t.Error(printed)
	}
}
