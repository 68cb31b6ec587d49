package helpers

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/efa-go/verbs/efa"
)

// Range is a run of bytes, counted from the start of a transfer.
type Range struct{ Offset, Len int }

// TransferError is a transfer that was cancelled or failed after its arguments were accepted.
type TransferError struct {
	// Op is "write" or "read", and Len is how many bytes it was to move.
	Op  string
	Len int
	// Arrived lists, in order, the ranges that are known to be in place. Each other
	// byte of the destination may be old or new.
	Arrived []Range
	// Err is the context's error, or matches [efa.ErrClosed], or says why the paths failed.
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
	return fmt.Sprintf("efa: %s: %d of %d bytes arrived%s: %v", e.Op, arrived, e.Len, &ranges, unprefixed{e.Err})
}

// Unwrap returns e.Err.
func (e *TransferError) Unwrap() error { return e.Err }

// unprefixed is an error to be quoted inside another, which already starts with "efa: ".
type unprefixed struct{ error }

func (e unprefixed) Error() string { return strings.TrimPrefix(fmt.Sprint(e.error), "efa: ") }
func (e unprefixed) Unwrap() error { return e.error }

var errLinkClosed = fmt.Errorf("the Link was closed: %w", unprefixed{efa.ErrClosed})

func closed(op, kind string) error {
	return fmt.Errorf("efa: %s: the %s is closed or nil: %w", op, kind, unprefixed{efa.ErrClosed})
}

func nilContext(op string) error {
	return invalid(op, "the context is nil; pass context.Background() to wait with no limit")
}

// closeAll closes each of objects, whatever becomes of the others.
func closeAll[T io.Closer](objects []T) (err error) {
	for _, object := range objects {
		err = errors.Join(err, object.Close())
	}
	return err
}
