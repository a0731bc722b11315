//go:build unix

package kafkatest

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Linux hands out ports from 32768 and macOS from 49152. Below that, no
// outgoing connection can take a port while its broker is down.
const firstPort, lastPort = 10000, 32000

// A port is a loopback TCP port set aside for one listener.
type port struct {
	number int
	// Holding the UDP port of the same number keeps other test processes away,
	// leaves the TCP port free, and ends with this process.
	claim net.PacketConn
}

func reservePort() (port, error) {
	for range 1000 {
		p := port{number: firstPort + rand.IntN(lastPort-firstPort)}
		var err error
		if p.claim, err = net.ListenPacket("udp", p.addr()); err != nil {
			continue
		}
		if trial, err := net.Listen("tcp", p.addr()); err == nil && trial.Close() == nil {
			return p, nil
		}
		p.release()
	}
	return port{}, errors.New("found no free loopback port")
}

func (p port) addr() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.number)) }

func (p port) release() { _ = p.claim.Close() }
