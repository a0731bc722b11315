package clientconfig

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

// In Java's words, a truststore holds the authorities to trust, and a keystore holds the client's own key and
// certificate. Either may be PEM, PKCS12 or JKS, and the formats are told apart by their content.
var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	// derSequenceTag begins a PKCS12 file, and also a bare certificate in DER.
	derSequenceTag = []byte{0x30}
)

var errUnknownFormat = errors.New("it is not PEM, PKCS12 or JKS: " +
	"check that it is the right file, or convert it with keytool -importkeystore")

// parseTruststore returns at least one certificate, or an error.
func parseTruststore(data []byte, password string) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	var err error
	switch {
	case bytes.HasPrefix(data, jksMagic):
		certificates, err = parseJKSCertificates(data, password)
	case isPEM(data):
		certificates, err = parsePEMCertificates(decodeText(data))
	case bytes.HasPrefix(data, derSequenceTag):
		certificates, err = parseDERCertificates(data, password)
	default:
		err = errUnknownFormat
	}
	if err != nil {
		return nil, err
	}
	if len(certificates) == 0 {
		return nil, errors.New("it has no certificate: give the authority that signed the brokers' certificates")
	}
	return certificates, nil
}

// parseKeystore returns at least one identity, or an error. Where a format needs a password that the user has not
// given, the other password stands in.
func parseKeystore(data []byte, keystorePassword, keyPassword string) ([]tls.Certificate, error) {
	var identity tls.Certificate
	var err error
	switch {
	case bytes.HasPrefix(data, jksMagic):
		return parseJKSIdentities(data, keystorePassword, cmp.Or(keyPassword, keystorePassword))
	case isPEM(data):
		identity, err = parsePEMIdentity(decodeText(data), cmp.Or(keyPassword, keystorePassword))
	case bytes.HasPrefix(data, derSequenceTag):
		identity, err = parsePKCS12Identity(data, cmp.Or(keystorePassword, keyPassword))
	default:
		err = errUnknownFormat
	}
	if err != nil {
		return nil, err
	}
	return []tls.Certificate{identity}, nil
}

// parseDERCertificates reads bare certificates, or a PKCS12 file.
func parseDERCertificates(data []byte, password string) ([]*x509.Certificate, error) {
	if certificates, err := x509.ParseCertificates(data); err == nil {
		return certificates, nil
	}
	certificates, truststoreErr := pkcs12.DecodeTrustStore(data, password)
	if truststoreErr == nil {
		return certificates, nil
	}

	// One file often serves as both keystore and truststore.
	if _, leaf, authorities, err := pkcs12.DecodeChain(data, password); err == nil {
		return append(authorities, leaf), nil
	}
	return nil, explainPKCS12(truststoreErr, "ssl.truststore.password")
}

func parsePKCS12Identity(data []byte, password string) (tls.Certificate, error) {
	key, leaf, authorities, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return tls.Certificate{}, explainPKCS12(err, "ssl.keystore.password")
	}
	return newIdentity(key, append(authorities, leaf))
}

// explainPKCS12 words the library's error. passwordProperty is the key under which the user gives the password.
func explainPKCS12(err error, passwordProperty string) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return fmt.Errorf("its password is wrong or missing: check %s", passwordProperty)
	}
	return fmt.Errorf("it cannot be read as PKCS12 (%s): check that it is the right file, or export it as PEM",
		oneLine(err))
}

// jksPassword converts a password to Latin-1, because the library widens each byte to a Java char.
func jksPassword(password string) []byte {
	if latin1, err := charmap.ISO8859_1.NewEncoder().String(password); err == nil {
		return []byte(latin1)
	}
	return []byte(password)
}

// loadJKS reads a JKS file's entries. The file's password only keys the digest at its end, and Java skips that
// digest when there is no password, so a truststore can be read without one.
func loadJKS(data []byte, password, passwordProperty string) (keystore.KeyStore, error) {
	jks := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	err := jks.Load(bytes.NewReader(data), jksPassword(password))
	if err == nil {
		return jks, nil
	}

	onlyDigestDiffers := err.Error() == "got invalid digest" // The library's errors have no types.
	if !onlyDigestDiffers {
		return jks, errors.New("it is a damaged JKS file: copy it again, as binary")
	}
	if password != "" {
		return jks, fmt.Errorf("its password is wrong: check %s", passwordProperty)
	}
	return jks, nil
}

// parseJKSCertificates returns the trusted certificates, and the certificate of each private key.
func parseJKSCertificates(data []byte, password string) ([]*x509.Certificate, error) {
	jks, err := loadJKS(data, password, "ssl.truststore.password")
	if err != nil {
		return nil, err
	}

	var certificates []*x509.Certificate
	for _, alias := range jks.Aliases() {
		// A copy of Java's cacerts holds a few old roots that Go refuses, and the other roots still serve.
		if certificate, err := x509.ParseCertificate(jksCertificateDER(jks, alias)); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates, nil
}

// jksCertificateDER returns nil for an entry that has no certificate.
func jksCertificateDER(jks keystore.KeyStore, alias string) []byte {
	if entry, err := jks.GetTrustedCertificateEntry(alias); err == nil {
		return entry.Certificate.Content
	}
	if chain, err := jks.GetPrivateKeyEntryCertificateChain(alias); err == nil && len(chain) > 0 {
		return chain[0].Content
	}
	return nil
}

// parseJKSIdentities returns an identity for every private key, and leaves the choice to the TLS handshake.
func parseJKSIdentities(data []byte, keystorePassword, keyPassword string) ([]tls.Certificate, error) {
	jks, err := loadJKS(data, keystorePassword, "ssl.keystore.password")
	if err != nil {
		return nil, err
	}

	var identities []tls.Certificate
	for _, alias := range jks.Aliases() {
		if !jks.IsPrivateKeyEntry(alias) {
			continue
		}
		key, chain, err := decryptJKSEntry(jks, alias, keyPassword)
		if err != nil {
			return nil, err
		}
		identity, err := newIdentity(key, chain)
		if err != nil {
			return nil, err
		}
		identities = append(identities, identity)
	}
	if len(identities) == 0 {
		return nil, errNoKey
	}
	return identities, nil
}

func decryptJKSEntry(
	jks keystore.KeyStore, alias, keyPassword string,
) (key crypto.PrivateKey, chain []*x509.Certificate, err error) {
	defer recoverFromDamagedKey(&err)

	entry, err := jks.GetPrivateKeyEntry(alias, jksPassword(keyPassword))
	if err != nil {
		return nil, nil, errKeyPassword
	}
	for _, encoded := range entry.CertificateChain {
		certificate, err := x509.ParseCertificate(encoded.Content)
		if err != nil {
			return nil, nil, explainMalformedCertificate(err)
		}
		chain = append(chain, certificate)
	}
	key, err = parseUnencryptedKey(entry.PrivateKey)
	return key, chain, err
}
