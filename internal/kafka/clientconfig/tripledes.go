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

// This file reads keys from "openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES". Java
// clients on older JDKs need that scheme, and our PKCS8 library lacks it.

var oidTripleDES = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}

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
	var k tripleDESKey
	_, err := asn1.Unmarshal(der, &k)
	return err == nil && k.Scheme.ID.Equal(oidTripleDES)
}

func decryptTripleDESKey(der []byte, password string) ([]byte, error) {
	var k tripleDESKey
	if _, err := asn1.Unmarshal(der, &k); err != nil || len(k.Encrypted) == 0 || len(k.Encrypted)%des.BlockSize != 0 {
		return nil, errBadKey
	}
	const forKey, forIV = 1, 2
	block, err := des.NewTripleDESCipher(k.derive(password, forKey, 3*des.BlockSize))
	if err != nil {
		return nil, err
	}
	plain := make([]byte, len(k.Encrypted))
	cipher.NewCBCDecrypter(block, k.derive(password, forIV, des.BlockSize)).CryptBlocks(plain, k.Encrypted)
	padding := int(plain[len(plain)-1])
	if padding > des.BlockSize {
		return nil, errKeyPassword
	}
	return plain[:len(plain)-padding], nil
}

// derive is the key derivation of RFC 7292, appendix B.2, with SHA-1.
func (k tripleDESKey) derive(password string, purpose byte, size int) []byte {
	const v = sha1.BlockSize
	fillBlocks := func(b []byte) []byte { return bytes.Repeat(b, v)[:(len(b)+v-1)/v*v] }
	var wide []byte
	for _, unit := range utf16.Encode([]rune(password + "\x00")) {
		wide = binary.BigEndian.AppendUint16(wide, unit)
	}
	input := append(fillBlocks(k.Scheme.Parameters.Salt), fillBlocks(wide)...)

	var out []byte
	for len(out) < size {
		sum := sha1.Sum(append(bytes.Repeat([]byte{purpose}, v), input...))
		for range k.Scheme.Parameters.Iterations - 1 {
			sum = sha1.Sum(sum[:])
		}
		out = append(out, sum[:]...)
		// Each block of the input, as a big-endian number, grows by the repeated sum plus one.
		addend := fillBlocks(sum[:])
		for start := 0; start < len(input); start += v {
			carry := 1
			for i := v - 1; i >= 0; i-- {
				carry += int(input[start+i]) + int(addend[i])
				input[start+i], carry = byte(carry), carry>>8
			}
		}
	}
	return out[:size]
}
