package archive

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxKeyFile = 1 << 20

func isSecretKey(text string) bool { return strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-") }

// keyLines returns a key file's lines, without comments and however an editor has saved it.
func keyLines(path string) (lines []string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxKeyFile+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxKeyFile {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB for a file of keys", path)
	}
	for _, line := range strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s holds no key", path)
	}
	return lines, nil
}

// ParseRecipients reads public keys, and files of them. It never repeats what may be a secret key.
func ParseRecipients(values []string) (keys []string, err error) {
	for _, value := range values {
		lines := strings.Split(value, ",")
		if _, statErr := os.Stat(value); statErr == nil || !isSecretKey(value) && !strings.HasPrefix(strings.ToLower(strings.TrimSpace(value)), "age1") {
			if lines, err = keyLines(value); err != nil {
				return nil, fmt.Errorf("it is neither a public key (age1...) nor a file of them: %w", err)
			}
		}
		for _, line := range lines {
			if isSecretKey(line) {
				return nil, errors.New("that is a secret key, which a mirror must not hold: age-keygen -y prints its public key")
			}
			keys = append(keys, strings.ToLower(strings.TrimSpace(line)))
		}
	}
	recipients, err := recipientsOf(keys)
	if err == nil && len(keys) > 0 {
		_, err = age.Encrypt(io.Discard, recipients...) // Some kinds of key do not mix.
	}
	return keys, err
}

func recipientsOf(keys []string) (recipients []age.Recipient, err error) {
	for i, key := range keys {
		one, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, fmt.Errorf("key %d is not a public key as age-keygen prints it (age1...), or is mistyped", i+1)
		}
		recipients = append(recipients, one...)
	}
	return recipients, nil
}

// ReadIdentities reads files of secret keys.
func ReadIdentities(paths []string) (identities []age.Identity, err error) {
	for _, path := range paths {
		if isSecretKey(path) {
			return nil, errors.New("give the name of the key's file, not the key, which other users could see")
		}
		lines, err := keyLines(path)
		if err != nil {
			return nil, err
		}
		for i, line := range lines {
			one, err := age.ParseIdentities(strings.NewReader(strings.ToUpper(line)))
			if err != nil {
				return nil, fmt.Errorf("%s: key %d is not a secret key as age-keygen writes it (AGE-SECRET-KEY-...)", path, i+1)
			}
			identities = append(identities, one...)
		}
	}
	return identities, nil
}
