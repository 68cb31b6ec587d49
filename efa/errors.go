package efa

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/efa-go/verbs"
)

var (
	// ErrNoLibrary matches the error that every first call gives when rdma-core is
	// not installed.
	ErrNoLibrary = verbs.ErrNoLibrary

	// ErrNoDevice matches the error of [Open] when the device is not there.
	ErrNoDevice = errors.New("no such device")

	// ErrClosed matches the error for an object that is closed or nil.
	ErrClosed = errors.New("use of a closed object")

	// ErrQueueFull is the error of a post that does not fit its queue or its CQ now. Nothing was posted.
	// It is returned as it is, and costs no allocation.
	ErrQueueFull = errors.New("the queue or its CQ is full; poll the CQ to free slots, and post again")
)

// Error is a refusal by the device, by rdma-core or by this package's own checks.
// It matches its Errno, as in errors.Is(err, syscall.EINVAL), and so matches
// [errors.ErrUnsupported] when that is EOPNOTSUPP or EPROTONOSUPPORT.
type Error struct {
	// Op is what was tried, such as "create QP".
	Op    string
	Errno syscall.Errno
	// Cause is the likely cause and what to do about it, if one is known.
	Cause string
}

func (e *Error) Error() string {
	e = orClosed(e)
	text := e.Op + ": " + e.Errno.Error()
	if e.Cause != "" {
		text += ": " + e.Cause
	}
	return text
}

// Unwrap returns e.Errno.
func (e *Error) Unwrap() error { return orClosed(e).Errno }

// Is makes EPROTONOSUPPORT match [errors.ErrUnsupported] too. It is how the kernel refuses
// a command that it does not know.
func (e *Error) Is(target error) bool {
	return target == errors.ErrUnsupported && orClosed(e).Errno == syscall.EPROTONOSUPPORT
}

// PostError names the request that made a batch fail. None of the batch was posted.
type PostError struct {
	// Index is the request's place in the batch.
	Index int
	Err   error
}

func (e *PostError) Error() string {
	e = orClosed(e)
	return fmt.Sprintf("request at index %d: %v", e.Index, e.Err)
}

// Unwrap returns e.Err.
func (e *PostError) Unwrap() error { return orClosed(e).Err }

// CompletionError is a request that the device completed with a failure. It matches
// [*Error] too, with the errno EIO.
type CompletionError struct{ WC WC }

func (e *CompletionError) Error() string {
	cause := e.asError()
	return cause.Op + " failed: " + cause.Cause
}

// Unwrap returns the failure as an [*Error].
func (e *CompletionError) Unwrap() error { return e.asError() }

func (e *CompletionError) asError() *Error {
	wc := &orClosed(e).WC
	return &Error{
		Op:    fmt.Sprintf("request %d", wc.ID),
		Errno: syscall.EIO,
		Cause: fmt.Sprintf("%s (vendor error %d): %s", wc.StatusText(), wc.VendorErr, explainCompletion(wc)),
	}
}

// sentinelError matches a sentinel, and says more than it does.
type sentinelError struct {
	sentinel  error
	op, cause string
}

func (e *sentinelError) Error() string { return e.op + ": " + e.cause }
func (e *sentinelError) Unwrap() error { return e.sentinel }

// invalid is a refusal by this package's own checks.
func invalid(op, format string, args ...any) error {
	return &Error{Op: op, Errno: syscall.EINVAL, Cause: fmt.Sprintf(format, args...)}
}

// unsupported is a refusal that matches errors.ErrUnsupported.
func unsupported(op, format string, args ...any) error {
	return &Error{Op: op, Errno: syscall.EOPNOTSUPP, Cause: fmt.Sprintf(format, args...)}
}

// failed turns the error of a verb into one of ours. Nil, and ours, stay as they are.
func failed(op string, err error) error {
	switch cause := err.(type) { //nolint:errorlint // an error that wraps another has its own words
	case nil, *Error, *sentinelError:
		return err
	case syscall.Errno:
		return &Error{Op: op, Errno: cause, Cause: explain(op, cause)}
	case *os.SyscallError:
		return failed(op, cause.Err)
	}
	return fmt.Errorf("%s: %w", op, err)
}

// maxText is more than any text that this package parses, with spaces around it.
const maxText = 1024

func tooLong(op string, length int) error {
	return invalid(op, "the text has %d bytes, and the limit is %d; pass the value alone", length, maxText)
}

// store is the last step of an Unmarshal method.
func store[T any](op string, dst *T, value T) error {
	if dst == nil {
		return invalid(op, "the destination is nil")
	}
	*dst = value
	return nil
}

// bound is the allowed range of one argument.
type bound struct {
	name             string
	value, low, high int
}

// within refuses the first argument that is out of its range.
func within(op string, bounds ...bound) error {
	for _, b := range bounds {
		if b.value < b.low || b.value > b.high {
			return invalid(op, "%s is %d; use %d to %d", b.name, b.value, b.low, b.high)
		}
	}
	return nil
}
