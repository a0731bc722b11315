package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// A certificateSource is where certificates or a key come from: a file, a directory of PEM files, or the
// property's own text. The zero value holds nothing.
type certificateSource struct {
	property
	path string // Empty if the property's text is the content itself.
}

// newCertificateSource chooses between the key that gives a path and the key that gives the content inline.
func newCertificateSource(props *properties, location, inline property) certificateSource {
	chosen := preferred(inline, location)

	// PEM text that was given under the key for a path is taken as inline too.
	isPath := chosen.isSet() && chosen.is(location) && !strings.Contains(chosen.text, "-----BEGIN")
	if !isPath {
		return certificateSource{property: chosen}
	}
	return certificateSource{property: chosen, path: props.locate(chosen.text)}
}

// read returns the source's present content, which may be binary.
func (s certificateSource) read() (string, error) {
	if s.path == "" {
		return s.current(), nil
	}
	if entries, err := os.ReadDir(s.path); err == nil {
		return concatenatePEMFiles(s.path, entries), nil
	}
	data, err := readFile(s.path)
	if err != nil {
		return "", fmt.Errorf("%s: %w: check the path", s.label, err)
	}
	return string(data), nil
}

// concatenatePEMFiles skips the entries that are not readable PEM files, such as subdirectories.
func concatenatePEMFiles(dir string, entries []os.DirEntry) string {
	var all strings.Builder
	for _, entry := range entries {
		data, err := readFile(filepath.Join(dir, entry.Name()))
		if err == nil && isPEM(data) {
			all.WriteString(decodeText(data) + "\n")
		}
	}
	return all.String()
}

// A certificateLoader keeps the certificates in step with their files, so that a renewal takes effect without
// a restart.
//
// It reads every source again for each new connection, and parses the sources only if their content has changed.
// A renewal is not atomic: the new key may be written before its certificate, or a keystore before its password.
// So when reading or parsing fails, the last good certificates stay in use. The failure is kept, and is shown to
// the user only if those certificates stop working.
type certificateLoader struct {
	// These never change. If keystore is set, key and chain are not.
	authorities, keystore, key, chain                 certificateSource
	truststorePassword, keystorePassword, keyPassword property

	mu         sync.Mutex
	loaded     *loadedCertificates // Not nil once a reload has succeeded, which Load requires.
	loadedFrom certificateContents // What loaded was parsed from.
	reloadErr  error               // Why loaded is older than the sources, or nil if it is not.
}

// certificateContents is what a loader's sources and passwords held at one time. The fields are strings so that
// two readings can be compared with ==.
type certificateContents struct {
	authorities, keystore, key, chain                 string
	truststorePassword, keystorePassword, keyPassword string
}

// loadedCertificates is never changed once it is made, so connections share it without a lock.
type loadedCertificates struct {
	roots      *x509.CertPool    // The authorities to trust. Nil means the system's.
	identities []tls.Certificate // The client certificates, each with its private key. There may be none.
}

// current reloads the certificates if it can, and returns the last good ones.
func (l *certificateLoader) current() *loadedCertificates {
	_ = l.reload() // lastLoaded reports the error to whoever has to explain a failed handshake.
	certificates, _ := l.lastLoaded()
	return certificates
}

// lastLoaded returns the certificates in use, and the error of the latest reload.
func (l *certificateLoader) lastLoaded() (certificates *loadedCertificates, reloadErr error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loaded, l.reloadErr
}

func (l *certificateLoader) reload() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reloadErr = l.reloadLocked()
	return l.reloadErr
}

func (l *certificateLoader) reloadLocked() error {
	contents, err := l.readContents()
	if err != nil {
		return err
	}
	if l.loaded != nil && contents == l.loadedFrom {
		return nil
	}

	roots, err := l.parseRoots(contents)
	if err != nil {
		return err
	}
	identities, err := l.parseIdentities(contents)
	if err != nil {
		return err
	}
	l.loaded = &loadedCertificates{roots: roots, identities: identities}
	l.loadedFrom = contents
	return nil
}

func (l *certificateLoader) readContents() (certificateContents, error) {
	authorities, err := l.authorities.read()
	if err != nil {
		return certificateContents{}, err
	}
	keystore, err := l.keystore.read()
	if err != nil {
		return certificateContents{}, err
	}
	key, err := l.key.read()
	if err != nil {
		return certificateContents{}, err
	}
	chain, err := l.chain.read()
	if err != nil {
		return certificateContents{}, err
	}
	return certificateContents{
		authorities:        authorities,
		keystore:           keystore,
		key:                key,
		chain:              chain,
		truststorePassword: l.truststorePassword.current(),
		keystorePassword:   l.keystorePassword.current(),
		keyPassword:        l.keyPassword.current(),
	}, nil
}

// parseRoots returns nil if the user gave no authorities.
func (l *certificateLoader) parseRoots(contents certificateContents) (*x509.CertPool, error) {
	if !l.authorities.isSet() {
		return nil, nil
	}
	certificates, err := parseTruststore([]byte(contents.authorities), contents.truststorePassword)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.authorities.label, err)
	}

	roots := x509.NewCertPool()
	for _, certificate := range certificates {
		roots.AddCert(certificate)
	}
	return roots, nil
}

// parseIdentities returns nil if the user gave no client certificate.
func (l *certificateLoader) parseIdentities(contents certificateContents) ([]tls.Certificate, error) {
	switch {
	case l.keystore.isSet():
		identities, err := parseKeystore([]byte(contents.keystore), contents.keystorePassword, contents.keyPassword)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", l.keystore.label, err)
		}
		return identities, nil

	case l.key.isSet() || l.chain.isSet():
		// The two are parsed as one text, because either file may hold both the key and the chain.
		keyAndChain := decodeText([]byte(contents.key)) + "\n" + decodeText([]byte(contents.chain))
		identity, err := parsePEMIdentity(keyAndChain, contents.keyPassword)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", preferred(l.key.property, l.chain.property).label, err)
		}
		return []tls.Certificate{identity}, nil
	}
	return nil, nil
}
