package helpers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/efa-go/verbs/efa"
)

// Exchange sends local over conn and returns what the other side sent, 24 bytes each
// way. It reads no further, so conn stays usable after a success. If ctx ends or the
// exchange fails, conn is of no more use: close it.
func Exchange(ctx context.Context, conn net.Conn, local EndpointInfo) (remote EndpointInfo, err error) {
	record, err := local.MarshalBinary()
	if err != nil {
		return remote, err
	}
	if record, err = swap(ctx, "exchange endpoints", conn, record); err != nil {
		return remote, err
	}
	err = remote.UnmarshalBinary(record)
	return remote, err
}

// Connect makes a Peer for the QP at the other end of conn, where Connect is called too.
// It returns once both sides hold an address handle, so either may start RDMA at once.
// qp must be prepared. Each way go the 24 bytes of [Exchange] and then the byte 6; a
// failure leaves conn as it does there.
func Connect(ctx context.Context, conn net.Conn, qp *efa.QP) (*Peer, error) {
	const op = "connect"
	local, err := LocalEndpointInfo(qp)
	if err != nil {
		return nil, err
	}
	remote, err := Exchange(ctx, conn, local)
	if err != nil {
		return nil, err
	}
	peer, err := remote.Peer(qp.PD())
	theirs, err := confirm(ctx, op, conn, readinessOf(err), err)
	if err == nil && theirs != ready {
		err = unconfirmed(op)
	}
	if err != nil {
		return nil, errors.Join(err, peer.Close())
	}
	return peer, nil
}

// confirm ends a handshake: each side tells the other in one byte whether it holds its address
// handles. If this side does not, failure says why, and is the result. The byte goes even then, so
// that the other side does not wait.
func confirm(ctx context.Context, op string, conn net.Conn, ours readiness, failure error) (theirs readiness, err error) {
	answer, err := swap(ctx, op, conn, []byte{byte(ours)})
	if err = cmp.Or(failure, err); err != nil {
		return unready, err
	}
	return readiness(answer[0]), nil
}

func unconfirmed(op string) error {
	return invalid(op, "the other side could not make an address handle for this host, or did not call Connect; see its error")
}

// swap writes out while it reads as many bytes, so that it works on a conn with no buffer.
func swap(ctx context.Context, op string, conn net.Conn, out []byte) ([]byte, error) {
	if ctx == nil || conn == nil {
		return nil, invalid(op, "the context or the connection is nil")
	}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	in := make([]byte, len(out))
	written := startIO(func() error {
		_, err := conn.Write(out)
		return err
	})
	read := startIO(func() error {
		n, err := io.ReadFull(conn, in)
		if err != nil {
			return fmt.Errorf("the other side sent %d of %d bytes; check that it makes the same call: %w", n, len(in), err)
		}
		return nil
	})
	for _, result := range []<-chan error{read, written} { // after a failure, the caller's Close ends the other goroutine
		select {
		case err := <-result:
			if err != nil {
				return nil, fmt.Errorf("%s: %w", op, err)
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("%s: the other side did not answer in time; check that it makes the same call: %w", op, ctx.Err())
		}
	}
	return in, nil
}

// startIO runs a read or a write of the caller's conn on a new goroutine. It turns a panic into the
// result, since the caller could not recover from one there. The usual cause is a nil *net.TCPConn.
func startIO(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				result <- invalid("use connection", "it is nil or broken; check the error of the Dial or Accept that made it (panic: %v)", cause)
			}
		}()
		result <- call()
	}()
	return result
}
