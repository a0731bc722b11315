package clientconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// A source is where certificates or a key come from: a file, a directory of
// PEM files, or the setting's own text. The zero value holds nothing.
type source struct {
	value
	path string // Empty when the text is inline.
}

func newSource(p *properties, location, inline value) source {
	chosen := either(inline, location)
	if chosen.name != location.name || !chosen.set() || strings.Contains(chosen.text, "-----BEGIN") {
		return source{value: chosen}
	}
	return source{value: chosen, path: p.path(chosen.text)}
}

func (s source) read() (string, error) {
	if s.path == "" {
		return s.current(), nil
	}
	entries, err := os.ReadDir(s.path)
	if err != nil {
		data, err := readFile(s.path)
		if err != nil {
			return "", fmt.Errorf("%s: %w: check the path", s.name, err)
		}
		return string(data), nil
	}
	var all strings.Builder
	for _, entry := range entries {
		if data, err := readFile(filepath.Join(s.path, entry.Name())); err == nil && isPEM(data) {
			all.WriteString(decodeText(data) + "\n")
		}
	}
	return all.String(), nil
}

// tlsSettings reads its sources again for each connection, so that renewed
// certificates take effect without a restart.
type tlsSettings struct {
	authorities, keystore, key, chain         source
	trustPassword, storePassword, keyPassword value
	skipHostName, skipChain                   bool
	minVersion, maxVersion                    uint16

	mu        sync.Mutex
	inputs    tlsInputs // What material was parsed from.
	material  *tlsMaterial
	reloadErr error // Why material is older than the sources.
}

type tlsInputs struct {
	authorities, keystore, key, chain         string
	trustPassword, storePassword, keyPassword string
}

type tlsMaterial struct {
	roots      *x509.CertPool // Nil means the system's.
	identities []tls.Certificate
}

func readTLS(p *properties) *tlsSettings {
	authorities := p.either("ssl.truststore.location", "ssl.ca.location")
	if authorities.text == "probe" { // librdkafka's word for the system's authorities.
		authorities = value{}
	}
	t := &tlsSettings{
		authorities:   newSource(p, authorities, p.either("ssl.truststore.certificates", "ssl.ca.pem")),
		keystore:      newSource(p, p.get("ssl.keystore.location"), value{}),
		key:           newSource(p, p.get("ssl.key.location"), p.either("ssl.keystore.key", "ssl.key.pem")),
		chain:         newSource(p, p.get("ssl.certificate.location"), p.either("ssl.keystore.certificate.chain", "ssl.certificate.pem")),
		trustPassword: p.get("ssl.truststore.password"),
		storePassword: p.get("ssl.keystore.password"),
		keyPassword:   p.get("ssl.key.password"),
		skipChain:     !p.flag(p.get("enable.ssl.certificate.verification"), true),
	}
	// The content decides the type, as it does in Java under the default of JKS.
	p.either("ssl.keystore.type", "ssl.truststore.type")
	if t.keystore.set() && either(t.key.value, t.keystore.value).name == t.keystore.name {
		t.key, t.chain = source{}, source{}
	} else if t.key.set() {
		t.keystore = source{}
	}
	if t.skipChain {
		p.warnf("enable.ssl.certificate.verification is false, so anyone on the network can pose as a broker")
	}
	switch algorithm := p.get("ssl.endpoint.identification.algorithm"); strings.ToLower(algorithm.text) {
	case "https":
	case "", "none", `""`:
		t.skipHostName = algorithm.set()
	default:
		p.failf("%s is %s: use https, or leave it empty to skip the host name check", algorithm.name, algorithm.quoted())
	}
	t.minVersion, t.maxVersion = readTLSVersions(p)
	p.fail(t.reload())
	return t
}

func readTLSVersions(p *properties) (lowest, highest uint16) {
	enabled := p.get("ssl.enabled.protocols")
	list := strings.ToLower(enabled.text)
	lowest, highest = tls.VersionTLS12, tls.VersionTLS13
	switch has12, has13 := strings.Contains(list, "tlsv1.2"), strings.Contains(list, "tlsv1.3"); {
	case list == "" || has12 && has13:
	case has12:
		highest = tls.VersionTLS12
	case has13:
		lowest = tls.VersionTLS13
	default:
		p.failf("%s is %s: include TLSv1.2 or TLSv1.3", enabled.name, enabled.quoted())
	}
	return lowest, highest
}

// reload parses the sources if they have changed. On failure the old material
// stays, because a renewal may have written the key and not yet the certificate.
func (t *tlsSettings) reload() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer func() { t.reloadErr = err }()
	read := func(s source) (text string) {
		if err == nil {
			text, err = s.read()
		}
		return text
	}
	in := tlsInputs{
		authorities: read(t.authorities), keystore: read(t.keystore), key: read(t.key), chain: read(t.chain),
		trustPassword: t.trustPassword.current(), storePassword: t.storePassword.current(), keyPassword: t.keyPassword.current(),
	}
	if err != nil || t.material != nil && in == t.inputs {
		return err
	}
	material, err := t.parse(in)
	if err == nil {
		t.inputs, t.material = in, material
	}
	return err
}

func (t *tlsSettings) parse(in tlsInputs) (*tlsMaterial, error) {
	m := &tlsMaterial{}
	if t.authorities.set() {
		certificates, err := parseTrustStore([]byte(in.authorities), in.trustPassword)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.authorities.name, err)
		}
		m.roots = x509.NewCertPool()
		for _, certificate := range certificates {
			m.roots.AddCert(certificate)
		}
	}
	var err error
	switch {
	case t.keystore.set():
		if m.identities, err = parseKeyStore([]byte(in.keystore), in.storePassword, in.keyPassword); err != nil {
			return nil, fmt.Errorf("%s: %w", t.keystore.name, err)
		}
	case t.key.set() || t.chain.set():
		// Either file may hold both halves.
		both := decodeText([]byte(in.key)) + "\n" + decodeText([]byte(in.chain))
		if m.identities, err = parsePEMIdentity(both, in.keyPassword); err != nil {
			return nil, fmt.Errorf("%s: %w", either(t.key.value, t.chain.value).name, err)
		}
	}
	return m, nil
}

func (t *tlsSettings) current() *tlsMaterial {
	_ = t.reload() // Kept in reloadErr, and shown if the old material stops working.
	material, _ := t.loaded()
	return material
}

func (t *tlsSettings) loaded() (material *tlsMaterial, reloadErr error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.material, t.reloadErr
}

func (t *tlsSettings) config(addr string) *tls.Config {
	material, host := t.current(), hostOf(addr)
	return &tls.Config{
		ServerName:   host,
		Certificates: material.identities,
		MinVersion:   t.minVersion,
		MaxVersion:   t.maxVersion,
		// Go's own check cannot leave out the host name alone, so verify replaces it.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return t.verify(state.PeerCertificates, material.roots, host)
		},
	}
}

func (t *tlsSettings) verify(chain []*x509.Certificate, roots *x509.CertPool, host string) error {
	if t.skipChain {
		return nil
	}
	if len(chain) == 0 {
		return errors.New("the broker sent no certificate")
	}
	leaf, intermediates := *chain[0], x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	paths, err := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	if err == nil && !t.skipHostName {
		// Java and OpenSSL fall back on the common name, and brokers' certificates
		// often rely on that. Go has checked name constraints only against the
		// alternative names, so an authority that has any gets no fallback.
		if len(leaf.DNSNames) == 0 && !slices.ContainsFunc(slices.Concat(paths...), constrainsNames) {
			leaf.DNSNames = []string{leaf.Subject.CommonName}
		}
		err = leaf.VerifyHostname(host)
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func constrainsNames(authority *x509.Certificate) bool {
	return len(authority.PermittedDNSDomains)+len(authority.ExcludedDNSDomains) > 0
}

func hostOf(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	return host
}

// handshake takes over conn, and closes it on failure.
func handshake(ctx context.Context, conn net.Conn, config *tls.Config) (net.Conn, error) {
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}
