package clientconfig

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"

	"replicate.example/replicate/internal/testing/kafkatest"
)

// FuzzJAAS requires that whatever parses can be written out and parsed again unchanged.
func FuzzJAAS(f *testing.F) {
	f.Add(`a.b.Module required username='me' password="a\"b;c" useKeyTab=true;`)
	f.Add("M optional /* c */ a.b = ${env:X} // d\n; # e")
	f.Fuzz(func(t *testing.T, text string) {
		module, options, err := parseJAAS(text)
		if err != nil {
			return
		}
		written := module + " required"
		for name, text := range options {
			written += fmt.Sprintf(` %s="%s"`, name, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text))
		}
		if _, again, err := parseJAAS(written + ";"); err != nil || !maps.Equal(again, options) {
			t.Fatalf("%q became %q: %v", options, again, err)
		}
	})
}

// FuzzFile requires that line endings make no difference.
func FuzzFile(f *testing.F) {
	f.Add("# c\na=b\\\n  c\nsasl.password=x\\\nd : \\u00e4\\")
	f.Fuzz(func(t *testing.T, text string) {
		text = "\n" + strings.ReplaceAll(text, "\r", "") // The first line break rules out UTF-16.
		unix, unixErr := parseFile([]byte(text))
		windows, windowsErr := parseFile([]byte(strings.ReplaceAll(text, "\n", "\r\n")))
		if fmt.Sprint(unix, unixErr) != fmt.Sprint(windows, windowsErr) {
			t.Fatalf("%v (%v) with LF, %v (%v) with CRLF", unix, unixErr, windows, windowsErr)
		}
	})
}

// FuzzReferences requires that a provider which returns its own reference changes nothing.
func FuzzReferences(f *testing.F) {
	f.Add(`a${p:C:\dir:key}b${p:key}${q:x}${`)
	f.Fuzz(func(t *testing.T, template string) {
		echo := providers{"p": func(path, key string) (string, error) { return "${p:" + path + ":" + key + "}", nil }}
		normalize := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, ":", "")) }
		if got, err := echo.expand(template); err != nil || normalize(got) != normalize(template) {
			t.Fatalf("got %q: %v", got, err)
		}
	})
}

// FuzzBroker requires that an accepted address is already in its final form.
func FuzzBroker(f *testing.F) {
	f.Add("SASL_SSL://kafka.example:9093/")
	f.Add("[fe80::1%eth0]")
	f.Fuzz(func(t *testing.T, entry string) {
		if _, addr, err := parseBroker(entry); err == nil {
			if _, again, err := parseBroker(addr); again != addr {
				t.Fatalf("%q became %q: %v", addr, again, err)
			}
		}
	})
}

// FuzzStores requires that any file gives certificates or a one-line error.
func FuzzStores(f *testing.F) {
	ca := kafkatest.NewAuthority(f, "ca")
	f.Add(append(ca.KeyPEM(), ca.PEM()...))
	f.Add(ca.JKS("", ""))
	f.Add(ca.TrustJKS(""))
	f.Add(ca.PKCS12(""))
	for _, key := range encryptedKeys(f, ca, "pw") {
		f.Add(bytes.Join([][]byte{key, ca.PEM()}, nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		identities, keyErr := parseKeystore(data, "", "pw")
		certificates, trustErr := parseTruststore(data, "")

		keystoreIsConsistent := (keyErr == nil) == (len(identities) > 0)
		truststoreIsConsistent := (trustErr == nil) == (len(certificates) > 0)
		errorsAreOneLine := !strings.Contains(fmt.Sprint(keyErr, trustErr), "\n")
		if !keystoreIsConsistent || !truststoreIsConsistent || !errorsAreOneLine {
			t.Fatalf("%d identities (%v), %d certificates (%v)", len(identities), keyErr, len(certificates), trustErr)
		}
	})
}
