package serve

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"replicate.example/replicate/internal/testing/kafkatest"
)

func TestLoad(t *testing.T) {
	const (
		everyInterface = "0.0.0.0:9092"
		password       = "hunter2"
	)
	authority := kafkatest.NewAuthority(t, "authority")
	certificate := authority.Issue("server", "127.0.0.1")
	cert := tempFile(t, certificate.PEM())
	key := tempFile(t, certificate.KeyPEM())
	ca := tempFile(t, authority.PEM())
	users := tempFile(t, "a=b")

	for _, options := range []Options{
		{Listen: ":9092"},
		{Listen: "[::1]:9092", Advertise: "[::1]"},
		{Listen: everyInterface, TLSCert: cert, TLSKey: key, SCRAMUsers: users},
		{Listen: everyInterface, TLSCert: cert, TLSKey: key, TLSClientCA: ca},
		{Listen: everyInterface, Insecure: true},
	} {
		if _, err := Load(options); err != nil {
			t.Errorf("%+v: %v", options, err)
		}
	}

	wantRefused := func(problem OptionProblem, phrase string, options Options) {
		t.Helper()
		options.Listen = cmp.Or(options.Listen, "127.0.0.1:9092")
		_, err := Load(options)
		refused, ok := errors.AsType[*OptionError](err)
		if !ok || refused.Problem != problem || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%+v: got %v, want problem %d and %q", options, err, problem, phrase)
		}
		if err != nil && strings.Contains(err.Error(), password) {
			t.Errorf("%+v: a password is in %q", options, err)
		}
	}
	wantRefused(Unprotected, "not a loopback address", Options{Listen: everyInterface})
	wantRefused(Unprotected, "not a loopback address", Options{Listen: "[::]:9092"})
	wantRefused(Unprotected, "not a loopback address", Options{Listen: everyInterface, SCRAMUsers: users})
	wantRefused(Unprotected, "not a loopback address", Options{Listen: everyInterface, TLSCert: cert, TLSKey: key})
	wantRefused(BadListen, "is not HOST:PORT", Options{Listen: "9092"})
	wantRefused(BadAdvertise, "advertised address", Options{Advertise: "0.0.0.0:9092"})
	wantRefused(BadAdvertise, "advertised address", Options{Advertise: "PLAINTEXT://host:9092"})
	wantRefused(BadAdvertise, "advertised address", Options{Advertise: "host:70000"})
	wantRefused(BadTLSKeyPair, "both a certificate and its key", Options{TLSClientCA: ca})
	wantRefused(BadTLSKeyPair, "unencrypted key", Options{TLSCert: cert, TLSKey: ca})
	wantRefused(BadTLSClientCA, "no PEM certificate", Options{TLSCert: cert, TLSKey: key, TLSClientCA: users})
	wantRefused(BadSCRAMUsers, "no NAME=PASSWORD line", Options{SCRAMUsers: tempFile(t, "# none\n")})
	wantRefused(BadSCRAMUsers, "line 2 ", Options{SCRAMUsers: tempFile(t, "a=b\n"+password+"\n")})
	wantRefused(BadSCRAMUsers, "repeats a name", Options{SCRAMUsers: tempFile(t, "a=b\na="+password+"\n")})
}
