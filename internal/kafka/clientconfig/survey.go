package clientconfig

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const surveyTimeout = 2 * time.Second

// A listener is what a survey learned about a port.
type listener struct {
	protocol
	kafka              bool // It answered as a broker, so protocol is certain.
	http               bool
	refusesCertificate bool
	mechanisms         []string
}

// survey tries a port with and without TLS, our own way first. It sends no
// SASL credentials, so a plaintext attempt gives nothing away.
func (s *Settings) survey(ctx context.Context, addr string) listener {
	found := s.surveyOver(ctx, addr, s.protocol.tls)
	if !found.kafka && !found.http && !found.tls {
		found = s.surveyOver(ctx, addr, !s.protocol.tls)
	}
	return found
}

func (s *Settings) surveyOver(ctx context.Context, addr string, useTLS bool) (found listener) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return found
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := raw
	if useTLS {
		if conn, found = s.surveyTLS(ctx, raw, addr); conn == nil {
			return found
		}
	}

	versions := kmsg.NewPtrApiVersionsResponse()
	if err := s.exchange(conn, kmsg.NewPtrApiVersionsRequest(), versions); err != nil {
		found.http = errors.Is(err, errHTTP)
		return found
	}
	offer := slices.IndexFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == kmsg.SASLHandshake.Int16()
	})
	if offer < 0 {
		found.kafka = true
		return found
	}
	// A SASL listener answers an unknown mechanism with the ones it has. Any other calls the request illegal.
	req := &kmsg.SASLHandshakeRequest{Version: min(versions.ApiKeys[offer].MaxVersion, 1), Mechanism: "UNKNOWN"}
	resp := &kmsg.SASLHandshakeResponse{Version: req.Version}
	if s.exchange(conn, req, resp) == nil {
		found.kafka, found.sasl = true, resp.ErrorCode == kerr.UnsupportedSaslMechanism.Code
		found.mechanisms = slices.Sorted(slices.Values(resp.SupportedMechanisms))
	}
	return found
}

// surveyTLS returns a nil connection if the handshake failed.
func (s *Settings) surveyTLS(ctx context.Context, raw net.Conn, addr string) (net.Conn, listener) {
	config := &tls.Config{ServerName: hostOf(addr), InsecureSkipVerify: true} // Only asks whether this is TLS.
	if s.tls != nil {
		config = s.tls.config(addr)
	}
	asked, identities := false, config.Certificates
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		asked = true
		for _, identity := range identities {
			if request.SupportsCertificate(&identity) == nil {
				return &identity, nil
			}
		}
		return &tls.Certificate{}, nil
	}
	conn, err := handshake(ctx, raw, config)
	if err == nil && asked {
		// In TLS 1.3 the verdict follows the handshake, and writing first could lose it to a reset.
		_ = conn.SetReadDeadline(time.Now().Add(surveyTimeout / 4))
		_, err = conn.Read(make([]byte, 1))
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			err = conn.SetReadDeadline(time.Time{})
		}
	}
	if err == nil {
		return conn, listener{protocol: protocol{tls: true}}
	}
	// Old brokers garble their alert or send none, so any prompt failure after
	// the request counts, unless we have a certificate and the broker just went away.
	refused := asked && ctx.Err() == nil && (len(identities) == 0 || !isHangUp(err))
	return nil, listener{protocol: protocol{tls: asked || tlsAlert(err) != ""}, refusesCertificate: refused}
}

var errHTTP = errors.New("the reply is HTTP")

// exchange sends one request whose version has no tagged fields.
func (s *Settings) exchange(conn net.Conn, req kmsg.Request, resp kmsg.Response) error {
	const correlationID, maxReply = 1, 1 << 16
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(s.clientID)).AppendRequest(nil, req, correlationID)); err != nil {
		return err
	}
	var header [8]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	switch {
	case string(header[:4]) == "HTTP":
		return errHTTP
	case size < 4 || size > maxReply || binary.BigEndian.Uint32(header[4:]) != correlationID:
		return errors.New("the reply is not Kafka's")
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	return resp.ReadFrom(body)
}
