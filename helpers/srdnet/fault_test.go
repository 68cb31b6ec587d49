package srdnet_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers/srdnet"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// silence holds all that goes from or to the faulty device, with no error, until resume.
func silence(t testing.TB) (resume func()) {
	t.Helper()
	fabric := efatest.Fabric(t)
	require.NoError(t, fabric.Delay(faultyDevice, time.Hour))
	resume = func() { require.NoError(t, fabric.Delay(faultyDevice, 0)) }
	t.Cleanup(resume)
	return resume
}

// cut fails all that goes from or to a device, until heal.
func cut(t testing.TB, device string) (heal func()) {
	t.Helper()
	fabric := efatest.Fabric(t)
	require.NoError(t, fabric.CutLink(device))
	heal = func() { require.NoError(t, fabric.HealLink(device)) }
	t.Cleanup(heal)
	return heal
}

func TestFailedSendsAreRepeated(t *testing.T) {
	fabric := efatest.Fabric(t)
	client, s := open(t, srdnet.Config{Device: "efa_0"}), listen(t, srdnet.Config{Device: faultyDevice})
	for _, with := range []efasim.VendorError{
		efasim.Flushed, efasim.InternalError, efasim.BadAH, efasim.PeerReset, efasim.NoReceive, efasim.Unresponsive, efasim.Unreachable,
	} {
		fail := func() {
			for range 3 {
				require.NoError(t, errors.Join(fabric.FailNext("efa_0", efasim.AnyQP, with), fabric.FailNext(faultyDevice, efasim.AnyQP, with)))
			}
		}
		fail()
		a, b := connect(t, client, s)
		fail()
		transfer(t, a, b, scaled(2<<20))
		fail()
		require.NoError(t, a.Close())
		require.Equal(t, io.EOF, readError(b))
	}
}

func TestAStreamOutlastsShortOutages(t *testing.T) {
	efatest.Fabric(t)
	a, b := connect(t, open(t, srdnet.Config{Device: "efa_0"}), listen(t, srdnet.Config{Device: faultyDevice}))
	want := efatest.Pattern(5, scaled(12<<20))
	written := start(func() error { return errors.Join(write(a, want), a.Close()) })
	got := make([]byte, len(want))
	for offset := 0; offset < len(got); offset += 1 << 20 {
		efatest.Must(io.ReadFull(b, got[offset:][:1<<20]))(t)
		heal := cut(t, faultyDevice)
		time.Sleep(3 * time.Millisecond)
		heal()
	}
	require.NoError(t, written())
	requireSame(t, want, got)
	require.Equal(t, io.EOF, readError(b))
}

func TestALostMessageEndsTheStreamWithAnError(t *testing.T) {
	fabric := efatest.Fabric(t)
	a, b := connect(t, open(t, srdnet.Config{Device: "efa_0"}), listen(t, srdnet.Config{Device: faultyDevice}))
	transfer(t, a, b, 10)
	efatest.Pause(t)
	require.NoError(t, fabric.FailNext("efa_0", efasim.AnyQP, efasim.NoSuchQP))
	require.NoError(t, write(a, make([]byte, 100_000)))
	require.NoError(t, a.CloseWrite())
	fabric.Resume()

	requireOpError(t, readError(a), "read", syscall.ECONNRESET)
	requireOpError(t, writeUntilError(b), "write", syscall.ECONNRESET)
	requireOpError(t, readError(b), "read", syscall.ECONNRESET)
}

// One peer is silent, and the link to another is cut.
func TestASilentPeerTimesOutBesideAHealthyOne(t *testing.T) {
	const timeout, cutDevice = 1500 * time.Millisecond, "efa_3"
	efatest.Fabric(t)
	client := open(t, srdnet.Config{Device: "efa_0", Timeout: timeout})
	type lostPeer struct {
		server
		idle, busy, forgotten stream
		written, dialed       func() error
	}
	silent, severed := &lostPeer{server: listen(t, srdnet.Config{Device: faultyDevice})}, &lostPeer{server: listen(t, srdnet.Config{Device: cutDevice})}
	lost := []*lostPeer{silent, severed}
	a, b := connect(t, client, listen(t, srdnet.Config{Device: "efa_2"}))
	began := time.Now()
	for _, p := range lost {
		p.idle, _ = connect(t, client, p.server)
		p.busy, p.forgotten = connect(t, client, p.server)
	}
	resume, heal := silence(t), cut(t, cutDevice)

	for _, p := range lost {
		p.written = start(func() error { return writeUntilError(p.busy) })
		p.dialed = start(func() error { _, err := client.DialContext(t.Context(), "srd", p.address); return err })
	}
	for _, p := range []*lostPeer{severed, silent} { // a cut shows at once, and must still take the time-out
		for op, err := range map[string]error{"read": readError(p.idle), "write": p.written(), "dial": p.dialed()} {
			requireOpError(t, err, op, syscall.ETIMEDOUT)
			require.True(t, os.IsTimeout(err))
			if p == severed {
				require.ErrorContains(t, err, "vendor error 13")
			}
		}
		require.Greater(t, time.Since(began), timeout*7/8)
	}
	require.Less(t, time.Since(began), 10*timeout)
	eventually(t, "a lost peer keeps its address handle", func() bool { return count(t, efasim.KindAH, "efa_0") == 1 })
	transfer(t, a, b, 1<<20) // which has been idle for longer than the time-out

	resume()
	heal()
	for _, p := range lost {
		requireOpError(t, writeUntilError(p.forgotten), "write", syscall.ECONNRESET)
		a, b = connect(t, client, p.server)
		transfer(t, a, b, 1<<20)
	}
}

func TestSilentPeersLeaveRoomInTheSendQueue(t *testing.T) {
	peers := scaled(128) // ten that held 55 buffers each would hold them all
	efatest.Fabric(t)
	client := open(t, srdnet.Config{Device: "efa_0"})
	var writers, readers []stream
	for range peers {
		a, b := connect(t, client, listen(t, srdnet.Config{Device: faultyDevice}))
		writers, readers = append(writers, a), append(readers, b)
	}
	resume := silence(t)
	data, taken := efatest.Pattern(6, 1<<20), make([]int, peers)
	for i, a := range writers {
		for taken[i] == 0 {
			require.NoError(t, a.SetWriteDeadline(time.Now().Add(5*time.Millisecond)))
			taken[i], _ = a.Write(data)
		}
		require.LessOrEqual(t, taken[i], 55*8864)
		require.NoError(t, a.CloseWrite())
	}
	a, b := connect(t, client, listen(t, srdnet.Config{Device: "efa_2"}))
	transfer(t, a, b, 2<<20)

	resume()
	for i, b := range readers {
		requireSame(t, data[:taken[i]], efatest.Must(io.ReadAll(b))(t))
	}
}

func TestADialEndsWithItsContextOrItsEndpoint(t *testing.T) {
	efatest.Fabric(t)
	client, s := open(t, srdnet.Config{Device: "efa_0", MaxConns: 1}), listen(t, srdnet.Config{Device: faultyDevice})
	silence(t)
	for range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		_, err := client.DialContext(ctx, "srd", s.address)
		cancel()
		requireOpError(t, err, "dial", context.DeadlineExceeded)
		require.True(t, os.IsTimeout(err))
		require.Zero(t, count(t, efasim.KindAH, "efa_0"))
	}
	dialed := start(func() error { _, err := client.DialContext(t.Context(), "srd", s.address); return err })
	eventually(t, "the dial never starts", func() bool { return count(t, efasim.KindAH, "efa_0") == 1 })
	require.NoError(t, client.Close())
	requireOpError(t, dialed(), "dial", net.ErrClosed)
}

// echoProcess starts a child that echoes on every connection. In the child it never returns.
func echoProcess(t *testing.T) (process *os.Process, address string) {
	t.Helper()
	if efatest.IsChild(t) {
		s := listen(t, srdnet.Config{ReadBuffer: 16 << 20})
		go serveEcho(s.listener)
		fmt.Println("address", s.address)
		_, _ = io.Copy(io.Discard, os.Stdin) // until the parent ends
		os.Exit(1)
	}
	child := efatest.Child(t)
	efatest.Must(child.StdinPipe())(t)
	lines := bufio.NewScanner(efatest.Must(child.StdoutPipe())(t))
	require.NoError(t, child.Start())
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	for lines.Scan() {
		if address, ok := strings.CutPrefix(lines.Text(), "address "); ok {
			return child.Process, address
		}
	}
	require.FailNow(t, "the child printed no address")
	return nil, ""
}

func serveEcho(l net.Listener) {
	for {
		c, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer c.Close()
			_, _ = io.CopyBuffer(c, c, make([]byte, 4096)) // the dialer checks the outcome
		}()
	}
}

func TestAKilledPeerResetsAnIdleConnection(t *testing.T) {
	t.Parallel()
	process, address := echoProcess(t)
	client := open(t, srdnet.Config{Timeout: 4 * time.Second})
	c := dial(t, client, address)
	transfer(t, c, c, 100)
	require.NoError(t, process.Kill())
	efatest.Must(process.Wait())(t)

	listen(t, srdnet.Config{}) // which may get the dead one's QP number
	requireOpError(t, readError(c), "read", syscall.ECONNRESET)
	requireRefused(t, client, address, "its process has ended")
}

func TestADialIsRefusedWhenItsPeerDiesBeforeItAnswers(t *testing.T) {
	t.Parallel()
	w := newWirePeer(t, srdnet.Config{Timeout: time.Hour})
	ctx := efatest.Context(t)
	dialed := start(func() error { _, err := w.server.DialContext(ctx, "srd", w.address()); return err })
	w.next(anyMessage)
	require.NoError(t, w.QP.Close())
	requireOpError(t, dialed(), "dial", syscall.ECONNREFUSED)
}

// The stopped process runs out of receives, and is on the same card as the healthy peer.
func TestAStoppedProcessDelaysNoOtherAndLosesNothing(t *testing.T) {
	process, address := echoProcess(t)
	client := open(t, srdnet.Config{})
	c := dial(t, client, address)
	require.NoError(t, process.Signal(syscall.SIGSTOP))
	want := efatest.Pattern(7, 3<<20)
	written := start(func() error { return errors.Join(write(c, want), c.CloseWrite()) })

	a, b := connect(t, client, listen(t, srdnet.Config{}))
	transfer(t, a, b, scaled(6<<20))
	require.NoError(t, process.Signal(syscall.SIGCONT))
	requireSame(t, want, efatest.Must(io.ReadAll(c))(t))
	require.NoError(t, written())
}

func TestAFailedQPEndsEveryCallWithItsError(t *testing.T) {
	client, s := open(t, srdnet.Config{}), listen(t, srdnet.Config{})
	a, b := connect(t, client, s)
	accepted := start(func() error { _, err := s.listener.Accept(); return err })
	require.NoError(t, srdnet.BreakQP(s.Endpoint))

	cause := errors.Unwrap(write(b, []byte("x")))
	if cause == nil { // the Write that finds out has already been accepted
		cause = errors.Unwrap(readError(b))
	}
	require.ErrorAs(t, cause, new(*efa.Error))
	requireOpError(t, readError(b), "read", cause)
	requireOpError(t, accepted(), "accept", cause)
	requireOpError(t, dialError(t, s.Endpoint, s.address), "dial", cause)
	requireOpError(t, writeUntilError(a), "write", syscall.ECONNRESET)
}
