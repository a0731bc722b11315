package clientconfig

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// secret is part of every password that a message could leak, and wantMessage requires that no message holds it.
const secret = "s3cr3t"

func TestMain(m *testing.M) {
	// Keep the AWS SDK away from the developer's account and from instance metadata.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeTemp returns the path of a new file, named "file", in a directory of its own.
func writeTemp[T string | []byte](t testing.TB, data T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(data), 0o600))
	return filepath.ToSlash(path)
}

// loadLines loads a properties file of the given lines, with addr as the bootstrap broker.
func loadLines(t *testing.T, addr string, lines ...string) (*Settings, error) {
	t.Helper()
	return Load(Sources{File: writeTemp(t, strings.Join(lines, "\n")), Bootstrap: []string{addr}})
}

func mustLoad(t *testing.T, addr string, lines ...string) *Settings {
	t.Helper()
	s, err := loadLines(t, addr, lines...)
	must(t, err)
	return s
}

// probe loads a properties file as loadLines does, and probes the cluster.
func probe(t *testing.T, addr string, lines ...string) error {
	t.Helper()
	return mustLoad(t, addr, lines...).Probe(t.Context())
}

// wantMessage requires a message of at most two lines, with no secret, that holds each phrase.
func wantMessage(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", phrases)
	}
	message := err.Error()
	t.Log(message)
	if strings.Count(message, "\n") > 1 || strings.Contains(message, secret) {
		t.Errorf("too long, or holds a secret: %s", message)
	}
	for _, phrase := range phrases {
		if !strings.Contains(message, phrase) {
			t.Errorf("%q lacks %q", message, phrase)
		}
	}
}

func wantPermanent(t *testing.T, err error, phrases ...string) {
	t.Helper()
	wantMessage(t, err, phrases...)
	if !Permanent(err) {
		t.Errorf("not permanent: %v", err)
	}
}

func wantTransient(t *testing.T, err error, phrases ...string) {
	t.Helper()
	wantMessage(t, err, phrases...)
	if Permanent(err) {
		t.Errorf("permanent: %v", err)
	}
}

// firstMessage returns what the SASL mechanism would send first.
func firstMessage(t *testing.T, s *Settings) string {
	t.Helper()
	_, message, err := s.mechanism.Authenticate(t.Context(), s.Brokers[0])
	must(t, err)
	return string(message)
}

// startFake starts one fake broker, and returns its address too.
func startFake(t *testing.T, opts ...kfake.Opt) (*kfake.Cluster, string) {
	t.Helper()
	cluster, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1))...)
	must(t, err)
	t.Cleanup(cluster.Close)
	return cluster, cluster.ListenAddrs()[0]
}

// closedPort returns a loopback address that refuses connections. The address is the local end of a connection
// that the test holds open, so no other process can start to listen there.
func closedPort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

// A tokenServer is an OAuth token endpoint for the client "app". It issues
// unsigned JWTs for the user "reader", which a test broker accepts.
type tokenServer struct {
	*httptest.Server
	lifetime time.Duration

	mu     sync.Mutex
	grants []url.Values
}

func newTokenServer(t *testing.T, lifetime time.Duration) *tokenServer {
	s := &tokenServer{lifetime: lifetime}
	s.Server = httptest.NewUnstartedServer(s)
	t.Cleanup(s.Close)
	return s
}

func startTokenServer(t *testing.T, lifetime time.Duration) *tokenServer {
	s := newTokenServer(t, lifetime)
	s.Start()
	return s
}

func (s *tokenServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	id, password, _ := r.BasicAuth()
	if id != "app" || password != secret || r.PostFormValue("grant_type") != "client_credentials" {
		// The description echoes the secret, so that a message which quoted it would be caught.
		w.WriteHeader(http.StatusUnauthorized)
		_ = json.NewEncoder(w).Encode(map[string]string{
			"error": "invalid_client", "error_description": "you sent " + password + r.PostFormValue("client_secret"),
		})
		return
	}
	s.grants = append(s.grants, r.PostForm)
	_ = json.NewEncoder(w).Encode(map[string]string{"access_token": unsignedJWT(time.Now().Add(s.lifetime))})
}

// issued returns the form of each request that got a token.
func (s *tokenServer) issued() []url.Values {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grants
}

// lines returns the settings that use the endpoint, in librdkafka's dialect.
func (s *tokenServer) lines() string {
	return "sasl.mechanisms=OAUTHBEARER\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=app\n" +
		"sasl.oauthbearer.client.secret=" + secret + "\nsasl.oauthbearer.token.endpoint.url=" + s.URL
}

func unsignedJWT(expires time.Time) string {
	encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	claims := fmt.Sprintf(`{"sub":"reader","exp":%.3f}`, float64(expires.UnixMilli())/1000)
	return encode(`{"alg":"none"}`) + "." + encode(claims) + "."
}
