// Package serve shows a store to Kafka clients as one read-only broker.
package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"
)

// nodeID is the id of the only broker.
const nodeID = 1

// Server answers clients until it is closed.
type Server struct {
	config   *Config
	source   *Source
	logger   *slog.Logger
	apis     map[kmsg.Key]api
	groups   *coordinator
	notices  notices
	listener net.Listener

	ctx     context.Context // Ends when the server closes.
	cancel  context.CancelFunc
	running sync.WaitGroup

	connections  atomic.Int64
	requestBytes *semaphore.Weighted // Of the large requests in hand.
	decoding     sync.Mutex          // Held while one of those is decoded.
	replyBytes   atomic.Int64        // Of the records being read or sent.
}

func newServer(config *Config, source *Source, logger *slog.Logger) *Server {
	s := &Server{config: config, source: source, logger: logger, apis: apis(config.users != nil), groups: newCoordinator(),
		requestBytes: semaphore.NewWeighted(requestMemory)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Start listens, and answers in the background.
func Start(config *Config, source *Source, logger *slog.Logger) (*Server, error) {
	listener, err := net.ListenTCP("tcp", config.address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve: %w; choose another address", err)
	}
	s := newServer(config, source, logger)
	s.listener = listener
	logger.Info("serving", "address", s.Addr(), "tls", config.tls != nil, "authentication", config.authentication())
	if config.exposed() {
		logger.Warn("serving beyond loopback without both TLS and authentication: others on the network can read the records")
	}
	s.running.Go(s.accept)
	return s, nil
}

// Addr returns the address on which the server listens.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Close drops every connection, and returns once the source is no longer used.
func (s *Server) Close() {
	s.cancel()
	_ = s.listener.Close()
	s.running.Wait()
	s.groups.close()
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely out of file descriptors, which passes.
			s.warn("", "cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		case s.connections.Load() >= int64(s.config.maxConnections):
			s.warn("", "a connection was refused; --max-connections raises the limit", "client", socket.RemoteAddr().String(), "limit", s.config.maxConnections)
			_ = socket.Close()
		default:
			s.connections.Add(1)
			s.running.Go(func() {
				defer socket.Close()
				defer s.connections.Add(-1)
				s.converse(socket)
			})
		}
	}
}

// warn logs a message about a subject at most once a minute, because clients retry.
func (s *Server) warn(subject, message string, attributes ...any) {
	if s.notices.due(message + subject) {
		s.logger.Warn(message, attributes...)
	}
}

// notices holds what has been logged in the present minute.
type notices struct {
	mu    sync.Mutex
	since time.Time
	given map[string]bool
}

func (n *notices) due(key string) bool {
	const perMinute = 1000
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.since) > time.Minute {
		n.since, n.given = time.Now(), map[string]bool{}
	}
	if n.given[key] || len(n.given) == perMinute {
		return false
	}
	n.given[key] = true
	return true
}
