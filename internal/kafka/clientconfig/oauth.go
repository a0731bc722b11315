package clientconfig

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// A tokenSource returns a bearer token that is good now.
type tokenSource func(context.Context) (string, error)

func readOAuth(p *properties, l login) sasl.Mechanism {
	token, extensions := readTokenSource(p, l), readExtensions(p, l)
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		text, err := token(ctx)
		return oauth.Auth{Token: text, Extensions: extensions}, err
	})
}

func readExtensions(p *properties, l login) map[string]string {
	extensions := map[string]string{}
	for name, v := range l.options {
		for _, prefix := range []string{"extension_", "oauth.sasl.extension."} {
			if len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
				extensions[name[len(prefix):]] = v.text
			}
		}
	}
	if list := p.get("sasl.oauthbearer.extensions"); list.text != "" {
		for entry := range strings.SplitSeq(list.text, ",") {
			name, text, found := strings.Cut(entry, "=")
			if !found {
				p.failf("%s is malformed: write name=value,name=value", list.name)
			}
			extensions[trimSpace(name)] = trimSpace(text)
		}
	}
	return extensions
}

func readTokenSource(p *properties, l login) tokenSource {
	p.get("sasl.oauthbearer.method") // The other keys already say what "oidc" does.
	if token := l.option("oauth.access.token"); token.text != "" {
		return func(context.Context) (string, error) { return token.current(), nil }
	}
	if file := l.option("oauth.access.token.location"); file.text != "" {
		return tokenFile(p, file.name, file.text)
	}
	endpoint := either(p.get("sasl.oauthbearer.token.endpoint.url"), l.option("oauth.token.endpoint.uri"))
	address, err := url.Parse(endpoint.text)
	switch {
	case !endpoint.set():
		p.failf("OAUTHBEARER needs a token endpoint: set sasl.oauthbearer.token.endpoint.url, or oauth.token.endpoint.uri in sasl.jaas.config")
	case err == nil && address.Scheme == "file":
		return tokenFile(p, endpoint.name, address.Opaque+address.Path)
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		p.failf("%s is not a URL: it must begin with https://, http:// or file:", endpoint.name)
	default:
		return (&tokenCache{fetch: readTokenEndpoint(p, l, address).fetch}).token
	}
	return nil
}

// tokenFile reads the file for each use, because a sidecar keeps replacing it.
func tokenFile(p *properties, name, path string) tokenSource {
	path = p.path(path)
	read := func(context.Context) (string, error) {
		data, err := readFile(path)
		if err != nil {
			return "", transient(err, "%s: %v: check the path", name, err)
		}
		return trimSpace(decodeText(data)), nil
	}
	if _, err := read(context.Background()); err != nil {
		p.fail(err)
	}
	return read
}

// A tokenEndpoint issues tokens for client credentials (RFC 6749, section 4.4).
type tokenEndpoint struct {
	address    *url.URL
	id, secret value
	params     url.Values
	trust      *tlsSettings
}

func readTokenEndpoint(p *properties, l login, address *url.URL) *tokenEndpoint {
	e := &tokenEndpoint{
		address: address,
		id:      either(p.get("sasl.oauthbearer.client.id"), l.option("clientId"), l.option("oauth.client.id")),
		secret:  either(p.get("sasl.oauthbearer.client.secret"), l.option("clientSecret"), l.option("oauth.client.secret")),
		params:  url.Values{},
	}
	if !e.id.set() || !e.secret.set() {
		p.failf("the token endpoint needs client credentials: set clientId and clientSecret in sasl.jaas.config, or sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret")
	}
	if scope := either(p.get("sasl.oauthbearer.scope"), l.option("scope"), l.option("oauth.scope")); scope.set() {
		e.params.Set("scope", scope.text)
	}
	if audience := l.option("oauth.audience"); audience.text != "" {
		e.params.Set("audience", audience.text)
	}
	// The endpoint has its own authorities: it is rarely signed by the brokers' one.
	option := func(key string) value { return either(l.option(key), l.option("oauth."+key)) }
	e.trust = &tlsSettings{
		authorities: newSource(p,
			either(p.get("https.ca.location"), option("ssl.truststore.location")),
			either(p.get("https.ca.pem"), option("ssl.truststore.certificates"))),
		trustPassword: option("ssl.truststore.password"),
	}
	p.fail(e.trust.reload())
	return e
}

func (e *tokenEndpoint) fetch(ctx context.Context) (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	transport := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{RootCAs: e.trust.current().roots},
		DisableKeepAlives: true,
	}
	config := clientcredentials.Config{
		ClientID: e.id.current(), ClientSecret: e.secret.current(), TokenURL: e.address.String(), EndpointParams: e.params,
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport}))
	if err != nil {
		return nil, e.explain(err)
	}
	return token, nil
}

var oauthErrorCode = regexp.MustCompile(`^[a-z]+(_[a-z]+)+$`)

// explain leaves out the reply's body and the URL's query, and does not wrap
// err, which quotes both: either may hold the secret.
func (e *tokenEndpoint) explain(err error) error {
	where := "the token endpoint " + e.address.Scheme + "://" + e.address.Host + e.address.Path
	if reply, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		code := reply.Response.StatusCode
		status := http.StatusText(code)
		if oauthErrorCode.MatchString(reply.ErrorCode) {
			status += ", " + reply.ErrorCode
		}
		if code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout {
			return transient(nil, "%s answered %d (%s): try again later", where, code, status)
		}
		return permanent(nil, "%s answered %d (%s): check the URL, the client id and secret, and the scope", where, code, status)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return permanent(nil, "%s is not trusted (%v): give its authority in https.ca.location, or ssl.truststore.location in sasl.jaas.config", where, untrusted.Err)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		cause := failed.Err
		if op, ok := errors.AsType[*net.OpError](cause); ok {
			cause = op.Err
		}
		return transient(nil, "cannot reach %s (%v): check the URL and the network", where, cause)
	}
	return transient(nil, "%s sent no access token: check the URL", where)
}

// A tokenCache shares one token among all connections.
type tokenCache struct {
	fetch func(context.Context) (*oauth2.Token, error)

	mu                 sync.Mutex
	text               string
	refreshAt, expires time.Time
}

// token refreshes at half of a token's life. A session ends with its token
// (KIP-368), so re-authenticating with an old one would buy no time.
func (c *tokenCache) token(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.refreshAt) {
		return c.text, nil
	}
	token, err := c.fetch(ctx)
	now := time.Now()
	switch {
	case err == nil:
		c.text, c.expires = token.AccessToken, expiry(token, now)
	case !now.Before(c.expires):
		return "", err
	}
	// After a failure the old token serves on, and we try again half way to its end.
	c.refreshAt = now.Add(c.expires.Sub(now) / 2)
	return c.text, nil
}

// expiry is the earlier of expires_in and a JWT's exp claim, or a minute if there is neither.
func expiry(token *oauth2.Token, now time.Time) time.Time {
	expires := token.Expiry
	if parts := strings.Split(token.AccessToken, "."); len(parts) == 3 {
		var claims struct {
			Exp float64 `json:"exp"`
		}
		payload, err := base64.RawURLEncoding.DecodeString(parts[1])
		if err == nil && json.Unmarshal(payload, &claims) == nil && claims.Exp > 0 {
			if claimed := time.UnixMilli(int64(claims.Exp * 1000)); expires.IsZero() || claimed.Before(expires) {
				expires = claimed
			}
		}
	}
	if expires.IsZero() {
		return now.Add(time.Minute)
	}
	return expires
}
