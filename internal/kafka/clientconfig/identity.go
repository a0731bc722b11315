package clientconfig

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// An identity is a client certificate with its private key and its chain, which crypto/tls calls a Certificate.
// This file has what the PEM, PKCS12 and JKS parsers share in making one.

// The parsers' errors follow the label of the property that named the file, so "it" is that file.
var (
	errNoKey       = errors.New("it has no private key: give a keystore, or both a key and its certificate")
	errKeyPassword = errors.New("the key's password is wrong or missing: check ssl.key.password")
	errDamagedKey  = errors.New("the key is damaged, or not RSA, ECDSA or Ed25519: export it again")

	errNoMatchingCertificate = errors.New("the key has no matching certificate: " +
		"give the one issued for it, in ssl.certificate.location or ssl.keystore.certificate.chain")
)

func explainMalformedCertificate(err error) error {
	return fmt.Errorf("a certificate is malformed (%s): export it again", oneLine(err))
}

// newIdentity pairs a key with its certificate, wherever that stands in the chain.
func newIdentity(key crypto.PrivateKey, chain []*x509.Certificate) (tls.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return tls.Certificate{}, errDamagedKey
	}
	publicKey, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	if !ok {
		return tls.Certificate{}, errNoMatchingCertificate
	}
	leafIndex := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return publicKey.Equal(c.PublicKey) })
	if leafIndex < 0 {
		return tls.Certificate{}, errNoMatchingCertificate
	}

	// TLS requires the key's own certificate to come first.
	leaf := chain[leafIndex]
	identity := tls.Certificate{PrivateKey: key, Leaf: leaf, Certificate: [][]byte{leaf.Raw}}
	for _, certificate := range chain {
		if !certificate.Equal(leaf) {
			identity.Certificate = append(identity.Certificate, certificate.Raw)
		}
	}
	return identity, nil
}

// parseUnencryptedKey tries each encoding that a private key may have.
func parseUnencryptedKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	return nil, errDamagedKey
}

// recoverFromDamagedKey is deferred by the functions that decrypt a key, and turns a panic into an error. The
// libraries hand lengths from the file to their ciphers unchecked, and a bad renewal must not end a mirror.
func recoverFromDamagedKey(err *error) {
	if recover() != nil {
		*err = errDamagedKey
	}
}
