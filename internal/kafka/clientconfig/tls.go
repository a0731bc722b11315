package clientconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
)

// tlsSettings say how to secure a connection to a broker.
type tlsSettings struct {
	certificates *certificateLoader

	skipHostNameCheck      bool // The broker's certificate must be trusted, but may be for any host.
	skipVerification       bool // Any certificate will do.
	minVersion, maxVersion uint16
}

func readTLS(props *properties) *tlsSettings {
	settings := &tlsSettings{certificates: readCertificateSources(props)}
	settings.skipVerification = !props.parseBool(props.get("enable.ssl.certificate.verification"), true)

	// A file's content decides its type, as it does in Java under the default type, JKS.
	props.accept("ssl.keystore.type", "ssl.truststore.type")

	if settings.skipVerification {
		props.warnf("enable.ssl.certificate.verification is false, so anyone on the network can pose as a broker: " +
			"remove it, and give the brokers' authority in ssl.ca.location")
	}
	settings.skipHostNameCheck = readSkipHostNameCheck(props)
	settings.minVersion, settings.maxVersion = readTLSVersions(props)
	props.fail(settings.certificates.reload())
	return settings
}

func readCertificateSources(props *properties) *certificateLoader {
	authoritiesPath := props.getPreferred("ssl.truststore.location", "ssl.ca.location")
	if authoritiesPath.text == "probe" { // This is librdkafka's word for the system's authorities.
		authoritiesPath = property{}
	}
	loader := &certificateLoader{
		authorities: newCertificateSource(props,
			authoritiesPath,
			props.getPreferred("ssl.truststore.certificates", "ssl.ca.pem")),
		keystore: newCertificateSource(props,
			props.get("ssl.keystore.location"),
			property{}),
		key: newCertificateSource(props,
			props.get("ssl.key.location"),
			props.getPreferred("ssl.keystore.key", "ssl.key.pem")),
		chain: newCertificateSource(props,
			props.get("ssl.certificate.location"),
			props.getPreferred("ssl.keystore.certificate.chain", "ssl.certificate.pem")),

		truststorePassword: props.get("ssl.truststore.password"),
		keystorePassword:   props.get("ssl.keystore.password"),
		keyPassword:        props.get("ssl.key.password"),
	}

	// The client certificate comes either from a keystore or from a key and its chain. If the user gave both,
	// the key wins, unless only the keystore is an override.
	keystoreWins := loader.keystore.isSet() &&
		preferred(loader.key.property, loader.keystore.property).is(loader.keystore.property)
	switch {
	case keystoreWins:
		loader.key = certificateSource{}
		loader.chain = certificateSource{}
	case loader.key.isSet():
		loader.keystore = certificateSource{}
	}
	return loader
}

// readSkipHostNameCheck accepts both ways to turn the check off: Java's empty value, and librdkafka's "none".
func readSkipHostNameCheck(props *properties) bool {
	algorithm := props.get("ssl.endpoint.identification.algorithm")
	if !algorithm.isSet() {
		return false
	}
	switch strings.ToLower(algorithm.text) {
	case "https":
		return false
	case "", `""`, "none":
		return true
	}
	props.failf("%s is %s: use https, or leave it empty to skip the host name check",
		algorithm.label, quoteWord(algorithm.text))
	return false
}

// readTLSVersions ignores any version before 1.2 in the list.
func readTLSVersions(props *properties) (minVersion, maxVersion uint16) {
	enabled := props.get("ssl.enabled.protocols")
	list := strings.ToLower(enabled.text)
	has12 := strings.Contains(list, "tlsv1.2")
	has13 := strings.Contains(list, "tlsv1.3")
	switch {
	case has12 && !has13:
		return tls.VersionTLS12, tls.VersionTLS12
	case has13 && !has12:
		return tls.VersionTLS13, tls.VersionTLS13
	case !has12 && !has13 && list != "":
		props.failf("%s is %s: include TLSv1.2 or TLSv1.3", enabled.label, quoteWord(enabled.text))
	}
	return tls.VersionTLS12, tls.VersionTLS13
}

// config returns the configuration for one new connection, with the certificates as their files have them now.
func (t *tlsSettings) config(addr string) *tls.Config {
	certificates := t.certificates.current()
	host := hostOf(addr)
	return &tls.Config{
		ServerName:   host,
		Certificates: certificates.identities,
		MinVersion:   t.minVersion,
		MaxVersion:   t.maxVersion,

		// Go's own verification cannot leave out the host name alone, so verifyBroker takes its place.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return t.verifyBroker(state.PeerCertificates, certificates.roots, host)
		},
	}
}

// verifyBroker checks the chain that a broker has presented, which starts with the broker's own certificate.
func (t *tlsSettings) verifyBroker(chain []*x509.Certificate, roots *x509.CertPool, host string) error {
	if t.skipVerification {
		return nil
	}
	if len(chain) == 0 {
		return errors.New("the broker sent no certificate")
	}

	leaf := *chain[0] // A copy, which verifyHostName may change.
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	pathsToRoots, err := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	if err == nil && !t.skipHostNameCheck {
		err = verifyHostName(&leaf, pathsToRoots, host)
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// verifyHostName falls back on the common name if the certificate lists no DNS name. Go does not do so, but Java
// and OpenSSL do, and brokers' certificates often rely on that.
//
// Go has checked the authorities' name constraints only against the listed names. The common name could evade
// such a constraint, so a certificate below a constrained authority gets no fallback.
func verifyHostName(leaf *x509.Certificate, pathsToRoots [][]*x509.Certificate, host string) error {
	isConstrained := slices.ContainsFunc(slices.Concat(pathsToRoots...), hasNameConstraints)
	if len(leaf.DNSNames) == 0 && !isConstrained {
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	return leaf.VerifyHostname(host)
}

func hasNameConstraints(authority *x509.Certificate) bool {
	return len(authority.PermittedDNSDomains) > 0 || len(authority.ExcludedDNSDomains) > 0
}

// handshakeTLS takes over conn, and closes it on failure.
func handshakeTLS(ctx context.Context, conn net.Conn, config *tls.Config) (net.Conn, error) {
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}
