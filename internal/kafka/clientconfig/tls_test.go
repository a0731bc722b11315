package clientconfig

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"replicate.example/replicate/internal/testing/kafkatest"
)

// startTLS starts a fake broker that presents the server certificate. If clientAuthority is not nil, the broker
// requires a client certificate from that authority.
func startTLS(t *testing.T, server tls.Certificate, clientAuthority *kafkatest.Certificate) string {
	config := &tls.Config{Certificates: []tls.Certificate{server}}
	if clientAuthority != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = x509.NewCertPool()
		config.ClientCAs.AddCert(clientAuthority.X509)
	}
	_, addr := startFake(t, kfake.TLS(config))
	return "SSL://" + addr
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// encryptedKeys returns the key under each scheme that PEM files use.
func encryptedKeys(t testing.TB, c *kafkatest.Certificate, password string) map[string][]byte {
	modern, err := pkcs8.MarshalPrivateKey(c.Key, []byte(password), nil)
	must(t, err)
	sec1, err := x509.MarshalECPrivateKey(c.Key)
	must(t, err)
	//nolint:staticcheck // This is the format under test.
	traditional, err := x509.EncryptPEMBlock(rand.Reader, "EC PRIVATE KEY", sec1, []byte(password), x509.PEMCipherAES256)
	must(t, err)

	// No library here writes a triple DES key. But a legacy PKCS12 file holds its key in just that form, after the
	// identifier of a key bag and an explicit tag.
	keystore, err := pkcs12.LegacyDES.Encode(c.Key, c.X509, nil, password)
	must(t, err)
	shroudedKeyBag, err := asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 2})
	must(t, err)
	_, rest, _ := bytes.Cut(keystore, shroudedKeyBag)
	var tagged asn1.RawValue
	_, err = asn1.Unmarshal(rest, &tagged)
	must(t, err)

	return map[string][]byte{
		"PBES2":       encodePEM("ENCRYPTED PRIVATE KEY", modern),
		"triple DES":  encodePEM("ENCRYPTED PRIVATE KEY", tagged.Bytes),
		"traditional": pem.EncodeToMemory(traditional),
	}
}

func TestEveryFormOfCertificate(t *testing.T) {
	ca := kafkatest.NewAuthority(t, "ca")
	client := ca.Issue("client")
	addr := startTLS(t, ca.Issue("broker", "127.0.0.1").TLS(), ca)

	// Each of these returns a line that gives data to a key: in a file, on continued lines, or with \n escapes.
	file := func(key string, data ...[]byte) string {
		return key + "=" + writeTemp(t, bytes.Join(data, nil)) + "\n"
	}
	continued := func(key string, data []byte) string {
		return key + "=" + strings.ReplaceAll(strings.TrimSpace(string(data)), "\n", " \\\n  ") + "\n"
	}
	escaped := func(key string, data []byte) string {
		return key + "=" + strings.ReplaceAll(string(data), "\n", `\n`) + "\n"
	}
	t.Setenv("CLIENT_KEY", strings.ReplaceAll(string(client.KeyPEM()), "\n", `\n`))

	identity := file("ssl.certificate.location", client.PEM()) + file("ssl.key.location", client.KeyPEM())
	windowsPEM := []byte("\ufeff" + strings.ReplaceAll(string(ca.PEM()), "\n", "\r\n"))
	for name, trust := range map[string]string{
		"PEM bundle":           file("ssl.ca.location", kafkatest.NewAuthority(t, "other").PEM(), ca.PEM()),
		"PEM from Windows":     file("ssl.ca.location", windowsPEM),
		"PEM directory":        "ssl.ca.location=" + filepath.Dir(writeTemp(t, ca.PEM())),
		"DER":                  file("ssl.ca.location", ca.X509.Raw),
		"inline, Java":         continued("ssl.truststore.certificates", ca.PEM()) + "ssl.truststore.type=PEM",
		"inline, librdkafka":   escaped("ssl.ca.pem", ca.PEM()),
		"JKS":                  file("ssl.truststore.location", ca.TrustJKS("pw")) + "ssl.truststore.password=pw",
		"JKS with no password": file("ssl.truststore.location", ca.TrustJKS("pw")),
		"JKS, Latin-1":         file("ssl.truststore.location", ca.TrustJKS("p\xe4")) + "ssl.truststore.password=pä",
		"PKCS12 called JKS": file("ssl.truststore.location", ca.TrustPKCS12("pw")) +
			"ssl.truststore.password=pw\nssl.truststore.type=JKS",
	} {
		t.Run("trust "+name, func(t *testing.T) { must(t, probe(t, addr, identity, trust)) })
	}

	identities := map[string]string{
		"one PEM file": file("ssl.keystore.location", ca.PEM(), client.KeyPEM(), client.PEM()),
		"inline, Java": continued("ssl.keystore.key", client.KeyPEM()) +
			continued("ssl.keystore.certificate.chain", client.PEM()),
		"inline, librdkafka": "ssl.key.pem=${env:CLIENT_KEY}\n" + escaped("ssl.certificate.pem", client.PEM()),
		"PKCS12": file("ssl.keystore.location", client.PKCS12("pw")) +
			"ssl.keystore.password=pw\nssl.key.password=pw",
		"JKS": file("ssl.keystore.location", client.JKS("pw", "pw")) + "ssl.keystore.password=pw",
		"JKS, two passwords": file("ssl.keystore.location", client.JKS("pw", "other")) +
			"ssl.keystore.password=pw\nssl.key.password=other",
	}
	certificateFile := file("ssl.certificate.location", client.PEM())
	for scheme, key := range encryptedKeys(t, client, "pw") {
		identities[scheme] = certificateFile + file("ssl.key.location", key) + "ssl.key.password=pw"
		identities[scheme+", inline"] = certificateFile + continued("ssl.keystore.key", key) + "ssl.key.password=pw"
	}

	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	rsaTemplate := &x509.Certificate{NotAfter: ca.X509.NotAfter}
	rsaCertificate, err := x509.CreateCertificate(rand.Reader, rsaTemplate, ca.X509, rsaKey.Public(), ca.Key)
	must(t, err)
	identities["RSA, PKCS1"] = file("ssl.certificate.location",
		encodePEM("CERTIFICATE", rsaCertificate),
		encodePEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey)))

	for name, identity := range identities {
		t.Run("identity "+name, func(t *testing.T) {
			must(t, probe(t, addr, file("ssl.ca.location", ca.PEM()), identity))
		})
	}

	t.Run("Aiven's download, used from another directory", func(t *testing.T) {
		path := writeTemp(t, `ssl.keystore.type=PKCS12
			ssl.keystore.location=client.keystore.p12
			ssl.keystore.password=pw
			ssl.key.password=pw
			ssl.truststore.location=client.truststore.jks
			ssl.truststore.password=pw`)
		must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "client.keystore.p12"), client.PKCS12("pw"), 0o600))
		must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "client.truststore.jks"), ca.TrustJKS("pw"), 0o600))
		s, err := Load(Sources{File: path, Bootstrap: []string{addr}})
		must(t, err)
		must(t, s.Probe(t.Context()))
	})
}

func TestBadCertificateFiles(t *testing.T) {
	ca := kafkatest.NewAuthority(t, "ca")
	client := ca.Issue("client")
	type bad struct {
		key  string
		data []byte
		want string
	}
	cases := []bad{
		{key: "ssl.ca.location", data: nil, want: "not PEM, PKCS12 or JKS"},
		{key: "ssl.ca.location", data: client.KeyPEM(), want: "has no certificate"},
		{key: "ssl.ca.location", data: ca.PEM()[:100], want: "no END line"},
		{key: "ssl.ca.location", data: encodePEM("CERTIFICATE", []byte("junk")), want: "malformed"},
		{key: "ssl.truststore.location", data: ca.TrustJKS("pw"), want: "check ssl.truststore.password"},
		{key: "ssl.truststore.location", data: ca.TrustJKS("pw")[:50], want: "damaged JKS"},
		{key: "ssl.truststore.location", data: ca.TrustPKCS12("pw"), want: "check ssl.truststore.password"},
		{key: "ssl.keystore.location", data: client.PKCS12("pw"), want: "check ssl.keystore.password"},
		{key: "ssl.keystore.location", data: client.PKCS12("pw")[:50], want: "cannot be read as PKCS12"},
		{key: "ssl.keystore.location", data: client.JKS("pw", "pw"), want: "check ssl.keystore.password"},
		{key: "ssl.keystore.location", data: client.JKS(secret, "pw"), want: "check ssl.key.password"},
		{key: "ssl.keystore.location", data: ca.TrustJKS(secret), want: "no private key"},
		{key: "ssl.certificate.location", data: client.PEM(), want: "no private key"},
		{key: "ssl.key.location", data: client.KeyPEM(), want: "no matching certificate"},
		{key: "ssl.key.location", data: append(client.KeyPEM(), ca.PEM()...), want: "no matching certificate"},
	}
	for _, key := range encryptedKeys(t, client, "pw") {
		cases = append(cases, bad{key: "ssl.key.location", data: append(key, client.PEM()...), want: "check ssl.key.password"})
	}
	for _, c := range cases {
		_, err := loadLines(t, "SSL://a:1", c.key+"="+writeTemp(t, c.data),
			"ssl.truststore.password="+secret, "ssl.keystore.password="+secret, "ssl.key.password="+secret)
		wantPermanent(t, err, c.key, c.want)
	}
	for line, want := range map[string]string{
		"ssl.ca.location=absent.pem":                                   "cannot read absent.pem",
		"ssl.key.location=LS0tLS1CRUdJTi" + strings.Repeat(secret, 50): "cannot read LS0tLS1C...",
		"ssl.enabled.protocols=TLSv1":                                  "include TLSv1.2",
		"ssl.endpoint.identification.algorithm=false":                  "leave it empty",
		"enable.ssl.certificate.verification=never":                    "use true or false",
	} {
		_, err := loadLines(t, "SSL://a:1", line)
		wantPermanent(t, err, want)
	}
}

func TestBrokerVerification(t *testing.T) {
	ca := kafkatest.NewAuthority(t, "ca")
	trust := "ssl.ca.location=" + writeTemp(t, ca.PEM())
	const anyName = "ssl.endpoint.identification.algorithm="

	misnamed := startTLS(t, ca.Issue("broker", "kafka.example").TLS(), nil)
	wantPermanent(t, probe(t, misnamed, trust), "is for kafka.example, not 127.0.0.1")
	must(t, probe(t, misnamed, trust, anyName))
	must(t, probe(t, misnamed, trust, anyName+"none"))
	wantPermanent(t, probe(t, misnamed, anyName), "unknown authority", "CN=ca")
	must(t, probe(t, misnamed, "enable.ssl.certificate.verification=false"))

	expired := ca.Sign(&x509.Certificate{NotAfter: time.Now().Add(-time.Hour)})
	wantPermanent(t, probe(t, startTLS(t, expired.TLS(), nil), trust, anyName), "expired")

	intermediate := func(permitted ...string) *kafkatest.Certificate {
		return ca.Sign(&x509.Certificate{
			Subject:             pkix.Name{CommonName: "intermediate"},
			IsCA:                true,
			KeyUsage:            x509.KeyUsageCertSign,
			PermittedDNSDomains: permitted,
		})
	}
	free, constrained := intermediate(), intermediate("elsewhere.example")
	s := mustLoad(t, "SSL://a:1", trust)
	for name, c := range map[string]struct {
		issuer, leaf *kafkatest.Certificate
		valid        bool
	}{
		"common name alone":           {issuer: free, leaf: free.Issue("kafka.example"), valid: true},
		"wildcard common name":        {issuer: free, leaf: free.Issue("*.example"), valid: true},
		"another common name":         {issuer: free, leaf: free.Issue("other.example")},
		"overruled common name":       {issuer: free, leaf: free.Issue("kafka.example", "other.example")},
		"outside the name constraint": {issuer: constrained, leaf: constrained.Issue("kafka.example")},
	} {
		state := tls.ConnectionState{PeerCertificates: []*x509.Certificate{c.leaf.X509, c.issuer.X509}}
		if err := s.tls.config("kafka.example:9093").VerifyConnection(state); (err == nil) != c.valid {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// The files are renewed one at a time, and each step must show in what the same settings do next.
func TestRenewal(t *testing.T) {
	oldCA, newCA := kafkatest.NewAuthority(t, "old"), kafkatest.NewAuthority(t, "new")
	addr := startTLS(t, newCA.Issue("broker", "127.0.0.1").TLS(), newCA)
	trust := writeTemp(t, oldCA.PEM())
	keystore := writeTemp(t, oldCA.Issue("client").PKCS12("first"))
	password := writeTemp(t, "first")
	s := mustLoad(t, addr, "ssl.ca.location="+trust, "ssl.keystore.location="+keystore,
		"ssl.keystore.password=${directory:"+filepath.ToSlash(filepath.Dir(password))+":file}")
	wantPermanent(t, s.Probe(t.Context()), "unknown authority")

	must(t, os.WriteFile(trust, newCA.PEM(), 0o600))
	wantPermanent(t, s.Probe(t.Context()), "refused the client certificate", "CN=old")

	must(t, os.WriteFile(keystore, newCA.Issue("client").PKCS12("second"), 0o600))
	wantPermanent(t, s.Probe(t.Context()), "CN=old", "older than their files", "password is wrong")

	must(t, os.WriteFile(password, []byte("second"), 0o600))
	must(t, s.Probe(t.Context()))

	must(t, os.Truncate(keystore, 10))
	must(t, s.Probe(t.Context())) // A half-written file leaves the last good one in use.
}
