package clientconfig

import (
	"context"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

// OAUTHBEARER has three dialects. Apache Kafka's clients take JAAS options such as clientId, librdkafka takes keys
// under sasl.oauthbearer, and Strimzi's callback handler takes JAAS options that begin with "oauth.".

// A tokenSource returns a bearer token that is good now.
type tokenSource func(context.Context) (string, error)

func readOAuth(props *properties, jaas jaasEntry) sasl.Mechanism {
	currentToken := readTokenSource(props, jaas)
	extensions := readExtensions(props, jaas)
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := currentToken(ctx)
		return oauth.Auth{Token: token, Extensions: extensions}, err
	})
}

// extensionOptionPrefixes begin the JAAS options that give an extension, in Apache Kafka's dialect and Strimzi's.
var extensionOptionPrefixes = []string{"extension_", "oauth.sasl.extension."}

// readExtensions returns the names and values that are sent to the broker beside the token (KIP-342).
func readExtensions(props *properties, jaas jaasEntry) map[string]string {
	extensions := map[string]string{}
	for optionName, option := range jaas.options {
		for _, prefix := range extensionOptionPrefixes {
			hasPrefix := len(optionName) > len(prefix) && strings.EqualFold(optionName[:len(prefix)], prefix)
			if hasPrefix {
				extensions[optionName[len(prefix):]] = option.text
			}
		}
	}

	list := props.get("sasl.oauthbearer.extensions")
	if list.text == "" {
		return extensions
	}
	for entry := range strings.SplitSeq(list.text, ",") {
		name, value, hasEquals := strings.Cut(entry, "=")
		if !hasEquals {
			props.failf("%s is malformed: write name=value,name=value", list.label)
		}
		extensions[trimSpace(name)] = trimSpace(value)
	}
	return extensions
}

// readTokenSource takes the first of these that the user gave: the token itself, a file that holds the token, or
// an endpoint that issues tokens.
func readTokenSource(props *properties, jaas jaasEntry) tokenSource {
	props.accept("sasl.oauthbearer.method") // The other keys already say all that its value "oidc" does.

	if token := jaas.option("oauth.access.token"); token.text != "" {
		return func(context.Context) (string, error) { return token.current(), nil }
	}
	if file := jaas.option("oauth.access.token.location"); file.text != "" {
		return newTokenFile(props, file.label, file.text)
	}

	endpoint := preferred(props.get("sasl.oauthbearer.token.endpoint.url"), jaas.option("oauth.token.endpoint.uri"))
	if !endpoint.isSet() {
		props.failf("OAUTHBEARER needs a token endpoint: " +
			"set sasl.oauthbearer.token.endpoint.url, or oauth.token.endpoint.uri in sasl.jaas.config")
		return nil
	}
	address, err := url.Parse(endpoint.text)
	switch {
	case err == nil && address.Scheme == "file":
		// A relative path is parsed into Opaque, and an absolute one into Path.
		return newTokenFile(props, endpoint.label, address.Opaque+address.Path)
	case err == nil && isWebURL(address):
		cache := &tokenCache{fetch: readTokenEndpoint(props, jaas, address).fetch}
		return cache.current
	}
	// Neither the URL nor the parser's error is shown, because a URL may hold credentials.
	props.failf("%s is not a URL: it must begin with https://, http:// or file:", endpoint.label)
	return nil
}

func isWebURL(address *url.URL) bool {
	return address.Host != "" && (address.Scheme == "http" || address.Scheme == "https")
}

// newTokenFile returns a source that reads the file for each use, because a sidecar keeps replacing the token.
// The file must be readable at once. label names the property that gave the path.
func newTokenFile(props *properties, label, path string) tokenSource {
	path = props.locate(path)
	readToken := func(context.Context) (string, error) {
		data, err := readFile(path)
		if err != nil {
			return "", transient(err, "%s: %v: check the path", label, err)
		}
		return trimSpace(decodeText(data)), nil
	}

	_, err := readToken(context.Background())
	props.fail(err)
	return readToken
}
