package clientconfig

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A protocol is a value of security.protocol.
type protocol struct{ tls, sasl bool }

func (p protocol) String() string {
	name := "PLAINTEXT"
	if p.tls {
		name = "SSL"
	}
	if p.sasl {
		return "SASL_" + name
	}
	return name
}

func parseProtocol(name string) (protocol, bool) {
	for _, p := range []protocol{{}, {tls: true}, {sasl: true}, {tls: true, sasl: true}} {
		if strings.EqualFold(strings.ReplaceAll(name, "-", "_"), p.String()) {
			return p, true
		}
	}
	return protocol{}, false
}

// readBrokers returns the bootstrap addresses and the protocol to speak to
// them. Without security.protocol, a prefix such as SASL_SSL:// decides.
func readBrokers(p *properties, flag []string) (brokers []string, chosen protocol) {
	list := value{name: "-b", text: strings.Join(flag, ",")}
	if len(flag) == 0 {
		list = p.get("bootstrap.servers")
	}
	stated := p.get("security.protocol")
	chosen, decided := parseProtocol(stated.text)
	if stated.set() && !decided {
		p.failf("%s is %s: use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", stated.name, stated.quoted())
	}
	for _, entry := range strings.FieldsFunc(list.text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if strings.Contains(list.text, "@") {
			p.failf("%s holds a user name: give only host:port, and credentials in sasl.username and sasl.password", list.name)
		}
		prefix, addr, err := parseBroker(entry)
		if err != nil {
			p.failf("%s holds %.80q, which %v: write host:port, with commas between brokers", list.name, shownText(entry), err)
		}
		switch implied, ok := parseProtocol(prefix); {
		case !ok: // No prefix, or a listener's name.
		case !decided:
			chosen, decided = implied, true
		case implied != chosen && stated.set():
			p.warnf("the prefix of %s is ignored, because security.protocol is %s", entry, chosen)
		case implied != chosen:
			p.failf("%s mixes %s:// and %s:// addresses: keep those of one listener", list.name, chosen, implied)
		}
		if !slices.Contains(brokers, addr) {
			brokers = append(brokers, addr)
		}
	}
	if len(brokers) == 0 {
		p.failf("no broker is given: pass -b HOST:PORT, or -F with a file that sets bootstrap.servers")
	}
	return brokers, chosen
}

var hostName = regexp.MustCompile(`^[\w.-]+$`)

func parseBroker(entry string) (prefix, addr string, err error) {
	if strings.Contains(entry, "=") || isGuarded(entry) && isClientKey(entry) {
		return "", "", errors.New("is another setting")
	}
	prefix, addr, found := strings.Cut(entry, "://")
	if !found {
		prefix, addr = "", entry
	}
	if strings.EqualFold(prefix, "http") || strings.EqualFold(prefix, "https") {
		return "", "", errors.New("is a web address, not a Kafka listener")
	}
	addr = strings.TrimSuffix(addr, "/")
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(addr, "["), "]"), "9092"
	}
	if _, err := netip.ParseAddr(host); strings.ContainsAny(host, "[]") || err != nil && !hostName.MatchString(host) {
		return "", "", errors.New("has no valid host")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", "", errors.New("has no valid port")
	}
	return prefix, net.JoinHostPort(host, port), nil
}
