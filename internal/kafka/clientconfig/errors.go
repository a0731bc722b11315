package clientconfig

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
)

// An explainedError is worded for the user: what happened, and then which setting to change. Its message stands
// in place of the cause's own text, and is not reworded again on its way up.
type explainedError struct {
	message   string
	permanent bool
	cause     error // Nil if there is none, or if the cause may quote a secret.
}

func (e *explainedError) Error() string { return e.message }
func (e *explainedError) Unwrap() error { return e.cause }

// permanent explains a failure that will last until someone changes the settings or the cluster.
func permanent(cause error, format string, args ...any) error {
	return &explainedError{message: fmt.Sprintf(format, args...), permanent: true, cause: cause}
}

// transient explains a failure that may pass by itself. A failure that could be of either kind is transient,
// because a mirror that starts while a broker restarts must wait, and not give up.
func transient(cause error, format string, args ...any) error {
	return &explainedError{message: fmt.Sprintf(format, args...), cause: cause}
}

// Permanent reports whether an error from [Load], [Settings.Probe] or [Settings.Explain] will last until someone
// changes the settings or the cluster. It is false for a cluster that is merely out of reach.
func Permanent(err error) bool {
	explained, ok := errors.AsType[*explainedError](err)
	return ok && explained.permanent
}

func isExplained(err error) bool {
	_, ok := errors.AsType[*explainedError](err)
	return ok
}

// isUnreachable reports whether no TCP connection could be made.
func isUnreachable(err error) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "dial"
}

// isClosedByPeer reports whether the other side closed or reset the connection.
func isClosedByPeer(err error) bool {
	if errors.Is(err, io.EOF) {
		return true
	}
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "read" && !opErr.Timeout()
}

// isPlaintextToTLS reports whether franz-go got a TLS alert in reply to a plaintext request. franz-go has no
// type for that error.
func isPlaintextToTLS(err error) bool {
	return strings.Contains(err.Error(), "speaking to a tls endpoint")
}

// tlsAlert returns the text of the TLS alert that the other side sent, or "" if the error is no such alert.
func tlsAlert(err error) string {
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Op == "remote error" {
		return opErr.Err.Error()
	}
	return ""
}

// dialFailure returns the last part of a dial error, such as "connection refused".
func dialFailure(err error) string {
	opErr, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return oneLine(err)
	}
	parts := strings.Split(opErr.Err.Error(), ": ")
	return parts[len(parts)-1]
}

// oneLine makes another program's error fit inside a message: it has no line breaks, and a bounded length.
func oneLine(err error) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(err.Error()), " "))
}
