package protocol

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/efa-go/verbs/efa"
)

var (
	// ErrPeerGone matches the errors that say that the peer cannot be reached. A driver reports
	// one only after [Link.Lose].
	ErrPeerGone = errors.New("the peer is gone or out of reach")
	// ErrPeerClosed matches ErrPeerGone too.
	ErrPeerClosed error = peerClosedError{}
	// ErrRevoked ends a call whose lease or region is closed.
	ErrRevoked = errors.New("the peer has closed the Lease or the Region")
	// ErrLinkClosed ends the calls on a link that this side has closed.
	ErrLinkClosed = fmt.Errorf("the Link was closed: %w", efa.ErrClosed)

	errReset = fmt.Errorf("the peer had found this host gone, and refuses the transfers that were under way; start it again: %w",
		syscall.ECONNRESET)
	errMessageLost = fmt.Errorf("a device of this host has failed with a message of the link in it, so %w; make a new Link", ErrPeerGone)
	errPeerFull    = fmt.Errorf("%w: the peer holds %d tags that nobody has waited for; try again when it has called Wait or Next for some",
		syscall.ENOBUFS, maxTags)
	errPeerCannotFence = errors.New("a card of the peer refused to fence a write that failed, which may still land; " +
		"only closing the Region at the peer makes its memory safe")
)

type peerClosedError struct{}

func (peerClosedError) Error() string { return "the peer has closed the link" }
func (peerClosedError) Unwrap() error { return ErrPeerGone }

func cannotFence(cause error) error {
	return fmt.Errorf("a card refused the fence, so the peer's writes may still land; only closing the Region makes its memory safe: %w", cause)
}
