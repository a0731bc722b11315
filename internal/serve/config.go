package serve

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// The defaults of Options.
const (
	DefaultMaxConnections = 1024
	DefaultIdleTimeout    = 10 * time.Minute
)

// Options are the flags that say where to listen and whom to let in.
type Options struct {
	Listen    string // HOST:PORT. An empty host is loopback.
	Advertise string // HOST or HOST:PORT. By default, the address that each client came to.

	// The names of PEM files, and of a file of NAME=PASSWORD lines.
	TLSCert, TLSKey, TLSClientCA, SCRAMUsers string
	Insecure                                 bool

	MaxConnections int
	IdleTimeout    time.Duration
}

// Config is Options once they have been checked and their files read.
type Config struct {
	address        *net.TCPAddr
	host           string // To advertise. These two are zero where the connection is to tell.
	port           int32
	tls            *tls.Config
	users          *users
	maxConnections int
	idleTimeout    time.Duration
}

// Load checks the options. It refuses to expose a store to the network unless asked to.
func Load(o Options) (c *Config, err error) {
	c = &Config{maxConnections: cmp.Or(o.MaxConnections, DefaultMaxConnections), idleTimeout: cmp.Or(o.IdleTimeout, DefaultIdleTimeout)}
	host, port, err := net.SplitHostPort(o.Listen)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, fmt.Errorf("cannot listen on %q: give HOST:PORT, such as 127.0.0.1:9092", o.Listen)
	}
	if c.address, err = net.ResolveTCPAddr("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)); err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w", o.Listen, err)
	}
	if net.ParseIP(host) == nil {
		c.host = host // A certificate is more likely to hold the name than its address.
	}
	if o.Advertise != "" {
		if c.host, c.port, err = parseAdvertised(o.Advertise); err != nil {
			return nil, err
		}
	}
	if c.tls, err = loadTLS(o); err != nil {
		return nil, err
	}
	if o.SCRAMUsers != "" {
		if c.users, err = loadUsers(o.SCRAMUsers); err != nil {
			return nil, fmt.Errorf("--scram-users: %w", err)
		}
	}
	if c.exposed() && !o.Insecure {
		return nil, fmt.Errorf("%s is not a loopback address, so others could read the store\n"+
			"Give --tls-cert and --tls-key with --scram-users or --tls-client-ca, or else --insecure", o.Listen)
	}
	return c, nil
}

func parseAdvertised(address string) (host string, port int32, err error) {
	host, portText, err := net.SplitHostPort(address)
	var n uint64
	if err != nil {
		host = strings.Trim(address, "[]")
	} else if n, err = strconv.ParseUint(portText, 10, 16); err != nil || n == 0 {
		host = ""
	}
	const longestName = 255
	if ip := net.ParseIP(host); host == "" || len(host) > longestName || ip.IsUnspecified() || ip == nil && strings.ContainsAny(host, ":/, ") {
		return "", 0, fmt.Errorf("--advertise %q is not a HOST or HOST:PORT that clients can connect to", address)
	}
	return host, int32(n), nil
}

func loadTLS(o Options) (*tls.Config, error) {
	if o.TLSCert+o.TLSKey+o.TLSClientCA == "" {
		return nil, nil
	}
	if o.TLSCert == "" || o.TLSKey == "" {
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	}
	certificate, err := tls.LoadX509KeyPair(o.TLSCert, o.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must name a PEM certificate and its unencrypted key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if o.TLSClientCA == "" {
		return config, nil
	}
	authorities, err := os.ReadFile(o.TLSClientCA)
	if err != nil {
		return nil, fmt.Errorf("--tls-client-ca: %w", err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--tls-client-ca: %s holds no PEM certificate", o.TLSClientCA)
	}
	return config, nil
}

func (c *Config) authentication() string {
	var ways []string
	if c.tls != nil && c.tls.ClientCAs != nil {
		ways = append(ways, "certificate")
	}
	if c.users != nil {
		ways = append(ways, "scram")
	}
	return cmp.Or(strings.Join(ways, "+"), "none")
}

func (c *Config) exposed() bool {
	return !c.address.IP.IsLoopback() && (c.tls == nil || c.tls.ClientCAs == nil && c.users == nil)
}
