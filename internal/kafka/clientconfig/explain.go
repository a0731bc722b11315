package clientconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Explain adds the likely cause and its fix to a connection error of a client that uses ClientOptions. It returns
// any other error, and nil, unchanged. Unlike Probe it does not use the network, so a closed connection gets only
// a guess.
func (s *Settings) Explain(err error) error {
	if err == nil || isExplained(err) {
		return err
	}
	if refusal := s.explainRefusal(err, "the broker"); refusal != nil {
		return refusal
	}
	if isUnreachable(err) {
		return transient(err, "%v: check that the broker runs, and that this address, "+
			"which may come from its advertised.listeners, works from here", err)
	}
	if _, closedAtOnce := errors.AsType[*kgo.ErrFirstReadEOF](err); closedAtOnce {
		return transient(err, "the broker closed a new connection: "+
			"if it is not restarting, check that its listener's security.protocol is %s", s.protocol)
	}
	return err
}

// explainRefusal explains the errors whose cause is certain without a survey, and returns nil for the rest. Here
// and below, broker is how the message refers to the broker: by its address, or as "the broker".
func (s *Settings) explainRefusal(err error, broker string) error {
	if explained, ok := errors.AsType[*explainedError](err); ok {
		return explained
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return s.explainBrokerCertificate(untrusted, broker)
	}

	alert := tlsAlert(err)
	switch {
	case strings.Contains(alert, "certificate"):
		return s.explainClientCertificate(err, broker)
	case strings.Contains(alert, "protocol version"):
		return permanent(err, "%s accepts none of the enabled TLS versions: "+
			"check ssl.enabled.protocols; TLS 1.2 is the oldest supported", broker)
	case isPlaintextToTLS(err):
		return s.explainWrongProtocol(err, broker, s.protocol.withTLS())
	case s.mechanism != nil:
		return s.explainSASLRefusal(err, broker)
	}
	return nil
}

// explainSASLRefusal explains Kafka's three error codes about SASL, and returns nil for any other error.
func (s *Settings) explainSASLRefusal(err error, broker string) error {
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		// franz-go puts the broker's own message after its description of the error code.
		brokerMessage := strings.TrimPrefix(oneLine(err), kerr.SaslAuthenticationFailed.Error())
		brokerMessage = strings.Trim(brokerMessage, ": ")
		return s.explainRefusedCredentials(err, broker, cmp.Or(brokerMessage, "authentication failed"))
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return permanent(err, "%s does not offer %s: set sasl.mechanism to one of its sasl.enabled.mechanisms",
			broker, s.mechanism.Name())
	case errors.Is(err, kerr.IllegalSaslState):
		return s.explainWrongProtocol(err, broker, s.protocol.withoutSASL())
	}
	return nil
}

func (s *Settings) explainRefusedCredentials(cause error, broker, detail string) error {
	return permanent(cause, "%s refused the %s credentials (%s): check %s",
		broker, s.mechanism.Name(), detail, s.checkOnRefusal)
}

// explainWrongProtocol says that the broker's listener has another security protocol than the settings have.
func (s *Settings) explainWrongProtocol(cause error, broker string, listener securityProtocol) error {
	var difference string
	switch {
	case listener.tls && !s.protocol.tls:
		difference = "expects TLS"
	case !listener.tls && s.protocol.tls:
		difference = "does not use TLS"
	case listener.sasl:
		difference = "requires SASL"
	default:
		difference = "does not use SASL"
	}
	return permanent(cause, "%s %s on this port, but security.protocol is %s: "+
		"set security.protocol=%s, or use another listener's port", broker, difference, s.protocol, listener)
}

// explainBrokerCertificate says why this side did not accept the broker's certificate.
func (s *Settings) explainBrokerCertificate(err *tls.CertificateVerificationError, broker string) error {
	if mismatch, ok := errors.AsType[x509.HostnameError](err); ok {
		return permanent(err, "the certificate of %s is for %.200s, not %s: "+
			"connect by such a name, or set ssl.endpoint.identification.algorithm= (empty) to skip this check",
			broker, hostsOf(mismatch.Certificate), mismatch.Host)
	}

	chain := err.UnverifiedCertificates
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && len(chain) > 0 {
		authority := chain[len(chain)-1].Issuer
		return permanent(err, "the certificate of %s is signed by an unknown authority, %q: "+
			"give that authority's certificate in ssl.ca.location or ssl.truststore.location%s",
			broker, authority, s.failedReloadLine())
	}

	return permanent(err, "the certificate of %s is not valid (%s): "+
		"have it renewed, or check this machine's clock and ssl.ca.location", broker, oneLine(err.Err))
}

// hostsOf lists the names and addresses that a certificate is valid for.
func hostsOf(certificate *x509.Certificate) string {
	hosts := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return cmp.Or(strings.Join(hosts, ", "), "no host")
}

// explainClientCertificate says why the broker may not have accepted this side's certificate. The broker's alert
// does not give the reason reliably, so the explanation goes by the certificate.
func (s *Settings) explainClientCertificate(cause error, broker string) error {
	var identities []tls.Certificate
	if s.tls != nil {
		inUse, _ := s.tls.certificates.lastLoaded()
		identities = inUse.identities
	}
	if len(identities) == 0 {
		return permanent(cause, "%s requires a client certificate: "+
			"set ssl.keystore.location, or ssl.certificate.location and ssl.key.location", broker)
	}

	certificate := identities[0].Leaf
	if time.Now().After(certificate.NotAfter) {
		return permanent(cause, "%s refused the client certificate %q, which expired at %s: renew it%s",
			broker, certificate.Subject, certificate.NotAfter.UTC().Format(time.RFC3339), s.failedReloadLine())
	}
	return permanent(cause, "%s refused the client certificate %q, issued by %q: "+
		"use one from an authority in the broker's truststore%s",
		broker, certificate.Subject, certificate.Issuer, s.failedReloadLine())
}

// failedReloadLine returns a second line for a message, which says why a renewed file is not in use. It returns
// "" if the certificates in use are those of the files.
func (s *Settings) failedReloadLine() string {
	if s.tls == nil {
		return ""
	}
	_, reloadErr := s.tls.certificates.lastLoaded()
	if reloadErr == nil {
		return ""
	}
	return "\nthe certificates in use are older than their files: " + reloadErr.Error()
}
