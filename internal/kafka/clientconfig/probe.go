package clientconfig

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// attemptTimeout exceeds dialTimeout and credentialTimeout, whose errors say more.
const attemptTimeout = 10 * time.Second

// Probe checks that the cluster can be used: a bootstrap broker must answer,
// and then one of the brokers that it advertises. Otherwise the error names the
// mistake and its fix, and Permanent tells whether to try again.
func (s *Settings) Probe(ctx context.Context) error {
	seed, advertised, err := s.reachAny(ctx, s.Brokers)
	switch {
	case err != nil || slices.Contains(advertised, seed):
		return err
	case len(advertised) == 0:
		return transient(nil, "%s knows of no live broker: wait for the cluster to start", seed)
	}
	if _, _, err = s.reachAny(ctx, advertised); err == nil || !isUnreachable(err) {
		return err
	}
	// The addresses are not at fault if the user gave them too, or if the whole cluster has just gone.
	if slices.ContainsFunc(advertised, func(addr string) bool { return slices.Contains(s.Brokers, addr) }) {
		return err
	}
	if _, again := s.listBrokers(ctx, seed); again != nil {
		return err
	}
	return permanent(err, "%s answers, but advertises its brokers as %s, which cannot be reached from here (%s): fix advertised.listeners on the brokers, or make those addresses work",
		seed, summarize(advertised), dialFailure(err))
}

// reachAny tries all addresses at once, and returns the first that answers
// with the brokers that it advertises. Failing that, it returns the most telling error.
func (s *Settings) reachAny(ctx context.Context, addrs []string) (reached string, advertised []string, err error) {
	type outcome struct {
		addr       string
		advertised []string
		err        error
	}
	attempts, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome, len(addrs))
	for _, addr := range addrs {
		go func() {
			advertised, err := s.listBrokers(attempts, addr)
			if err != nil {
				err = s.diagnose(attempts, addr, err)
			}
			outcomes <- outcome{addr, advertised, err}
		}()
	}
	for range addrs {
		select {
		case <-ctx.Done():
		case o := <-outcomes:
			if o.err == nil {
				return o.addr, o.advertised, nil
			}
			if err == nil || rank(o.err) > rank(err) {
				err = o.err
			}
		}
	}
	if ctx.Err() != nil && !Permanent(err) {
		return "", nil, transient(ctx.Err(), "no answer from %s: %v", summarize(addrs), ctx.Err())
	}
	return "", nil, err
}

func rank(err error) int {
	switch {
	case Permanent(err):
		return 2
	case !isUnreachable(err):
		return 1
	}
	return 0
}

// listBrokers connects as a real client would. It asks about no topic, which needs no ACL.
func (s *Settings) listBrokers(ctx context.Context, addr string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	// With the context, even a connection that is still being set up ends in time.
	client, err := kgo.NewClient(append(s.ClientOptions(), kgo.SeedBrokers(addr), kgo.WithContext(ctx), kgo.DisableClientMetrics())...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return nil, err
	}
	var advertised []string
	for _, broker := range resp.Brokers {
		advertised = append(advertised, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
	slices.Sort(advertised)
	return advertised, nil
}

// diagnose finds out why addr failed. A broker answers most mistakes by
// hanging up, as it does when it restarts, so a survey of the listener decides.
func (s *Settings) diagnose(ctx context.Context, addr string, err error) error {
	if isUnreachable(err) {
		return transient(err, "cannot reach %s (%s): check the address, and that the broker runs", addr, dialFailure(err))
	}
	refusal := s.explainRefusal(err, addr)
	if _, ours := errors.AsType[*problem](err); ours || refusal != nil && !surveyAdds(err) {
		return refusal
	}
	found := s.survey(ctx, addr)
	offered := strings.Join(found.mechanisms, ", ")
	switch {
	case found.http:
		return permanent(err, "%s is a web server, not a Kafka listener: check the port", addr)
	case found.kafka && found.sasl && !s.protocol.sasl:
		return permanent(err, "%v\nit offers %s: set sasl.mechanism and credentials too", errNeedsProtocol(err, addr, s.protocol, found.protocol), offered)
	case found.kafka && found.protocol != s.protocol:
		return errNeedsProtocol(err, addr, s.protocol, found.protocol)
	case found.tls && !s.protocol.tls:
		return errNeedsProtocol(err, addr, s.protocol, protocol{tls: true, sasl: s.protocol.sasl})
	case found.refusesCertificate:
		return s.errClientCertificate(err, addr)
	case found.sasl && !slices.Contains(found.mechanisms, s.mechanism.Name()):
		return permanent(err, "%s does not offer %s: set sasl.mechanism to one that it does (%s)", addr, s.mechanism.Name(), offered)
	case refusal != nil:
		return refusal
	case found.sasl && isHangUp(err):
		// Before Kafka 1.0 this is all that a wrong password gets (KIP-152).
		if _, again := s.listBrokers(ctx, addr); isHangUp(again) {
			return s.errCredentials(err, addr, "it closed the connection")
		}
	case tlsAlert(err) != "":
		return transient(err, "%s broke off the TLS handshake (%s): see the broker's log for the reason", addr, tlsAlert(err))
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return transient(err, "%s accepts connections but does not answer: check that it is a Kafka listener, and that the broker is healthy", addr)
	}
	detail := oneLine(err)
	if isHangUp(err) {
		detail = "it closed the connection" // kgo's text guesses at causes that the survey has ruled out.
	}
	return transient(err, "%s did not answer as a broker (%s): if it is not restarting, check the port and security.protocol", addr, detail)
}

// surveyAdds reports whether a survey can name the right setting for an error that already says what is wrong.
func surveyAdds(err error) bool {
	return errors.Is(err, kerr.UnsupportedSaslMechanism) || strings.Contains(err.Error(), "speaking to a tls endpoint")
}

func isHangUp(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || ok && op.Op == "read" && !op.Timeout()
}

// dialFailure is the last part of a dial error, such as "connection refused".
func dialFailure(err error) string {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return oneLine(err)
	}
	parts := strings.Split(op.Err.Error(), ": ")
	return parts[len(parts)-1]
}

func summarize(addrs []string) string {
	if len(addrs) > 3 {
		return strings.Join(addrs[:3], ", ") + " and " + strconv.Itoa(len(addrs)-3) + " more"
	}
	return strings.Join(addrs, ", ")
}
