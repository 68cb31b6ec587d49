package srdnet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// TestConformance runs Go's own test of a net.Conn on each kind of card, on each path that it has.
func TestConformance(t *testing.T) {
	t.Parallel()
	for part, cards := range cardsByPart(t) {
		for path, direct := range map[string]bool{"provider": false, "direct": true} {
			t.Run(fmt.Sprintf("%#x/%s", part, path), func(t *testing.T) {
				if direct && efatest.Release(t) < 60 {
					t.Skip("needs rdma-core 60")
				}
				client, err := srdnet.Open(srdnet.Config{Device: cards[0], Direct: direct, Timeout: time.Minute})
				if direct && errors.Is(err, errors.ErrUnsupported) {
					require.ErrorContains(t, err, "needs a device newer than "+cards[0])
					return
				}
				efatest.Own(client, err)(t)
				s := listen(t, srdnet.Config{Device: cards[len(cards)-1], Direct: direct})
				nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
					if a, err = client.DialContext(t.Context(), "srd", s.address); err == nil {
						b, err = s.listener.Accept()
					}
					return a, b, func() { _, _ = a.Close(), b.Close() }, err
				})
			})
		}
	}
}

func TestEverySizeArrivesThroughEveryWindow(t *testing.T) {
	for _, window := range []int{1 << 10, 16<<10 + 1, 0} {
		a, b := pipe(t, srdnet.Config{ReadBuffer: window})
		for _, size := range []int{0, 1, 1023, 1024, 1025, 8863, 8864, 8865, 16 << 10, 100_000} {
			transfer(t, a, b, size)
			transfer(t, b, a, size)
		}
	}
	a, b := pipe(t, srdnet.Config{})
	transfer(t, a, b, scaled(10<<20))
}

func TestCloseWriteEndsOneDirection(t *testing.T) {
	a, b := pipe(t, srdnet.Config{})
	require.NoError(t, write(a, []byte("question")))
	require.NoError(t, a.CloseWrite())
	require.NoError(t, a.CloseWrite())
	requireOpError(t, write(a, []byte("more")), "write", syscall.EPIPE)

	require.Equal(t, "question", string(efatest.Must(io.ReadAll(b))(t)))
	transfer(t, b, a, 3<<20)
	require.NoError(t, b.Close())
	require.Equal(t, io.EOF, readError(a))
}

func TestCloseWriteCutsABlockedWriteWhereItSays(t *testing.T) {
	a, b := pipe(t, srdnet.Config{ReadBuffer: 1024})
	data, n := efatest.Pattern(1, 4096), 0
	written := start(func() (err error) {
		n, err = a.Write(data)
		return err
	})
	require.NoError(t, readError(b))
	require.NoError(t, a.CloseWrite())
	requireOpError(t, written(), "write", syscall.EPIPE)
	requireSame(t, data[1:n], efatest.Must(io.ReadAll(b))(t))
}

// TCP would lose the bytes here, as the side that closes has some unread.
func TestBytesWrittenBeforeCloseArrive(t *testing.T) {
	size := scaled(10 << 20)
	client := open(t, srdnet.Config{})
	a, b := connect(t, client, listen(t, srdnet.Config{ReadBuffer: size}))
	require.NoError(t, write(b, []byte("never read")))
	data := efatest.Pattern(2, size)
	require.NoError(t, write(a, data))
	require.NoError(t, a.Close())
	require.NoError(t, client.Close())

	require.Error(t, writeUntilError(b))
	requireSame(t, data, efatest.Must(io.ReadAll(b))(t))
}

func TestAWriteToAClosedPeerBreaksThePipe(t *testing.T) {
	a, b := pipe(t, srdnet.Config{})
	require.NoError(t, b.Close())
	require.Equal(t, io.EOF, readError(a))
	require.NoError(t, write(a, []byte("as TLS's closing alert does, the first succeeds")))
	requireOpError(t, writeUntilError(a), "write", syscall.EPIPE)
	require.Equal(t, io.EOF, readError(a))
}

func TestCloseEndsThePeersBlockedWrite(t *testing.T) {
	a, b := pipe(t, srdnet.Config{ReadBuffer: 1024, Timeout: time.Hour}) // no probe will help
	written := start(func() error { return write(a, make([]byte, 4096)) })
	require.NoError(t, readError(b))
	require.NoError(t, b.Close())
	requireOpError(t, written(), "write", syscall.EPIPE)
}

func TestBothSidesCloseAtOnceWithFullWindows(t *testing.T) {
	cfg := srdnet.Config{ReadBuffer: 1024, MaxConns: 1, Timeout: time.Hour}
	client, s := open(t, cfg), listen(t, cfg)
	for range 20 {
		var a net.Conn
		eventually(t, "the last connection is never forgotten", func() bool {
			a, _ = client.DialContext(t.Context(), "srd", s.address)
			return a != nil
		})
		b := s.accept(t)
		require.NoError(t, errors.Join(write(a, make([]byte, 1024)), write(b, make([]byte, 1024)), a.Close(), b.Close()))
	}
}

func TestCallsAfterCloseFail(t *testing.T) {
	a, _ := pipe(t, srdnet.Config{})
	read := start(func() error { return readError(a) })
	require.NoError(t, a.Close())
	require.NoError(t, a.Close())
	requireOpError(t, read(), "read", net.ErrClosed)
	requireOpError(t, write(a, nil), "write", net.ErrClosed)
	requireOpError(t, a.CloseWrite(), "close", net.ErrClosed)
	requireOpError(t, a.SetDeadline(time.Time{}), "set", net.ErrClosed)
}

func TestDeadlinesLeaveTheStreamWhole(t *testing.T) {
	a, b := pipe(t, srdnet.Config{ReadBuffer: 5000})
	require.NoError(t, a.SetReadDeadline(time.Now().Add(time.Millisecond)))
	requireOpError(t, readError(a), "read", os.ErrDeadlineExceeded)
	require.Zero(t, efatest.Must(a.Read(nil))(t))

	data, n := efatest.Pattern(3, 20_000), 0
	for n < 5000 {
		require.NoError(t, a.SetWriteDeadline(time.Now().Add(10*time.Millisecond)))
		more, err := a.Write(data[n:])
		requireOpError(t, err, "write", os.ErrDeadlineExceeded)
		n += more
	}
	require.Equal(t, 5000, n, "a Write takes what the peer's ReadBuffer holds")

	require.NoError(t, a.SetWriteDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
	written := start(func() error { return errors.Join(write(a, data[n:]), a.Close()) })
	requireSame(t, data, efatest.Must(io.ReadAll(b))(t))
	require.NoError(t, written())
}

func TestConcurrentWritesDoNotInterleave(t *testing.T) {
	const writers, size = 8, 50_000
	a, b := pipe(t, srdnet.Config{ReadBuffer: 10_000})
	var group sync.WaitGroup
	defer group.Wait()
	for i := range writers {
		group.Go(func() { assert.NoError(t, write(a, bytes.Repeat([]byte{byte(i)}, size))) })
	}
	for got := range writers {
		record := make([]byte, size)
		efatest.Must(io.ReadFull(b, record))(t)
		require.Equal(t, size, bytes.Count(record, record[:1]), "record %d", got)
	}
}

func TestStoppedReadersDelayNoOtherConnection(t *testing.T) {
	const stopped, window = 100, 64 << 10 // more messages than there are buffers of either kind
	cfg := srdnet.Config{ReadBuffer: window}
	client, s := open(t, cfg), listen(t, cfg)
	data := efatest.Pattern(4, window+1)
	var readers []net.Conn
	for range stopped {
		a, b := connect(t, client, s)
		require.NoError(t, write(a, data[:window]))
		go func() { _, _ = write(a, data[window:]), a.Close() }() // the reader checks the outcome
		readers = append(readers, b)
	}
	a, b := connect(t, client, s)
	transfer(t, a, b, 1<<20)
	for _, b := range readers {
		requireSame(t, data, efatest.Must(io.ReadAll(b))(t))
	}
}
