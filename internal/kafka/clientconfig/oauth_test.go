package clientconfig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"

	"replicate.example/replicate/internal/testing/kafkatest"
)

func TestOAuthAsProvidersHandItOut(t *testing.T) {
	const module = "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
	const confluent = "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=URL\n" + module +
		"\\\n clientId='app' clientSecret='PW' scope='read all' \\\n" +
		" extension_logicalCluster='lkc-1' extension_identityPoolId='pool-2';\n" +
		"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer."
	const extensions = "identityPoolId=pool-2\x01logicalCluster=lkc-1\x01"
	for name, c := range map[string]struct{ file, audience, extensions string }{
		"Confluent":                {file: confluent + "OAuthBearerLoginCallbackHandler", extensions: extensions},
		"Confluent, older package": {file: confluent + "secured.OAuthBearerLoginCallbackHandler", extensions: extensions},
		"librdkafka": {extensions: extensions, file: `sasl.mechanisms=OAUTHBEARER
			sasl.oauthbearer.method=oidc
			sasl.oauthbearer.client.id=app
			sasl.oauthbearer.client.secret=PW
			sasl.oauthbearer.scope=read all
			sasl.oauthbearer.token.endpoint.url=URL
			sasl.oauthbearer.extensions=logicalCluster=lkc-1, identityPoolId=pool-2`},
		"Kafka 4.1": {file: module + `;
			sasl.oauthbearer.client.credentials.client.id=app
			sasl.oauthbearer.client.credentials.client.secret=PW
			sasl.oauthbearer.scope=read all
			sasl.oauthbearer.token.endpoint.url=URL`},
		"Strimzi": {audience: "kafka", file: module +
			`oauth.client.id="app" oauth.client.secret="PW" oauth.token.endpoint.uri="URL" ` +
			`oauth.scope="read all" oauth.audience="kafka";
			sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler`},
	} {
		t.Run(name, func(t *testing.T) {
			server := startTokenServer(t, time.Hour)
			s := mustLoad(t, "SASL_SSL://a:1", strings.NewReplacer("URL", server.URL, "PW", secret).Replace(c.file))
			message := firstMessage(t, s)
			hasJWT := strings.HasPrefix(message, "n,,\x01auth=Bearer eyJ")
			hasExtensions := strings.HasSuffix(message, ".\x01"+c.extensions+"\x01")
			if !hasJWT || !hasExtensions {
				t.Errorf("sent %q", message)
			}
			if grant := server.issued()[0]; grant.Get("scope") != "read all" || grant.Get("audience") != c.audience {
				t.Errorf("asked for %v", grant)
			}
		})
	}
}

func TestConnectionsShareOneToken(t *testing.T) {
	server := startTokenServer(t, time.Hour)
	s := mustLoad(t, "SASL_SSL://a:1", server.lines())
	var connections sync.WaitGroup
	for range 20 {
		connections.Go(func() {
			if _, _, err := s.mechanism.Authenticate(t.Context(), "a:1"); err != nil {
				t.Error(err)
			}
		})
	}
	connections.Wait()
	if n := len(server.issued()); n != 1 {
		t.Errorf("fetched %d tokens", n)
	}
}

func TestTokenRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tokenLife = 100 * time.Second
		fetched := 0
		endpointIsDown := false
		cache := tokenCache{fetch: func(context.Context) (*oauth2.Token, error) {
			if endpointIsDown {
				return nil, errors.New("down")
			}
			fetched++
			return &oauth2.Token{AccessToken: fmt.Sprint("token ", fetched), Expiry: time.Now().Add(tokenLife)}, nil
		}}

		for _, step := range []struct {
			wait           time.Duration
			endpointIsDown bool
			want           string // Empty for an error.
		}{
			{want: "token 1"},
			{wait: 49 * time.Second, want: "token 1"},
			{wait: time.Second, want: "token 2"}, // Half of the first token's life has passed.
			{wait: 60 * time.Second, endpointIsDown: true, want: "token 2"},
			{wait: 39 * time.Second, endpointIsDown: true, want: "token 2"},
			{wait: time.Second, endpointIsDown: true}, // The second token has expired.
			{want: "token 3"},
		} {
			time.Sleep(step.wait)
			endpointIsDown = step.endpointIsDown
			got, err := cache.current(t.Context())
			wantErr := step.want == ""
			if got != step.want || (err != nil) != wantErr {
				t.Fatalf("at %+v got %q and %v", step, got, err)
			}
		}
	})
}

func TestTokenExpiry(t *testing.T) {
	now := time.Unix(1e9, 0)
	soon, late := now.Add(time.Second), now.Add(time.Hour)
	for _, c := range []struct {
		token oauth2.Token
		want  time.Time
	}{
		{token: oauth2.Token{AccessToken: unsignedJWT(soon), Expiry: late}, want: soon},
		{token: oauth2.Token{AccessToken: unsignedJWT(late), Expiry: soon}, want: soon},
		{token: oauth2.Token{AccessToken: unsignedJWT(late)}, want: late},
		{token: oauth2.Token{AccessToken: "not.a.jwt"}, want: now.Add(time.Minute)},
	} {
		if got := tokenExpiry(&c.token, now); !got.Equal(c.want) {
			t.Errorf("%+v expires at %v, want %v", c.token, got, c.want)
		}
	}
}

func TestTokenFile(t *testing.T) {
	path := writeTemp(t, "first\n")
	for _, line := range []string{
		"sasl.oauthbearer.token.endpoint.url=file:" + path,
		`sasl.jaas.config=M required oauth.access.token.location="` + path + `";`,
	} {
		s := mustLoad(t, "SASL_SSL://a:1", "sasl.mechanism=OAUTHBEARER", line)
		for _, token := range []string{"second", "third"} {
			must(t, os.WriteFile(path, []byte(token+"\n"), 0o600))
			if got := firstMessage(t, s); got != "n,,\x01auth=Bearer "+token+"\x01\x01" {
				t.Errorf("%s sent %q", line, got)
			}
		}
	}
}

func TestTokenEndpointFailures(t *testing.T) {
	server := startTokenServer(t, time.Hour)
	try := func(lines ...string) error {
		s := mustLoad(t, "SASL_SSL://a:1", append([]string{server.lines()}, lines...)...)
		_, _, err := s.mechanism.Authenticate(t.Context(), "a:1")
		return err
	}
	answering := func(status int) string {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "<html>"+secret)
		}))
		t.Cleanup(other.Close)
		return "sasl.oauthbearer.token.endpoint.url=" + other.URL
	}
	wantPermanent(t, try("sasl.oauthbearer.client.secret=wrong-"+secret), "401", "invalid_client", "client id and secret")
	wantPermanent(t, try(answering(http.StatusNotFound)), "404", "check the URL")
	wantTransient(t, try(answering(http.StatusServiceUnavailable)), "503")
	wantTransient(t, try(answering(http.StatusOK)), "sent no access token")
	urlWithSecrets := "http://me:" + secret + "@" + closedPort(t) + "/token?key=" + secret
	wantTransient(t, try("sasl.oauthbearer.token.endpoint.url="+urlWithSecrets), "cannot reach the token endpoint", "/token (")

	authority := kafkatest.NewAuthority(t, "web authority")
	secure := newTokenServer(t, time.Hour)
	secure.TLS = &tls.Config{Certificates: []tls.Certificate{authority.Issue("idp", "127.0.0.1").TLS()}}
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	wantPermanent(t, try(secure.lines()), "is not trusted", "https.ca.location")
	must(t, try(secure.lines(), "https.ca.location="+writeTemp(t, authority.PEM())))
	truststore := writeTemp(t, authority.TrustPKCS12("pw"))
	must(t, try(secure.lines(),
		`sasl.jaas.config=M required oauth.ssl.truststore.password="pw" oauth.ssl.truststore.location="`+truststore+`";`))
}
