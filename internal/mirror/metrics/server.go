package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"replicate.example/replicate/internal/ui/output"
)

// ParseAddress reads PORT, :PORT or HOST:PORT. Without a host it means loopback, because the metrics
// name topics and ask for no password.
func ParseAddress(text string) (string, error) {
	address := strings.TrimSpace(text)
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("%q is not a port or HOST:PORT, such as 9310 or 0.0.0.0:9310", text)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// Looking at a partition waits for its append, so a stuck disk must not hold requests for ever.
const (
	answerTimeout = 10 * time.Second
	maxScrapes    = 4
)

// Handler serves /metrics, /healthz and /readyz.
func (m *Metrics) Handler() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if _, _, notReady := m.look(); notReady != nil {
			http.Error(w, output.Escape(notReady.Error()), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "replicate serves /metrics, /healthz and /readyz")
	})
	return http.TimeoutHandler(routes, answerTimeout, "the mirror did not answer in time; check its disk\n")
}

// ErrCannotListen means that the address for the metrics is taken, or is not one of this machine.
var ErrCannotListen = errors.New("cannot serve metrics")

// Listen serves Handler until stop is called, and logs the address, which tells what port 0 became.
func (m *Metrics) Listen(address string, logger *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotListen, err)
	}
	server := &http.Server{
		Handler: m.Handler(), ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn), MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 2 * answerTimeout, IdleTimeout: 2 * time.Minute,
	}
	logger.Info("serving metrics", "address", listener.Addr().String())
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("metrics are no longer served", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil
}
