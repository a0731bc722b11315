package clientconfig

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
)

var (
	errKeyPassword = errors.New("the key's password is wrong or missing: check ssl.key.password")
	errBadKey      = errors.New("the key is damaged, or not RSA, ECDSA or Ed25519: export it again")

	pemBlock  = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)
	pemHeader = regexp.MustCompile(`(Proc-Type|DEK-Info): *(4,ENCRYPTED|DES[A-Z0-9-]+,[[:xdigit:]]{16}|AES[A-Z0-9-]+,[[:xdigit:]]{32})`)
)

func errBadCertificate(err error) error {
	return fmt.Errorf("a certificate is malformed (%s): export it again", oneLine(err))
}

func isPEM(data []byte) bool { return strings.Contains(decodeText(data), "-----BEGIN ") }

// parsePEM does not need line breaks, unlike encoding/pem: continued lines of
// a properties file lose them, and a flag or a variable spells them as \n.
func parsePEM(text string) ([]*pem.Block, error) {
	text = strings.NewReplacer(`\n`, "\n", `\r`, "\n").Replace(text)
	var blocks []*pem.Block
	for _, match := range pemBlock.FindAllStringSubmatch(text, -1) {
		block := &pem.Block{Type: match[1], Headers: map[string]string{}}
		for _, header := range pemHeader.FindAllStringSubmatch(match[2], -1) {
			block.Headers[header[1]] = header[2]
		}
		body := strings.Join(strings.Fields(pemHeader.ReplaceAllString(match[2], "")), "")
		var err error
		if block.Bytes, err = base64.StdEncoding.DecodeString(body); err != nil {
			return nil, fmt.Errorf("PEM block %d is damaged: copy it again", len(blocks)+1)
		}
		blocks = append(blocks, block)
	}
	if len(blocks) != strings.Count(text, "-----BEGIN ") {
		return nil, errors.New("a PEM block has no END line: copy all of it, and in a properties file end each line but the last with a backslash")
	}
	return blocks, nil
}

func parsePEMCertificates(text string) ([]*x509.Certificate, error) {
	blocks, err := parsePEM(text)
	if err != nil {
		return nil, err
	}
	var certificates []*x509.Certificate
	var malformed error
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		// A system bundle may hold an old root that Go refuses; the rest still serve.
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		} else {
			malformed = cmp.Or(malformed, errBadCertificate(err))
		}
	}
	if len(certificates) == 0 {
		return nil, malformed
	}
	return certificates, nil
}

// parsePEMIdentity reads a key and its certificate chain, in any order.
func parsePEMIdentity(text, password string) ([]tls.Certificate, error) {
	blocks, err := parsePEM(text)
	if err != nil {
		return nil, err
	}
	chain, err := parsePEMCertificates(text)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			key, err := decryptSafely(func() (crypto.PrivateKey, error) { return parsePEMKey(block, password) })
			if err != nil {
				return nil, err
			}
			return newIdentity(key, chain)
		}
	}
	return nil, errNoKey
}

func parsePEMKey(block *pem.Block, password string) (crypto.PrivateKey, error) {
	var der []byte
	var err error
	switch {
	case block.Headers["DEK-Info"] != "":
		der, err = x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // Weak, yet "openssl rsa -aes256" long wrote it.
	case block.Type != "ENCRYPTED PRIVATE KEY":
		return parsePlainKey(block.Bytes)
	case password == "":
		return nil, errKeyPassword
	case isTripleDESKey(block.Bytes):
		der, err = decryptTripleDESKey(block.Bytes, password)
	default:
		key, _, err := pkcs8.ParsePrivateKey(block.Bytes, []byte(password))
		if err == nil {
			return key, nil
		}
		if strings.Contains(err.Error(), "supported") {
			return nil, errors.New("the key's encryption is not supported: convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc")
		}
		return nil, errKeyPassword
	}
	if err == nil {
		if key, err := parsePlainKey(der); err == nil {
			return key, nil
		}
	}
	return nil, errKeyPassword
}

func parsePlainKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	return nil, errBadKey
}

// decryptSafely turns a panic into an error. The libraries hand lengths from
// the file to ciphers unchecked, and a bad renewal must not end a mirror.
func decryptSafely(decrypt func() (crypto.PrivateKey, error)) (key crypto.PrivateKey, err error) {
	defer func() {
		if recover() != nil {
			key, err = nil, errBadKey
		}
	}()
	return decrypt()
}
