package clientconfig

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

// Stores are told apart by their first bytes.
var (
	jksMagic    = []byte{0xfe, 0xed, 0xfe, 0xed}
	derSequence = []byte{0x30}

	errUnknownStore = errors.New("it is not PEM, PKCS12 or JKS: check that it is the right file, or convert it with keytool -importkeystore")
	errNoKey        = errors.New("it has no private key: give a keystore, or both a key and its certificate")
)

func parseTrustStore(data []byte, password string) (certificates []*x509.Certificate, err error) {
	switch {
	case bytes.HasPrefix(data, jksMagic):
		certificates, err = parseJKSCertificates(data, password)
	case isPEM(data):
		certificates, err = parsePEMCertificates(decodeText(data))
	case bytes.HasPrefix(data, derSequence):
		if certificates, err = x509.ParseCertificates(data); err != nil {
			certificates, err = parsePKCS12Certificates(data, password)
		}
	default:
		err = errUnknownStore
	}
	if err == nil && len(certificates) == 0 {
		err = errors.New("it has no certificate: give the authority that signed the brokers' certificates")
	}
	return certificates, err
}

func parseKeyStore(data []byte, storePassword, keyPassword string) ([]tls.Certificate, error) {
	switch {
	case bytes.HasPrefix(data, jksMagic):
		return parseJKSIdentities(data, storePassword, cmp.Or(keyPassword, storePassword))
	case isPEM(data):
		return parsePEMIdentity(decodeText(data), cmp.Or(keyPassword, storePassword))
	case bytes.HasPrefix(data, derSequence):
		key, leaf, rest, err := pkcs12.DecodeChain(data, cmp.Or(storePassword, keyPassword))
		if err != nil {
			return nil, explainPKCS12(err, "ssl.keystore.password")
		}
		return newIdentity(key, append(rest, leaf))
	}
	return nil, errUnknownStore
}

func parsePKCS12Certificates(data []byte, password string) ([]*x509.Certificate, error) {
	certificates, err := pkcs12.DecodeTrustStore(data, password)
	if err == nil {
		return certificates, nil
	}
	// One file often serves as both keystore and truststore.
	if _, leaf, rest, err := pkcs12.DecodeChain(data, password); err == nil {
		return append(rest, leaf), nil
	}
	return nil, explainPKCS12(err, "ssl.truststore.password")
}

func explainPKCS12(err error, passwordKey string) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return fmt.Errorf("its password is wrong or missing: check %s", passwordKey)
	}
	return fmt.Errorf("it cannot be read as PKCS12 (%s): check that it is the right file, or export it as PEM", oneLine(err))
}

// jksPassword converts to Latin-1, because the library widens each byte to a Java char.
func jksPassword(password string) []byte {
	if narrow, err := charmap.ISO8859_1.NewEncoder().String(password); err == nil {
		return []byte(narrow)
	}
	return []byte(password)
}

func loadJKS(data []byte, password, passwordKey string) (keystore.KeyStore, error) {
	store, reader := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases()), bytes.NewReader(data)
	err := store.Load(reader, jksPassword(password))
	switch {
	case err == nil:
	case err.Error() != "got invalid digest":
		return store, errors.New("it is a damaged JKS file: copy it again, as binary")
	case password != "": // Without one, Java skips the digest too.
		return store, fmt.Errorf("its password is wrong: check %s", passwordKey)
	}
	return store, nil
}

func parseJKSCertificates(data []byte, password string) ([]*x509.Certificate, error) {
	store, err := loadJKS(data, password, "ssl.truststore.password")
	if err != nil {
		return nil, err
	}
	var certificates []*x509.Certificate
	for _, alias := range store.Aliases() {
		var der []byte
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			der = entry.Certificate.Content
		} else if chain, err := store.GetPrivateKeyEntryCertificateChain(alias); err == nil && len(chain) > 0 {
			der = chain[0].Content
		}
		// A copy of Java's cacerts holds a few old roots that Go refuses; the rest still serve.
		if certificate, err := x509.ParseCertificate(der); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates, nil
}

// parseJKSIdentities returns every key, and leaves the choice to the handshake.
func parseJKSIdentities(data []byte, storePassword, keyPassword string) (identities []tls.Certificate, err error) {
	store, err := loadJKS(data, storePassword, "ssl.keystore.password")
	if err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		var chain []*x509.Certificate
		key, err := decryptSafely(func() (crypto.PrivateKey, error) {
			entry, err := store.GetPrivateKeyEntry(alias, jksPassword(keyPassword))
			if err != nil {
				return nil, errKeyPassword
			}
			for _, link := range entry.CertificateChain {
				certificate, err := x509.ParseCertificate(link.Content)
				if err != nil {
					return nil, errBadCertificate(err)
				}
				chain = append(chain, certificate)
			}
			return parsePlainKey(entry.PrivateKey)
		})
		if err != nil {
			return nil, err
		}
		identity, err := newIdentity(key, chain)
		if err != nil {
			return nil, err
		}
		identities = append(identities, identity...)
	}
	if len(identities) == 0 {
		return nil, errNoKey
	}
	return identities, nil
}

// newIdentity pairs a key with its certificate, wherever that stands in the chain.
func newIdentity(key crypto.PrivateKey, chain []*x509.Certificate) ([]tls.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errBadKey
	}
	public, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	leaf := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return ok && public.Equal(c.PublicKey) })
	if leaf < 0 {
		return nil, errors.New("the key has no matching certificate: give the one issued for it, in ssl.certificate.location or ssl.keystore.certificate.chain")
	}
	identity := tls.Certificate{PrivateKey: key, Leaf: chain[leaf], Certificate: [][]byte{chain[leaf].Raw}}
	for _, certificate := range chain {
		if !certificate.Equal(identity.Leaf) {
			identity.Certificate = append(identity.Certificate, certificate.Raw)
		}
	}
	return []tls.Certificate{identity}, nil
}
