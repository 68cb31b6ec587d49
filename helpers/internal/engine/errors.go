package engine

import (
	"errors"
	"fmt"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/protocol"
)

// See package protocol for the first three.
var (
	ErrPeerGone   = protocol.ErrPeerGone
	ErrPeerClosed = protocol.ErrPeerClosed
	ErrRevoked    = protocol.ErrRevoked
	// ErrStopped ends a transfer that Stop was called on.
	ErrStopped = errors.New("the transfer was stopped")

	errLinkClosed   = protocol.ErrLinkClosed
	errRegionClosed = fmt.Errorf("the local Region was closed: %w", efa.ErrClosed)
	errNoTarget     = errors.New("the peer's device has no QP to take reads and writes; it may have failed, or have none to spare")
)

// errorClass says whose fault a failed request is.
type errorClass uint8

const (
	badRequest errorClass = iota // a bad local key or range: the transfer fails, and the path stays up
	badKey                       // the same for the peer's key, whose region must have been closed
	noAnswer                     // the path's: the peer's device did not answer
	noQP                         // the peer's device has no such QP: it is fenced, or its process is gone
	noReceive                    // the peer's process is not taking its messages
	refused                      // the path's: any other refusal, as when the peer has no AH for ours
	localFault                   // this host's, and never blamed on the peer
	noTarget                     // the peer says that its device takes no requests, so it is not gone
)

func classify(wc *efa.WC) errorClass {
	switch wc.Status {
	case efa.WCLocProtErr, efa.WCLocLenErr:
		return badRequest
	case efa.WCRemAccessErr:
		return badKey
	case efa.WCRespTimeoutErr:
		return noAnswer
	case efa.WCRemAbortErr, efa.WCRemInvRdReqErr:
		return noQP
	case efa.WCRNRRetryExcErr:
		return noReceive
	case efa.WCWRFlushErr, efa.WCLocQPOpErr:
		return localFault
	}
	return refused
}
