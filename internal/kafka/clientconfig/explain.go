package clientconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A problem is an error worded for the user: the cause, then the next step.
type problem struct {
	message   string
	permanent bool
	cause     error // May be nil.
}

func (p *problem) Error() string { return p.message }
func (p *problem) Unwrap() error { return p.cause }

func permanent(cause error, format string, args ...any) error {
	return &problem{message: fmt.Sprintf(format, args...), permanent: true, cause: cause}
}

func transient(cause error, format string, args ...any) error {
	return &problem{message: fmt.Sprintf(format, args...), cause: cause}
}

// Permanent reports whether an error from Load, Probe or Explain will last
// until someone changes the settings or the cluster. It is false for a cluster
// that is merely out of reach.
func Permanent(err error) bool {
	p, ok := errors.AsType[*problem](err)
	return ok && p.permanent
}

// Explain adds the likely cause and its fix to an error from a client that
// uses ClientOptions. It returns any other error, and nil, as it is. Unlike
// Probe it does not use the network, so a closed connection gets only a guess.
func (s *Settings) Explain(err error) error {
	if _, done := errors.AsType[*problem](err); done || err == nil {
		return err
	}
	if explained := s.explainRefusal(err, "the broker"); explained != nil {
		return explained
	}
	if isUnreachable(err) {
		return transient(err, "%v: check that the broker runs, and that this address, which may come from its advertised.listeners, works from here", err)
	}
	if _, closed := errors.AsType[*kgo.ErrFirstReadEOF](err); closed {
		return transient(err, "the broker closed a new connection: if it is not restarting, check that its listener's security.protocol is %s", s.protocol)
	}
	return err
}

// explainRefusal explains the errors that speak for themselves, and returns nil for the rest.
func (s *Settings) explainRefusal(err error, broker string) error {
	if p, done := errors.AsType[*problem](err); done {
		return p
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return s.explainCertificate(untrusted, broker)
	}
	alert := tlsAlert(err)
	switch {
	case strings.Contains(alert, "certificate"):
		return s.errClientCertificate(err, broker)
	case strings.Contains(alert, "protocol version"):
		return permanent(err, "%s accepts none of our TLS versions: check ssl.enabled.protocols; TLS 1.2 is the oldest supported", broker)
	case strings.Contains(err.Error(), "speaking to a tls endpoint"): // kgo has no type for it.
		return errNeedsProtocol(err, broker, s.protocol, protocol{tls: true, sasl: s.protocol.sasl})
	case s.mechanism == nil:
		return nil
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		detail := strings.TrimPrefix(oneLine(err), kerr.SaslAuthenticationFailed.Error())
		return s.errCredentials(err, broker, cmp.Or(strings.Trim(detail, ": "), "authentication failed"))
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return permanent(err, "%s does not offer %s: set sasl.mechanism to one of its sasl.enabled.mechanisms", broker, s.mechanism.Name())
	case errors.Is(err, kerr.IllegalSaslState):
		return errNeedsProtocol(err, broker, s.protocol, protocol{tls: s.protocol.tls})
	}
	return nil
}

func (s *Settings) explainCertificate(err *tls.CertificateVerificationError, broker string) error {
	chain := err.UnverifiedCertificates
	if mismatch, ok := errors.AsType[x509.HostnameError](err); ok {
		names := append([]string(nil), mismatch.Certificate.DNSNames...)
		for _, ip := range mismatch.Certificate.IPAddresses {
			names = append(names, ip.String())
		}
		return permanent(err, "the certificate of %s is for %.200s, not %s: connect by such a name, or set ssl.endpoint.identification.algorithm= (empty) to skip this check",
			broker, cmp.Or(strings.Join(names, ", "), "no host"), mismatch.Host)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && len(chain) > 0 {
		return permanent(err, "the certificate of %s is signed by an unknown authority, %q: give that authority's certificate in ssl.ca.location or ssl.truststore.location%s",
			broker, chain[len(chain)-1].Issuer, s.reloadNote())
	}
	return permanent(err, "the certificate of %s is not valid (%s): have it renewed, or check this machine's clock and ssl.ca.location", broker, oneLine(err.Err))
}

func (s *Settings) errClientCertificate(cause error, broker string) error {
	var identities []tls.Certificate
	if s.tls != nil {
		material, _ := s.tls.loaded()
		identities = material.identities
	}
	if len(identities) == 0 {
		return permanent(cause, "%s requires a client certificate: set ssl.keystore.location, or ssl.certificate.location and ssl.key.location", broker)
	}
	leaf := identities[0].Leaf
	if time.Now().After(leaf.NotAfter) {
		return permanent(cause, "%s refused the client certificate %q, which expired at %s: renew it%s",
			broker, leaf.Subject, leaf.NotAfter.UTC().Format(time.RFC3339), s.reloadNote())
	}
	return permanent(cause, "%s refused the client certificate %q, issued by %q: use one from an authority in the broker's truststore%s",
		broker, leaf.Subject, leaf.Issuer, s.reloadNote())
}

// reloadNote says, on a second line, why a renewed file is not in use.
func (s *Settings) reloadNote() string {
	if s.tls != nil {
		if _, err := s.tls.loaded(); err != nil {
			return "\nthe certificates in use are older than their files: " + err.Error()
		}
	}
	return ""
}

func (s *Settings) errCredentials(cause error, broker, detail string) error {
	return permanent(cause, "%s refused the %s credentials (%s): check %s", broker, s.mechanism.Name(), detail, s.credentialKeys)
}

func errNeedsProtocol(cause error, broker string, have, want protocol) error {
	var fact string
	switch {
	case want.tls && !have.tls:
		fact = "expects TLS"
	case !want.tls && have.tls:
		fact = "does not use TLS"
	case want.sasl:
		fact = "requires SASL"
	default:
		fact = "does not use SASL"
	}
	return permanent(cause, "%s %s on this port, but security.protocol is %s: set security.protocol=%s, or use another listener's port", broker, fact, have, want)
}

// tlsAlert returns the text of the alert that the peer sent, if err is one.
func tlsAlert(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}

func isUnreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// oneLine makes another program's error fit inside one of our messages.
func oneLine(err error) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(err.Error()), " "))
}
