//go:build linux

package main

import (
	"net"
	"sync"
	"time"
)

// The proxy holds up to 256 MiB in each direction, far more than any client has in flight, so it
// adds delay and no limit on bandwidth. It does not imitate TCP's windows.
const chunkSize, chunksInFlight = 256 << 10, 1024

type chunk struct {
	data [chunkSize]byte
	size int
	due  time.Time
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// proxy relays the listener's connections to target, each way after the delay, until the listener is closed.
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

func relay(to, from net.Conn, delay time.Duration) {
	defer to.Close()
	queue := make(chan *chunk, chunksInFlight)
	go func() {
		defer close(queue)
		for {
			c := chunks.Get().(*chunk)
			var err error
			if c.size, err = from.Read(c.data[:]); err != nil {
				return
			}
			c.due = time.Now().Add(delay)
			queue <- c
		}
	}()
	for c := range queue {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data[:c.size]); err != nil {
			_ = from.Close() // Ends the reader, and so this loop.
		}
		chunks.Put(c)
	}
}
