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

// ErrNoBroker is Load's error when neither Sources.Bootstrap nor bootstrap.servers names a broker.
var ErrNoBroker = errors.New("no broker is given")

const defaultPort = "9092"

// A securityProtocol is a value of security.protocol. The zero value is PLAINTEXT.
type securityProtocol struct{ tls, sasl bool }

func (p securityProtocol) String() string {
	transport := "PLAINTEXT"
	if p.tls {
		transport = "SSL"
	}
	if p.sasl {
		return "SASL_" + transport
	}
	return transport
}

func (p securityProtocol) withTLS() securityProtocol {
	return securityProtocol{tls: true, sasl: p.sasl}
}

func (p securityProtocol) withoutSASL() securityProtocol {
	return securityProtocol{tls: p.tls}
}

// parseSecurityProtocol ignores letter case, and reads "-" as "_".
func parseSecurityProtocol(name string) (securityProtocol, bool) {
	name = strings.ReplaceAll(name, "-", "_")
	for _, protocol := range []securityProtocol{{}, {tls: true}, {sasl: true}, {tls: true, sasl: true}} {
		if strings.EqualFold(name, protocol.String()) {
			return protocol, true
		}
	}
	return securityProtocol{}, false
}

// readBrokers returns the bootstrap addresses, without duplicates, and the protocol to speak to those brokers.
// If security.protocol is not set, a prefix such as SASL_SSL:// decides. With neither, the protocol is PLAINTEXT.
func readBrokers(props *properties, bootstrap []string) ([]string, securityProtocol) {
	list := property{label: props.labels.Bootstrap, text: strings.Join(bootstrap, ",")}
	if len(bootstrap) == 0 {
		list = props.get("bootstrap.servers")
	}

	stated := props.get("security.protocol")
	protocol, isDecided := parseSecurityProtocol(stated.text)
	if stated.isSet() && !isDecided {
		props.failf("%s is %s: use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", stated.label, quoteWord(stated.text))
	}

	// This check looks at the whole list and comes before any entry is shown, because the password in
	// user:password@host may hold a comma, and so be split over two entries.
	if strings.Contains(list.text, "@") {
		props.failf("%s holds a user name: give only host:port, and credentials in sasl.username and sasl.password",
			list.label)
	}

	var brokers []string
	for _, entry := range strings.FieldsFunc(list.text, separatesBrokers) {
		prefix, addr, err := parseBroker(entry)
		if err != nil {
			props.failf("%s holds %.80q, which %v: write host:port, with commas between brokers",
				list.label, redactRunOn(entry), err)
		}
		if !slices.Contains(brokers, addr) {
			brokers = append(brokers, addr)
		}

		implied, prefixIsProtocol := parseSecurityProtocol(prefix)
		switch {
		case !prefixIsProtocol:
			// The entry has no prefix, or the prefix is a listener's name, such as INTERNAL.
		case !isDecided:
			protocol = implied
			isDecided = true
		case implied != protocol && stated.isSet():
			props.warnf("the prefix of %s is ignored, because security.protocol is %s", entry, protocol)
		case implied != protocol:
			props.failf("%s mixes %s:// and %s:// addresses: keep those of one listener", list.label, protocol, implied)
		}
	}
	if len(brokers) == 0 {
		props.fail(ErrNoBroker)
	}
	return brokers, protocol
}

func separatesBrokers(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// parseBroker splits [PREFIX://]HOST[:PORT] into the prefix and host:port. The text of its error completes the
// sentence "The entry ...", and never quotes the entry.
func parseBroker(entry string) (prefix, addr string, err error) {
	// A stray backslash at the end of bootstrap.servers pulls the next line into the list. A key that is parted
	// from its value by a space would pass for a host name, and so would the secret that follows the key.
	isAnotherSetting := strings.Contains(entry, "=") || hasStrictPrefix(entry) && isClientKey(entry)
	if isAnotherSetting {
		return "", "", errors.New("is another setting")
	}

	addr = entry
	if before, after, hasPrefix := strings.Cut(entry, "://"); hasPrefix {
		prefix = before
		addr = after
	}
	if strings.EqualFold(prefix, "http") || strings.EqualFold(prefix, "https") {
		return "", "", errors.New("is a web address, not a Kafka listener")
	}

	host, port := splitHostAndPort(strings.TrimSuffix(addr, "/"))
	if !isValidHost(host) {
		return "", "", errors.New("has no valid host")
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", "", errors.New("has no valid port")
	}
	return prefix, net.JoinHostPort(host, port), nil
}

// splitHostAndPort takes anything that is not host:port for a host alone, such as an IPv6 address with or
// without its brackets.
func splitHostAndPort(addr string) (host, port string) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return strings.TrimSuffix(strings.TrimPrefix(addr, "["), "]"), defaultPort
	}
	return host, port
}

var hostNamePattern = regexp.MustCompile(`^[\w.-]+$`)

func isValidHost(host string) bool {
	// netip accepts brackets in the zone of an IPv6 address, but such a host cannot be joined to a port.
	if strings.ContainsAny(host, "[]") {
		return false
	}
	_, err := netip.ParseAddr(host)
	isIPAddress := err == nil
	return isIPAddress || hostNamePattern.MatchString(host)
}

// hostOf returns the host of host:port.
func hostOf(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	return host
}
