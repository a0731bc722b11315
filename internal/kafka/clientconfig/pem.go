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

const pemBegin = "-----BEGIN "

var (
	// pemBlockPattern captures a block's type and its content.
	pemBlockPattern = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

	// pemHeaderPattern captures the name and the value of a header of OpenSSL's traditional encryption. The
	// pattern spells out each value's length, because there may be no line break between a header and the base64.
	pemHeaderPattern = regexp.MustCompile(
		`(Proc-Type|DEK-Info): *(4,ENCRYPTED|DES[A-Z0-9-]+,[[:xdigit:]]{16}|AES[A-Z0-9-]+,[[:xdigit:]]{32})`)
)

func isPEM(data []byte) bool { return strings.Contains(decodeText(data), pemBegin) }

// parsePEM returns the blocks of a text. Unlike encoding/pem it needs no line breaks: the continued lines of a
// properties file lose theirs, and an override or an environment variable spells them as \n.
func parsePEM(text string) ([]*pem.Block, error) {
	text = strings.NewReplacer(`\n`, "\n", `\r`, "\n").Replace(text)

	var blocks []*pem.Block
	for _, match := range pemBlockPattern.FindAllStringSubmatch(text, -1) {
		block, ok := decodePEMBlock(match[1], match[2])
		if !ok {
			return nil, fmt.Errorf("PEM block %d is damaged: copy it again", len(blocks)+1)
		}
		blocks = append(blocks, block)
	}
	if len(blocks) != strings.Count(text, pemBegin) {
		return nil, errors.New("a PEM block has no END line: " +
			"copy all of it, and in a properties file end each line but the last with a backslash")
	}
	return blocks, nil
}

// decodePEMBlock decodes what stands between a BEGIN line and its END line.
func decodePEMBlock(blockType, content string) (block *pem.Block, ok bool) {
	headers := map[string]string{}
	for _, match := range pemHeaderPattern.FindAllStringSubmatch(content, -1) {
		headers[match[1]] = match[2]
	}

	withoutHeaders := pemHeaderPattern.ReplaceAllString(content, "")
	withoutSpaces := strings.Join(strings.Fields(withoutHeaders), "")
	der, err := base64.StdEncoding.DecodeString(withoutSpaces)
	if err != nil {
		return nil, false
	}
	return &pem.Block{Type: blockType, Headers: headers, Bytes: der}, true
}

func parsePEMCertificates(text string) ([]*x509.Certificate, error) {
	blocks, err := parsePEM(text)
	if err != nil {
		return nil, err
	}
	return certificatesIn(blocks)
}

// certificatesIn fails on a malformed certificate only if there is no good one. A system's bundle may hold an old
// root that Go refuses, and the other roots still serve.
func certificatesIn(blocks []*pem.Block) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	var firstErr error
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			firstErr = cmp.Or(firstErr, explainMalformedCertificate(err))
			continue
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, firstErr
	}
	return certificates, nil
}

// parsePEMIdentity reads the first private key and its certificate chain, which may come in any order.
func parsePEMIdentity(text, password string) (tls.Certificate, error) {
	blocks, err := parsePEM(text)
	if err != nil {
		return tls.Certificate{}, err
	}
	chain, err := certificatesIn(blocks)
	if err != nil {
		return tls.Certificate{}, err
	}

	for _, block := range blocks {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		key, err := parsePEMKey(block, password)
		if err != nil {
			return tls.Certificate{}, err
		}
		return newIdentity(key, chain)
	}
	return tls.Certificate{}, errNoKey
}

// parsePEMKey reads a private key that is unencrypted, or is encrypted in one of the three ways that PEM files use.
func parsePEMKey(block *pem.Block, password string) (key crypto.PrivateKey, err error) {
	defer recoverFromDamagedKey(&err)

	hasTraditionalEncryption := block.Headers["DEK-Info"] != ""
	switch {
	case hasTraditionalEncryption:
		//nolint:staticcheck // The scheme is weak, but "openssl rsa -aes256" long wrote it.
		return parseDecryptedKey(x509.DecryptPEMBlock(block, []byte(password)))
	case block.Type != "ENCRYPTED PRIVATE KEY":
		return parseUnencryptedKey(block.Bytes)
	case password == "":
		return nil, errKeyPassword
	case isTripleDESKey(block.Bytes):
		return parseDecryptedKey(decryptTripleDESKey(block.Bytes, password))
	default:
		return parsePBES2Key(block.Bytes, password)
	}
}

// parseDecryptedKey takes the result of a decryption. It blames any failure on the password, because a wrong
// password may also decrypt without an error, to bytes that are no key.
func parseDecryptedKey(der []byte, decryptErr error) (crypto.PrivateKey, error) {
	if decryptErr != nil {
		return nil, errKeyPassword
	}
	key, err := parseUnencryptedKey(der)
	if err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}

func parsePBES2Key(der []byte, password string) (crypto.PrivateKey, error) {
	key, _, err := pkcs8.ParsePrivateKey(der, []byte(password))
	switch {
	case err == nil:
		return key, nil
	case strings.Contains(err.Error(), "supported"): // The library's errors have no types.
		return nil, errors.New("the key's encryption is not supported: " +
			"convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc")
	default:
		return nil, errKeyPassword
	}
}
