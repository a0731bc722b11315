//go:build unix

package s3test

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Kind is an S3 operation.
type Kind string

// The operations that an archive uses.
const (
	Get      Kind = "GetObject"
	Head     Kind = "HeadObject"
	Put      Kind = "PutObject"
	Delete   Kind = "DeleteObject"
	List     Kind = "ListObjects"
	Begin    Kind = "CreateMultipartUpload"
	Part     Kind = "UploadPart"
	Complete Kind = "CompleteMultipartUpload"
	Abort    Kind = "AbortMultipartUpload"
)

// Request is one that has arrived whole at a proxy.
type Request struct {
	Kind Kind
	Key  string
}

// Fate is what a proxy does with a request.
type Fate int

// A request that is not passed has its connection cut.
const (
	Pass      Fate = iota
	Drop           // The server never sees it.
	LoseReply      // The server carries it out.
	// IgnoreCondition passes it without If-None-Match, as an object store that does not know the header would take it.
	IgnoreCondition
)

// Proxy stands between a client and the server.
type Proxy struct {
	server    *Server
	addr      string
	transport http.Transport
	passing   sync.RWMutex // Shared by the requests in flight.

	mu     sync.Mutex
	decide func(Request) Fate
	counts map[Kind]int
}

// Proxy starts one that lasts as long as the test, and at first passes everything.
func (s *Server) Proxy(tb testing.TB) *Proxy {
	p := &Proxy{server: s, counts: map[Kind]int{}, transport: http.Transport{DisableCompression: true}}
	front := httptest.NewServer(http.HandlerFunc(p.serve))
	tb.Cleanup(p.transport.CloseIdleConnections)
	tb.Cleanup(front.Close)
	p.addr = front.Listener.Addr().String()
	return p
}

// URL is like the server's, but leads through the proxy.
func (p *Proxy) URL(prefix string) string { return location(p.addr, prefix) }

// Intercept has decide called for each request from now on, concurrently. Nil passes them all.
func (p *Proxy) Intercept(decide func(Request) Fate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.decide = decide
}

// Always gives every request from now on the same fate.
func (p *Proxy) Always(fate Fate) { p.Intercept(func(Request) Fate { return fate }) }

// Take waits for the requests in flight, and returns how many of each kind have arrived since it was last called.
func (p *Proxy) Take() map[Kind]int {
	p.passing.Lock()
	defer p.passing.Unlock()
	counts := p.counts
	p.counts = map[Kind]int{}
	return counts
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	p.passing.RLock()
	defer p.passing.RUnlock()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	request, fate := Request{kindOf(r), strings.TrimPrefix(r.URL.Path, "/"+Bucket+"/")}, Pass
	p.mu.Lock()
	p.counts[request.Kind]++
	decide := p.decide
	p.mu.Unlock()
	if decide != nil {
		fate = decide(request)
	}
	if fate == Drop {
		panic(http.ErrAbortHandler)
	}
	reply, err := p.forward(r, body, fate)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer reply.Body.Close()
	if fate == LoseReply {
		_, _ = io.Copy(io.Discard, reply.Body)
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	_, _ = io.Copy(w, reply.Body)
}

// forward keeps the Host header, which is signed, and goes on even if the client has died.
func (p *Proxy) forward(r *http.Request, body []byte, fate Fate) (*http.Response, error) {
	out, err := http.NewRequestWithContext(context.WithoutCancel(r.Context()), r.Method, "http://"+p.server.addr+r.RequestURI, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	out.Host, out.Header = r.Host, r.Header.Clone()
	if out.Header.Del("Expect"); fate == IgnoreCondition {
		out.Header.Del("If-None-Match")
		out.Header.Del("Content-Length")
		signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
		keys := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}
		if err := signer.SignHTTP(out.Context(), keys, out, out.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now()); err != nil {
			return nil, err
		}
	}
	return p.transport.RoundTrip(out)
}

func kindOf(r *http.Request) Kind {
	switch query := r.URL.Query(); {
	case query.Has("list-type"):
		return List
	case query.Has("uploads"):
		return Begin
	case query.Has("uploadId"):
		return map[string]Kind{http.MethodPut: Part, http.MethodPost: Complete, http.MethodDelete: Abort}[r.Method]
	}
	return map[string]Kind{http.MethodGet: Get, http.MethodHead: Head, http.MethodPut: Put, http.MethodDelete: Delete}[r.Method]
}
