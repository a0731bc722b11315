package serve

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	maxRequest = 4 << 20 // A Fetch of 100,000 partitions fits.
	// Requests above smallRequest share requestMemory, and are refused before a client has signed in.
	smallRequest  = 64 << 10
	requestMemory = 64 << 20

	signInTimeout  = 10 * time.Second // For TLS and SASL together.
	requestTimeout = 30 * time.Second // From a request's size to its last byte.
)

// connection answers one client's requests in order, as a broker does.
type connection struct {
	*Server
	host          string // With port, the address given out to this client.
	port          int32
	peer          string
	clientID      string // Of the request in hand.
	signIn        signIn
	farewell      error     // If set, the connection ends after this reply.
	ahead         *fetching // The next reply, if it has been read ahead.
	cleanups      []func()  // To run once the reply has been sent.
	whileReplying func()    // Runs beside the writing of the reply.
}

func (s *Server) newConnection(local *net.TCPAddr, peer string) *connection {
	c := &connection{Server: s, host: s.config.host, port: s.config.port, peer: peer}
	if c.host == "" {
		c.host = local.IP.String()
	}
	if c.port == 0 {
		c.port = int32(local.Port)
	}
	c.signIn.done = s.config.users == nil
	return c
}

// errGone means that the client has left or fallen silent, which is no news.
var errGone = errors.New("the client has gone")

func (s *Server) converse(socket net.Conn) {
	defer context.AfterFunc(s.ctx, func() { _ = socket.Close() })()
	c := s.newConnection(socket.LocalAddr().(*net.TCPAddr), socket.RemoteAddr().String())
	defer c.dropAhead()
	defer func() {
		// No request may bring down the mirror that runs beside us.
		if cause := recover(); cause != nil && s.notices.due("panic") {
			s.logger.Error("a request met a bug; please report it", "error", fmt.Sprint(cause), "stack", string(debug.Stack()))
		}
	}()
	if err := c.run(socket); !errors.Is(err, errGone) && s.ctx.Err() == nil {
		host, _, _ := net.SplitHostPort(c.peer)
		s.warn(host+err.Error(), "a connection was closed", "client", c.peer, "error", err)
	}
}

func (c *connection) run(socket net.Conn) error {
	signInBy := time.Now().Add(min(signInTimeout, c.config.idleTimeout))
	if c.config.tls != nil {
		secured := tls.Server(socket, c.config.tls)
		_ = socket.SetDeadline(signInBy)
		if err := secured.Handshake(); errors.Is(err, io.EOF) {
			return errGone
		} else if err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		socket = secured
	}
	deadline := func(limit time.Duration) time.Time {
		if !c.signIn.done {
			return signInBy
		}
		return time.Now().Add(min(limit, c.config.idleTimeout))
	}
	for c.farewell == nil {
		if err := c.exchange(socket, deadline); err != nil {
			return err
		}
	}
	return c.farewell
}

// exchange reads one request and writes its reply.
func (c *connection) exchange(socket net.Conn, deadline func(time.Duration) time.Time) error {
	defer c.cleanUp()
	var prefix [4]byte
	_ = socket.SetDeadline(deadline(c.config.idleTimeout))
	if _, err := io.ReadFull(socket, prefix[:]); err != nil {
		return errGone
	}
	size, by := int64(binary.BigEndian.Uint32(prefix[:])), deadline(requestTimeout)
	if err := c.admit(size, by); err != nil {
		return err
	}
	frame := make([]byte, size)
	_ = socket.SetDeadline(by)
	if _, err := io.ReadFull(socket, frame); err != nil {
		return errGone
	}
	reply, err := c.answer(frame)
	if err != nil {
		return err
	}
	// Java reads a reply only when its application next polls, so it gets the whole idle time.
	_ = socket.SetDeadline(deadline(c.config.idleTimeout))
	if c.send(socket, reply) != nil {
		return errGone
	}
	return nil
}

func (c *connection) send(socket net.Conn, reply net.Buffers) (err error) {
	if c.whileReplying == nil {
		_, err = reply.WriteTo(socket)
		return err
	}
	var writing sync.WaitGroup
	defer writing.Wait() // Even a panic must not free the reply's buffer early.
	writing.Go(func() { _, err = reply.WriteTo(socket) })
	c.whileReplying()
	writing.Wait()
	return err
}

// admit makes room for a request.
func (c *connection) admit(size int64, by time.Time) error {
	const tlsHello = 0x1603
	switch {
	case size <= smallRequest:
		return nil
	case size>>16 == tlsHello && c.config.tls == nil:
		return errors.New("the client speaks TLS, and this listener has no --tls-cert")
	case !c.signIn.done:
		return fmt.Errorf("a request before signing in is above the limit of %d KiB", smallRequest>>10)
	case size > maxRequest:
		return fmt.Errorf("a request is above the limit of %d MiB, or the client does not speak Kafka's protocol", maxRequest>>20)
	}
	ctx, cancel := context.WithDeadline(c.ctx, by)
	defer cancel()
	if c.requestBytes.Acquire(ctx, size) != nil {
		return fmt.Errorf("other clients' requests take up the limit of %d MiB", requestMemory>>20)
	}
	c.afterReply(func() { c.requestBytes.Release(size) })
	return nil
}

func (c *connection) afterReply(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

func (c *connection) cleanUp() {
	for _, cleanup := range c.cleanups {
		cleanup()
	}
	c.cleanups, c.whileReplying = nil, nil
}

var errMalformed = errors.New("a request is malformed")

// answer turns a request without its size into a reply with one. After an error the connection must end.
func (c *connection) answer(frame []byte) (net.Buffers, error) {
	header := kbin.Reader{Src: frame}
	key, version, correlationID := kmsg.Key(header.Int16()), header.Int16(), header.Int32()
	c.clientID = text(header.NullableString())
	api, known := c.apis[key]
	switch supported := known && api.min <= version && version <= api.max; {
	case !header.Ok():
		return nil, errMalformed
	case !supported && key == kmsg.ApiVersions:
		// The client cannot know our versions yet, so it is told them in the oldest form (KIP-511).
		return c.encode(correlationID, &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: c.versions()}), nil
	case !c.signIn.done && key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate:
		return nil, errors.New("the client did not sign in, and this listener needs SCRAM")
	case !supported:
		return nil, fmt.Errorf("%s version %d is not served", key.Name(), version)
	}
	request := key.Request()
	if request.SetVersion(version); request.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	if !header.Ok() || c.decode(request, header.Src) != nil {
		return nil, errMalformed
	}
	response := request.ResponseKind()
	if err := api.handle(c, request, response); err != nil {
		return nil, err
	}
	return c.encode(correlationID, response), nil
}

// decode takes large requests one at a time: a false array length costs a hundred times its bytes
// before it is found out.
func (c *connection) decode(request kmsg.Request, body []byte) error {
	if len(body) > smallRequest {
		c.decoding.Lock()
		defer c.decoding.Unlock()
	}
	return request.ReadFrom(body)
}

func (c *connection) encode(correlationID int32, response kmsg.Response) net.Buffers {
	buffer, large := new([]byte), takeOut(response)
	if size := recordBytes(response); size > 0 {
		buffer = borrow(size + size/16)
		c.afterReply(func() { giveBack(buffer) })
	}
	reply := kbin.AppendInt32(kbin.AppendInt32(*buffer, 0), correlationID)
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		reply = append(reply, 0) // No tags.
	}
	if reply = response.AppendTo(reply); reply == nil {
		c.farewell = fmt.Errorf("a reply to %s holds a name too long for its version", kmsg.NameForKey(response.Key()))
		return nil
	}
	pieces, size := large.putBack(reply, response.IsFlexible())
	binary.BigEndian.PutUint32(reply, uint32(size-4))
	return pieces
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
