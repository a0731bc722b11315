package serve

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/kafkatest"
)

func file[T string | []byte](tb testing.TB, content T) string {
	path := filepath.Join(tb.TempDir(), "file")
	must(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestLoad(t *testing.T) {
	authority := kafkatest.NewAuthority(t, "authority")
	certificate := authority.Issue("server", "127.0.0.1")
	cert, key, ca, users := file(t, certificate.PEM()), file(t, certificate.KeyPEM()), file(t, authority.PEM()), file(t, "a=b")
	const everywhere, exposed = "0.0.0.0:9092", "not a loopback address"
	for _, c := range []struct {
		options Options
		refusal string
	}{
		{Options{Listen: ":9092"}, ""},
		{Options{Listen: "[::1]:9092", Advertise: "[::1]"}, ""},
		{Options{Listen: everywhere}, exposed},
		{Options{Listen: "[::]:9092"}, exposed},
		{Options{Listen: everywhere, SCRAMUsers: users}, exposed},
		{Options{Listen: everywhere, TLSCert: cert, TLSKey: key}, exposed},
		{Options{Listen: everywhere, TLSCert: cert, TLSKey: key, SCRAMUsers: users}, ""},
		{Options{Listen: everywhere, TLSCert: cert, TLSKey: key, TLSClientCA: ca}, ""},
		{Options{Listen: everywhere, Insecure: true}, ""},
		{Options{Listen: "9092"}, "is not HOST:PORT"},
		{Options{Advertise: "0.0.0.0:9092"}, "advertised address"},
		{Options{Advertise: "PLAINTEXT://host:9092"}, "advertised address"},
		{Options{Advertise: "host:70000"}, "advertised address"},
		{Options{TLSClientCA: ca}, "both a certificate and its key"},
		{Options{TLSCert: cert, TLSKey: ca}, "unencrypted key"},
		{Options{TLSCert: cert, TLSKey: key, TLSClientCA: users}, "no PEM certificate"},
		{Options{SCRAMUsers: file(t, "# none\n")}, "no NAME=PASSWORD line"},
		{Options{SCRAMUsers: file(t, "a=b\nhunter2\n")}, "line 2 "},
		{Options{SCRAMUsers: file(t, "a=b\na=hunter2\n")}, "repeats a name"},
	} {
		c.options.Listen = cmp.Or(c.options.Listen, "127.0.0.1:9092")
		_, err := Load(c.options)
		if (err == nil) != (c.refusal == "") || err != nil && (!strings.Contains(err.Error(), c.refusal) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%+v: got %v, want %q", c.options, err, c.refusal)
		}
	}
}

func TestSCRAM(t *testing.T) {
	r := newRig(t)
	r.options.SCRAMUsers = file(t, "# Readers\r\nann,b = pass=word\r\n")
	r.live()
	good := scram.Auth{User: "ann,b", Pass: "pass=word"}
	must(t, r.client(kgo.SASL(good.AsSha256Mechanism())).Ping(r.context()))
	must(t, r.client(kgo.SASL(good.AsSha512Mechanism())).Ping(r.context()))
	for _, bad := range []scram.Auth{{User: good.User, Pass: "hunter2"}, {User: "bob", Pass: good.Pass}, {User: good.User, Pass: good.Pass, Zid: "root"}} {
		if err := r.client(kgo.SASL(bad.AsSha512Mechanism())).Ping(r.context()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("%s: %v", bad.User, err)
		}
	}
	if err := r.client(kgo.SASL(plain.Auth{User: good.User, Pass: good.Pass}.AsMechanism())).Ping(r.context()); !errors.Is(err, kerr.UnsupportedSaslMechanism) {
		t.Errorf("PLAIN: %v", err)
	}

	halfway := r.dial()
	ask[*kmsg.SASLHandshakeResponse](halfway, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	wantCode(t, "first message", ask[*kmsg.SASLAuthenticateResponse](halfway, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=ann=2Cb,r=x")}).ErrorCode, nil)
	for _, w := range []wire{r.dial(), halfway} {
		w.send(fetchRequest(0))
		w.wantClosed()
	}
	w := r.dial()
	must(t, binary.Write(w, binary.BigEndian, int32(maxSmallRequestBytes+1)))
	w.wantClosed()
	r.awaitLog("before authentication")
}

func TestClientCertificates(t *testing.T) {
	authority, r := kafkatest.NewAuthority(t, "authority"), newRig(t)
	certificate, roots := authority.Issue("server", "127.0.0.1"), x509.NewCertPool()
	roots.AddCert(authority.X509)
	r.options.TLSCert, r.options.TLSKey, r.options.TLSClientCA = file(t, certificate.PEM()), file(t, certificate.KeyPEM()), file(t, authority.PEM())
	r.live()
	ping := func(certificates ...tls.Certificate) error {
		return r.client(kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: certificates})).Ping(r.context())
	}
	must(t, ping(authority.Issue("reader").TLS()))
	if ping() == nil || ping(kafkatest.NewAuthority(t, "authority").Issue("reader").TLS()) == nil || r.client().Ping(r.context()) == nil {
		t.Error("a client without a good certificate got in")
	}
}

func TestBadRequestsEndOnlyTheirConnection(t *testing.T) {
	r := newRig(t, data(0, 0, 0, "a")).live()
	for reason, sent := range map[string][]byte{
		"above the limit of 4 MiB":      binary.BigEndian.AppendUint32(nil, maxRequestBytes+1),
		"speaks TLS":                    {0x16, 3, 1, 0},
		"malformed":                     {0, 0, 0, 2, 0, 1},
		"Fetch version 3 is not served": frame(&kmsg.FetchRequest{Version: 3}),
	} {
		w := r.dial()
		_, err := w.Write(sent)
		must(t, err)
		w.wantClosed()
		r.awaitLog(reason)
	}
	w := r.dial()
	w.send(&kmsg.ApiVersionsRequest{Version: 99})
	fallback := receive[*kmsg.ApiVersionsResponse](w, &kmsg.ApiVersionsRequest{})
	wantCode(t, "ApiVersions from the future", fallback.ErrorCode, kerr.UnsupportedVersion)
	equal(t, "keys", len(fallback.ApiKeys), len(r.server.apis))

	large := fetchRequest(0)
	large.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Partitions: make([]int32, maxRequestBytes/4-100)}}
	equal(t, "batches for a large request", countBatches(w.fetch(large).RecordBatches), 1)
	await(t, "its memory is given back", func() bool { return r.server.largeRequestMemory.TryAcquire(largeRequestMemoryBytes) })
}

func TestConnectionLimits(t *testing.T) {
	r := newRig(t)
	r.options.MaxConnections = 1
	first := r.live().dial()
	first.metadata()
	r.dial().wantClosed()
	must(t, first.Close())
	await(t, "the place is free", func() bool { return r.server.connections.Load() == 0 })
	equal(t, "topics", len(r.dial().metadata().Topics), 1)

	r.options.MaxConnections, r.options.IdleTimeout = 0, 20*time.Millisecond
	silent, stalled := r.live().dial(), r.dial()
	_, _ = stalled.Write(frame(fetchRequest(0))[:10]) // It may have been closed already.
	silent.wantClosed()
	stalled.wantClosed()
}

func TestCloseEndsWaitingRequests(t *testing.T) {
	r := newRig(t).live()
	polling, joining, request := r.dial(), r.dial(), fetchRequest(0)
	request.MaxWaitMillis = 1 << 30
	polling.send(request)
	first := joining.join(joinRequest("", "range"))
	joining.send(joinRequest("", "range"))
	w := r.dial()
	await(t, "the second join waits", func() bool { return w.heartbeat(first) != 0 })
	r.server.Close()
	polling.wantClosed()
	joining.wantClosed()
}

// FuzzRequests sends two requests down one connection. Each must get a well-formed reply or end it.
func FuzzRequests(f *testing.F) {
	r := newRig(f, data(0, 0, 4, "a"), data(1, 5, 6, "b").In(1), marker(1, 7, 1, false), data(2, 10, 14, "c").In(2))
	r.save(replica.GroupOffset{Group: "g", Offset: 3})
	sources := []Source{r.liveSource(), r.fixedSource("2:12", time.Time{})}
	open, err := Load(r.options)
	must(f, err)
	r.options.SCRAMUsers = file(f, "a=b")
	guarded, err := Load(r.options)
	must(f, err)

	for key, api := range servedAPIs(true) {
		for _, version := range []int16{api.minVersion, api.maxVersion} {
			request := key.Request()
			request.SetVersion(version)
			f.Add(uint8(version), frame(request)[4:], frame(joinRequest("", "range"))[4:])
		}
	}
	for i, request := range []kmsg.Request{fetchRequest(3), fetchRequest(8), listRequest(6, 1), listRequest(listMaxTimestamp, 0), epochRequest(1), commitRequest(outsider, 1, "m")} {
		f.Add(uint8(i%2), frame(request)[4:], frame(&kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}})[4:])
	}
	f.Add(uint8(3), frame(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})[4:], frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=a,r=x")})[4:])

	f.Fuzz(func(t *testing.T, setup uint8, first, second []byte) {
		config := open
		if setup == 3 {
			config = guarded
		}
		s := newServer(config, sources[setup%2], slog.New(slog.DiscardHandler))
		defer s.groups.Close()
		s.cancel() // So that nothing waits.
		c := s.newConnection(&net.TCPAddr{IP: net.IPv6loopback, Port: 1}, "peer")
		defer func() {
			c.dropReadAhead()
			equal(t, "bytes held for replies", s.reservedFetchBytes.Load(), 0)
		}()
		for _, request := range [][]byte{first, second} {
			reply, err := c.handleRequest(request)
			if err == nil && reply != nil {
				checkReply(t, request, bytes.Join(reply, nil))
			}
			c.finishRequest()
			equal(t, "signed in", c.authenticated(), config == open)
			if err != nil || c.closeReason != nil {
				return
			}
		}
	})
}

func checkReply(t *testing.T, request, reply []byte) {
	equal(t, "size", int(binary.BigEndian.Uint32(reply)), len(reply)-4)
	equal(t, "correlation id", [4]byte(reply[4:]), [4]byte(request[4:]))
	response := kmsg.ResponseForKey(int16(binary.BigEndian.Uint16(request)))
	if response.Key() != kmsg.ApiVersions.Int16() || binary.BigEndian.Uint16(reply[8:]) == 0 {
		response.SetVersion(int16(binary.BigEndian.Uint16(request[2:])))
	}
	must(t, decodeReply(reply[4:], response))
}
