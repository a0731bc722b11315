//go:build unix

package kafkatest

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// For outgoing connections, Linux hands out ports from 32768 and macOS from 49152. A port below those cannot be
// taken by such a connection while its broker is down.
const firstPort, lastPort = 10000, 32000

// A reservedPort is a loopback TCP port that is kept for one listener.
//
// The reservation is the UDP port of the same number. Holding that leaves the TCP port free for the server, keeps
// away other test processes, which reserve in the same way, and ends with this process.
type reservedPort struct {
	number      int
	reservation net.PacketConn
}

func reservePort() (reservedPort, error) {
	const attempts = 1000
	for range attempts {
		port := reservedPort{number: firstPort + rand.IntN(lastPort-firstPort)}
		reservation, err := net.ListenPacket("udp", port.addr())
		if err != nil {
			continue
		}
		port.reservation = reservation

		if canListen(port.addr()) {
			return port, nil
		}
		port.release()
	}
	return reservedPort{}, errors.New("found no free loopback port")
}

func canListen(addr string) bool {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return false
	}
	return listener.Close() == nil
}

func (p reservedPort) addr() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.number)) }

func (p reservedPort) release() { _ = p.reservation.Close() }
