package kafkatest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// A Certificate is a throwaway certificate and its key, which the methods return in each format that clients
// read. It needs no Java. If a method goes wrong, it fails the test that made the certificate.
type Certificate struct {
	X509 *x509.Certificate
	Key  *ecdsa.PrivateKey

	tb testing.TB
}

// NewAuthority returns a self-signed authority.
func NewAuthority(tb testing.TB, name string) *Certificate {
	tb.Helper()
	noIssuer := &Certificate{tb: tb}
	return noIssuer.Sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		IsCA:     true,
		KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue returns a certificate for a client, or for a server on the given hosts.
func (c *Certificate) Issue(name string, hosts ...string) *Certificate {
	c.tb.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return c.Sign(template)
}

// Sign returns a certificate made from the template, for a new key. The certificate is valid from a day ago until
// the template's NotAfter, or else until a day from now.
func (c *Certificate) Sign(template *x509.Certificate) *Certificate {
	c.tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require(c.tb, err)

	template.BasicConstraintsValid = true
	template.NotBefore = time.Now().Add(-24 * time.Hour)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(24 * time.Hour)
	}

	issuer := c
	if c.X509 == nil {
		issuer = &Certificate{X509: template, Key: key} // The certificate signs itself.
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.X509, key.Public(), issuer.Key)
	require(c.tb, err)
	certificate, err := x509.ParseCertificate(der)
	require(c.tb, err)
	return &Certificate{X509: certificate, Key: key, tb: c.tb}
}

// TLS returns the certificate as crypto/tls takes it.
func (c *Certificate) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{c.X509.Raw}, PrivateKey: c.Key, Leaf: c.X509}
}

// PEM returns the certificate without its key.
func (c *Certificate) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.X509.Raw})
}

// KeyPEM returns the key as unencrypted PKCS8.
func (c *Certificate) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: c.keyDER()})
}

// PKCS12 returns a keystore that holds the key and the certificate.
func (c *Certificate) PKCS12(password string) []byte {
	data, err := pkcs12.Modern2023.Encode(c.Key, c.X509, nil, password)
	require(c.tb, err)
	return data
}

// TrustPKCS12 returns a truststore that holds the certificate.
func (c *Certificate) TrustPKCS12(password string) []byte {
	data, err := pkcs12.Modern2023.EncodeTrustStore([]*x509.Certificate{c.X509}, password)
	require(c.tb, err)
	return data
}

// JKS returns a keystore that holds the key and the certificate.
func (c *Certificate) JKS(storePassword, keyPassword string) []byte {
	jks := keystore.New()
	entry := keystore.PrivateKeyEntry{
		PrivateKey:       c.keyDER(),
		CertificateChain: []keystore.Certificate{c.jksCertificate()},
	}
	require(c.tb, jks.SetPrivateKeyEntry("key", entry, []byte(keyPassword)))
	return c.encodeJKS(jks, storePassword)
}

// TrustJKS returns a truststore that holds the certificate.
func (c *Certificate) TrustJKS(password string) []byte {
	jks := keystore.New()
	entry := keystore.TrustedCertificateEntry{Certificate: c.jksCertificate()}
	require(c.tb, jks.SetTrustedCertificateEntry("ca", entry))
	return c.encodeJKS(jks, password)
}

func (c *Certificate) jksCertificate() keystore.Certificate {
	return keystore.Certificate{Type: "X.509", Content: c.X509.Raw}
}

func (c *Certificate) encodeJKS(jks keystore.KeyStore, password string) []byte {
	var encoded bytes.Buffer
	require(c.tb, jks.Store(&encoded, []byte(password)))
	return encoded.Bytes()
}

func (c *Certificate) keyDER() []byte {
	der, err := x509.MarshalPKCS8PrivateKey(c.Key)
	require(c.tb, err)
	return der
}
