//go:build linux

package main

import (
	"net"
	"sync"
	"time"
)

// The proxy holds up to 256 MiB in each direction, which is far more than any client has in flight. So it adds
// delay, but no limit on bandwidth. It does not imitate TCP's windows.
const (
	chunkBytes     = 256 << 10
	chunksInFlight = 1024
)

// A chunk is what one read from a connection returned.
type chunk struct {
	buffer      [chunkBytes]byte
	filledBytes int
	due         time.Time // When the chunk is to be written on.
}

var chunkPool = sync.Pool{New: func() any { return new(chunk) }}

// proxy relays the listener's connections to the target address, with the delay in each direction, until the
// listener is closed.
func proxy(listener net.Listener, target string, delay time.Duration) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				return
			}
			go relay(server, client, delay)
			relay(client, server, delay)
		}()
	}
}

// relay copies in one direction until either side fails, and then closes the side that it writes to.
func relay(to, from net.Conn, delay time.Duration) {
	defer to.Close()
	queue := make(chan *chunk, chunksInFlight)
	go readChunks(from, delay, queue)

	for next := range queue {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.buffer[:next.filledBytes]); err != nil {
			_ = from.Close() // This ends readChunks, and so this loop.
		}
		chunkPool.Put(next)
	}
}

// readChunks closes the queue when the connection ends.
func readChunks(from net.Conn, delay time.Duration, queue chan<- *chunk) {
	defer close(queue)
	for {
		next := chunkPool.Get().(*chunk)
		filledBytes, err := from.Read(next.buffer[:])
		if err != nil {
			return
		}
		next.filledBytes = filledBytes
		next.due = time.Now().Add(delay)
		queue <- next
	}
}
