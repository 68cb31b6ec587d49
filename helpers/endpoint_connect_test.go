package helpers_test

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// scriptedPeer returns a connection with no buffer, whose other end says its piece and then,
// if it hangs up, closes. heard waits for all that it was sent.
func scriptedPeer(t *testing.T, says []byte, hangsUp bool) (conn net.Conn, heard func() []byte) {
	conn, theirs := net.Pipe()
	t.Cleanup(func() { _ = conn.Close() })
	all := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(theirs)
		all <- data
	}()
	go func() {
		for i := range says { // a stream may deliver a record in any pieces
			_, _ = theirs.Write(says[i : i+1])
		}
		if hangsUp {
			_ = theirs.Close()
		}
	}()
	return conn, func() []byte {
		require.NoError(t, conn.Close())
		return <-all
	}
}

func TestExchangeMovesJustTheRecords(t *testing.T) {
	conn, heard := scriptedPeer(t, append(efatest.Must(hex.DecodeString(goldenEndpoint))(t), "more"...), false)
	ctx, cancel := context.WithCancel(efatest.Context(t))
	mine := helpers.EndpointInfo{QPN: 1, QKey: 2}
	require.Equal(t, someEndpoint, efatest.Must(helpers.Exchange(ctx, conn, mine))(t))
	cancel() // it must not reach the connection any more

	rest := make([]byte, 4)
	efatest.Must(io.ReadFull(conn, rest))(t)
	require.Equal(t, "more", string(rest))
	require.Equal(t, efatest.Must(mine.MarshalBinary())(t), heard())
}

func TestExchangeRefusesBadRecords(t *testing.T) {
	ctx := efatest.Context(t)
	short, _ := scriptedPeer(t, make([]byte, 10), true)
	err := errorOf(helpers.Exchange(ctx, short, someEndpoint))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.ErrorContains(t, err, "sent 10 of 24 bytes")

	browser, _ := scriptedPeer(t, []byte("GET / HTTP/1.1\r\nHost: localhost\r\n"), false)
	requireInvalid(t, errorOf(helpers.Exchange(ctx, browser, someEndpoint)), "not an EFA endpoint")

	unused, heard := scriptedPeer(t, nil, false)
	requireInvalid(t, errorOf(helpers.Exchange(ctx, unused, helpers.EndpointInfo{QPN: 1 << 24})), "more than 24 bits")
	var noContext context.Context
	requireInvalid(t, errorOf(helpers.Exchange(noContext, unused, someEndpoint)), "is nil")
	requireInvalid(t, errorOf(helpers.Exchange(ctx, nil, someEndpoint)), "is nil")
	require.Empty(t, heard())
}

// A Dial that fails returns a nil pointer, which is not a nil net.Conn.
func TestTheConnOfAFailedDialIsAnError(t *testing.T) {
	ctx := efatest.Context(t)
	node := efatest.NewNode(t, efatest.Config{})
	h := openHost(t, helpers.TransportConfig{}, nearDevices)
	var tcp *net.TCPConn
	var secure *tls.Conn
	for _, conn := range []net.Conn{tcp, secure, tunnel{tcp}, tunnel{}} {
		requireInvalid(t, errorOf(helpers.Exchange(ctx, conn, someEndpoint)), "check the error of the Dial")
		requireInvalid(t, errorOf(helpers.Connect(ctx, conn, node.QP)), "check the error of the Dial")
		requireInvalid(t, errorOf(h.Connect(ctx, conn)), "check the error of the Dial")
	}
}

// tunnel has no deadlines, like a connection through SSH.
type tunnel struct{ net.Conn }

func (tunnel) SetDeadline(time.Time) error { return errors.ErrUnsupported }

func TestExchangeHonoursItsContext(t *testing.T) {
	silent, _ := scriptedPeer(t, make([]byte, 23), false)
	stuck, _ := net.Pipe() // neither reads nor writes
	inner, _ := net.Pipe()
	for _, conn := range []net.Conn{silent, stuck, tunnel{inner}} {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		require.ErrorIs(t, errorOf(helpers.Exchange(ctx, conn, someEndpoint)), context.DeadlineExceeded)
		require.ErrorIs(t, errorOf(helpers.Exchange(ctx, conn, someEndpoint)), context.DeadlineExceeded, "a context that has ended")
		cancel()
	}
}

func TestExchangeFailsIfItsOwnRecordDoesNotGo(t *testing.T) {
	conn, _ := scriptedPeer(t, make([]byte, 24), false)
	require.NoError(t, conn.SetWriteDeadline(time.Unix(1, 0)))
	require.ErrorIs(t, errorOf(helpers.Exchange(efatest.Context(t), conn, someEndpoint)), os.ErrDeadlineExceeded)
}

func TestConnectLetsEitherSideStartRDMA(t *testing.T) {
	efatest.Fabric(t)
	listener := efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
	conns := []net.Conn{efatest.Own(net.Dial("tcp", listener.Addr().String()))(t), efatest.Own(listener.Accept())(t)}
	nodes := []*efatest.Node{efatest.NewNode(t, efatest.Config{}), efatest.NewNode(t, efatest.Config{Device: readOnlyDevice})}
	ctx, done := efatest.Context(t), make(chan error)
	peers := make([]*helpers.Peer, 2)
	for i, n := range nodes {
		copy(n.Buf, efatest.Pattern(byte(i), 100))
		remote, local := nodes[1-i].Remote(0, 100), n.SGE(100, 100)
		go func() {
			var err error
			if peers[i], err = helpers.Connect(ctx, conns[i], n.QP); err == nil {
				err = n.QP.PostSend(efa.Read(1, peers[i].Dest, remote, local))
			}
			done <- err
		}()
	}
	require.Equal(t, []error{nil, nil}, []error{<-done, <-done})
	for i, n := range nodes {
		efatest.Own(peers[i], nil)(t)
		n.Complete(1)
		require.Equal(t, efatest.Pattern(byte(1-i), 100), n.Buf[100:200])
	}
}

// The node's cleanup fails if Connect leaves an address handle open.
func TestConnectNeedsTheOtherSidesHandle(t *testing.T) {
	n := efatest.NewNode(t, efatest.Config{})
	record := efatest.Must(efatest.Must(helpers.LocalEndpointInfo(n.QP))(t).MarshalBinary())(t)

	conn, heard := scriptedPeer(t, append(record, 0), false)
	requireInvalid(t, errorOf(helpers.Connect(efatest.Context(t), conn, n.QP)), "the other side could not make an address handle")
	require.Equal(t, append(record, 6), heard())

	conn, _ = scriptedPeer(t, record, false) // as a peer that calls only Exchange
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, errorOf(helpers.Connect(ctx, conn, n.QP)), context.DeadlineExceeded)

	conn, _ = scriptedPeer(t, nil, true)
	require.ErrorContains(t, errorOf(helpers.Connect(efatest.Context(t), conn, n.QP)), "sent 0 of 24 bytes")

	conn, heard = scriptedPeer(t, append(efatest.Must(someEndpoint.MarshalBinary())(t), 6), false)
	requireInvalid(t, errorOf(helpers.Connect(efatest.Context(t), conn, n.QP)), "cannot reach that GID")
	require.Equal(t, append(record, 0), heard())
}
