package clientconfig

import (
	"bytes"
	"crypto/cipher"
	"crypto/des"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"unicode/utf16"
)

// This file reads keys from "openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES". Java clients on older JDKs need that
// scheme, and the PKCS8 library lacks it.

// oidTripleDES is pbeWithSHAAnd3-KeyTripleDES-CBC of RFC 7292, appendix C.
var oidTripleDES = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}

// tripleDESKey is PKCS8's EncryptedPrivateKeyInfo, with the parameters of this scheme.
type tripleDESKey struct {
	Scheme struct {
		ID         asn1.ObjectIdentifier
		Parameters struct {
			Salt       []byte
			Iterations int
		}
	}
	Encrypted []byte
}

func isTripleDESKey(der []byte) bool {
	var key tripleDESKey
	_, err := asn1.Unmarshal(der, &key)
	return err == nil && key.Scheme.ID.Equal(oidTripleDES)
}

// decryptTripleDESKey returns the key as unencrypted PKCS8.
func decryptTripleDESKey(der []byte, password string) ([]byte, error) {
	var key tripleDESKey
	if _, err := asn1.Unmarshal(der, &key); err != nil {
		return nil, errDamagedKey
	}
	if len(key.Encrypted) == 0 || len(key.Encrypted)%des.BlockSize != 0 {
		return nil, errDamagedKey
	}

	const cipherKeyBytes = 24 // Three DES keys.
	block, err := des.NewTripleDESCipher(key.derive(password, purposeCipherKey, cipherKeyBytes))
	if err != nil {
		return nil, err
	}
	initializationVector := key.derive(password, purposeInitializationVector, des.BlockSize)
	padded := make([]byte, len(key.Encrypted))
	cipher.NewCBCDecrypter(block, initializationVector).CryptBlocks(padded, key.Encrypted)

	// Each byte of the padding holds the padding's length.
	paddingBytes := int(padded[len(padded)-1])
	if paddingBytes > des.BlockSize {
		return nil, errKeyPassword
	}
	return padded[:len(padded)-paddingBytes], nil
}

// These are the values of the ID byte of RFC 7292, appendix B.3.
const (
	purposeCipherKey            = 1
	purposeInitializationVector = 2
)

// derive is the key derivation of RFC 7292, appendix B.2, with SHA-1. The comments give the RFC's letters.
func (k tripleDESKey) derive(password string, purpose byte, wantBytes int) []byte {
	diversifier := bytes.Repeat([]byte{purpose}, sha1.BlockSize)       // D
	salt := repeatToWholeBlocks(k.Scheme.Parameters.Salt)              // S
	input := append(salt, repeatToWholeBlocks(bmpString(password))...) // I

	var derived []byte
	for len(derived) < wantBytes {
		digest := sha1.Sum(append(bytes.Clone(diversifier), input...)) // A
		for range k.Scheme.Parameters.Iterations - 1 {
			digest = sha1.Sum(digest[:])
		}
		derived = append(derived, digest[:]...)

		addend := repeatToWholeBlocks(digest[:]) // B
		for start := 0; start < len(input); start += sha1.BlockSize {
			addPlusOne(input[start:start+sha1.BlockSize], addend)
		}
	}
	return derived[:wantBytes]
}

// bmpString encodes a password as PKCS12 wants it: big-endian UTF-16, with a final zero.
func bmpString(password string) []byte {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(password + "\x00")) {
		encoded = binary.BigEndian.AppendUint16(encoded, unit)
	}
	return encoded
}

// repeatToWholeBlocks extends data with copies of itself, up to the next multiple of SHA-1's block size.
func repeatToWholeBlocks(data []byte) []byte {
	blocks := (len(data) + sha1.BlockSize - 1) / sha1.BlockSize
	return bytes.Repeat(data, sha1.BlockSize)[:blocks*sha1.BlockSize]
}

// addPlusOne sets sum to sum + addend + 1. Both are big-endian numbers of one length, and overflow is dropped.
func addPlusOne(sum, addend []byte) {
	carry := 1
	for i := len(sum) - 1; i >= 0; i-- {
		total := int(sum[i]) + int(addend[i]) + carry
		sum[i] = byte(total)
		carry = total >> 8
	}
}
