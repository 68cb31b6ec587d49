package helpers

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
)

var (
	// ErrStopped matches the error of a [Transfer] that was stopped.
	ErrStopped = engine.ErrStopped
	// ErrPeerGone matches an error which says that no path reaches a Link's peer, or that its
	// process does not answer. Once a call has returned it, the Link's leases are closed, and
	// nothing that the peer had started lands, even if it comes back. It is never given for a
	// fault that this host's devices report as their own.
	ErrPeerGone = engine.ErrPeerGone
	// ErrPeerClosed matches an error which says that the peer has closed its Link or its
	// Transport. Such an error matches ErrPeerGone too.
	ErrPeerClosed = engine.ErrPeerClosed
	// ErrRevoked matches the error of a transfer whose Lease or Region the peer has closed.
	ErrRevoked = engine.ErrRevoked
)

// Range is a run of bytes, counted from the start of a transfer, along its segments.
type Range struct{ Offset, Len int }

// TransferError is a transfer that was cancelled or failed after its arguments were accepted.
type TransferError struct {
	// Op is "write" or "read", and Len is how many bytes it was to move.
	Op  string
	Len int
	// Arrived lists, in order, the ranges that are known to be in place. Each other
	// byte of the destination may be old or new.
	Arrived []Range
	// Err is the context's error, or matches [efa.ErrClosed], [ErrStopped] or [ErrRevoked], or
	// says why a request or the paths failed.
	Err error
}

func (e *TransferError) Error() string {
	const shown = 4
	var arrived int
	var ranges strings.Builder
	for i, r := range e.Arrived {
		arrived += r.Len
		if i < shown {
			fmt.Fprintf(&ranges, " [%d,%d)", r.Offset, r.Offset+r.Len)
		}
	}
	if more := len(e.Arrived) - shown; more > 0 {
		fmt.Fprintf(&ranges, " and %d more ranges", more)
	}
	return fmt.Sprintf("%s: %d of %d bytes arrived%s: %v", e.Op, arrived, e.Len, &ranges, e.Err)
}

// Unwrap returns e.Err.
func (e *TransferError) Unwrap() error { return e.Err }

// invalid is a refusal of bad input, in the form that package efa gives its own.
func invalid(op, format string, args ...any) error {
	return &efa.Error{Op: op, Errno: syscall.EINVAL, Cause: fmt.Sprintf(format, args...)}
}

func closed(op, kind string) error {
	return fmt.Errorf("%s: the %s is closed or nil: %w", op, kind, efa.ErrClosed)
}

func nilContext(op string) error {
	return invalid(op, "the context is nil; pass context.Background() to wait with no limit")
}
