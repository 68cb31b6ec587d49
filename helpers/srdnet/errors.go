package srdnet

import (
	"fmt"
	"syscall"
	"time"
)

const opOpen = "open stream endpoint"

// connError is the errno that TCP would give, with its cause. It is the Err of a *net.OpError.
type connError struct {
	errno syscall.Errno
	cause string
}

func (e *connError) Error() string { return e.errno.Error() + ": " + e.cause }
func (e *connError) Unwrap() error { return e.errno }
func (e *connError) Timeout() bool { return e.errno == syscall.ETIMEDOUT }

const causeGone = "the peer's Endpoint is closed, or its process has ended"

var (
	errReset       = &connError{syscall.ECONNRESET, "the peer has closed the connection or its Endpoint, or has timed out"}
	errPeerGone    = &connError{syscall.ECONNRESET, causeGone}
	errNoEndpoint  = &connError{syscall.ECONNREFUSED, causeGone + "; each new Endpoint has a new address"}
	errPeerClosed  = &connError{syscall.EPIPE, "the peer has closed the connection"}
	errWriteClosed = &connError{syscall.EPIPE, "CloseWrite has been called"}
	errProtocol    = &connError{syscall.ECONNRESET, "the peer sent bytes outside the window, past the stream's end or with too many gaps"}
	errTooMany     = &connError{syscall.ECONNREFUSED, "this Endpoint has all the connections that it may; close some, or raise Config.MaxConns"}
	errListening   = &connError{syscall.EADDRINUSE, "the Endpoint has a listener; close it first, or open another Endpoint"}
	errNilContext  = &connError{syscall.EINVAL, "the context is nil; pass context.Background() to wait for Config.Timeout"}
)

// err is what a reset with this reason means to the side that gets it.
func (r reason) err() error {
	cause := fmt.Sprintf("the peer gave reason %d, which this release does not know", r)
	switch r {
	case reasonNone:
		return errReset
	case reasonInstance:
		return errNoEndpoint
	case reasonNoListener:
		cause = "the peer's Endpoint has no listener; call Listen there"
	case reasonBacklog:
		cause = "the peer's backlog is full; call Accept there, or raise its Config.Backlog"
	case reasonMaxConns:
		cause = "the peer has all the connections that it may; close some, or raise its Config.MaxConns"
	case reasonVersion:
		cause = fmt.Sprintf("the peer does not speak version %d of the wire format; run the same release on both sides", wireVersion)
	}
	return &connError{syscall.ECONNREFUSED, cause}
}

// stillDelivering is the error of a Close that has stopped waiting.
func stillDelivering(sendErr error) error {
	return timeoutError(fmt.Sprintf("nothing has reached the peer for %v; delivery goes on until Config.Timeout, "+
		"and Endpoint.Close waits for it", closePatience), sendErr)
}

func timedOut(timeout time.Duration, sendErr error) error {
	return timeoutError(fmt.Sprintf("the peer did not answer for %v (Config.Timeout)", timeout), sendErr)
}

// timeoutError quotes the last failure of a send, if there was one.
func timeoutError(cause string, sendErr error) error {
	if sendErr != nil {
		cause += ": " + sendErr.Error()
	}
	return &connError{syscall.ETIMEDOUT, cause}
}
