//go:build kernel

package kerneltest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestSoftRoCE(t *testing.T) {
	addSoftRoCE(t)
	r := openSoftRoCE(t)
	t.Run("send", r.testSend)
	t.Run("write and read", r.testWriteAndRead)
	t.Run("atomics", r.testAtomics)
	t.Run("shared receive queue and its event", r.testSharedReceiveQueue)
	t.Run("memory window", r.testMemoryWindow)
	t.Run("ibv_rc_pingpong", r.testPingpong)
	t.Run("package efa passes over it", testEFAPassesOverRoCE)
}

func (r *roce) testSend(t *testing.T) {
	const size, immediate = 5000, 0x01020304 // five packets
	a, b := r.pair(t)
	var attr verbs.QPAttr
	require.NoError(t, verbs.QueryQP(a.qp, &attr, verbs.QPAttrState|verbs.QPAttrDestQPN, &verbs.QPInitAttr{}))
	require.Equal(t, verbs.QPStateRTS, attr.QPState)
	require.Equal(t, b.qp.QPNum, attr.DestQPNum)

	copy(a.buf, efatest.Pattern(1, size))
	b.postRecv(7, b.sge(0, 2*size))
	wr := request(verbs.WROpcodeSendWithImm, a.sge(0, size))
	wr.WRID = 8
	*wr.ImmData() = immediate
	a.postSend(wr)

	require.EqualValues(t, 8, a.complete(verbs.WCSend).WRID)
	wc := b.complete(verbs.WCRecv)
	require.EqualValues(t, 7, wc.WRID)
	require.EqualValues(t, size, wc.ByteLen)
	require.NotZero(t, wc.WCFlags&verbs.WCWithImm)
	require.EqualValues(t, immediate, *wc.ImmData())
	require.Equal(t, a.buf, b.buf)
}

func (r *roce) testWriteAndRead(t *testing.T) {
	const size, at = 20_000, 333
	a, b := r.pair(t)
	data := efatest.Pattern(2, size)
	copy(a.buf, data)

	a.postSend(rdmaRequest(verbs.WROpcodeRDMAWrite, a.sge(0, size), b.addr(at), b.mr.RKey))
	a.complete(verbs.WCRDMAWrite)
	require.Equal(t, data, b.buf[at:at+size])

	a.postSend(rdmaRequest(verbs.WROpcodeRDMARead, a.sge(size, size), b.addr(at), b.mr.RKey))
	a.complete(verbs.WCRDMARead)
	require.Equal(t, data, a.buf[size:2*size])
}

// One goes through ibv_post_send, and the other through ibv_wr_*.
func (r *roce) testAtomics(t *testing.T) {
	const first, added, swapped uint64 = 1 << 40, 2, 1<<63 + 5
	a, b := r.pair(t)
	word := binary.NativeEndian.Uint64
	binary.NativeEndian.PutUint64(b.buf, first)

	wr := request(verbs.WROpcodeAtomicFetchAndAdd, a.sge(0, 8))
	*wr.WR.Atomic() = verbs.SendWRWRAtomic{RemoteAddr: b.addr(0), RKey: b.mr.RKey, CompareAdd: added}
	a.postSend(wr)
	a.complete(verbs.WCFetchAdd)
	require.Equal(t, first, word(a.buf))
	require.Equal(t, first+added, word(b.buf))

	for _, c := range []struct{ compare, want uint64 }{{first, first + added}, {first + added, swapped}} {
		a.postBatch(func(qp *verbs.QPEx) error {
			return errors.Join(verbs.WRAtomicCmpSwp(qp, b.mr.RKey, b.addr(0), c.compare, swapped), verbs.WRSetSGE(qp, a.mr.LKey, a.addr(0), 8))
		})
		a.complete(verbs.WCCompSwap)
		require.Equal(t, first+added, word(a.buf))
		require.Equal(t, c.want, word(b.buf))
	}
}

// postBatch posts what build adds between ibv_wr_start and ibv_wr_complete.
func (e *rcEnd) postBatch(build func(*verbs.QPEx) error) {
	qp := efatest.Must(verbs.QPToQPEx(e.qp))(e.t)
	require.NoError(e.t, verbs.WRStart(qp))
	require.NoError(e.t, build(qp))
	require.NoError(e.t, verbs.WRComplete(qp))
}

func (r *roce) testSharedReceiveQueue(t *testing.T) {
	const size, receives = 100, 3
	server := r.newEnd(t)
	srq := own(t, efatest.Must(verbs.CreateSRQ(server.pd, &verbs.SRQInitAttr{Attr: verbs.SRQAttr{MaxWR: roceDepth, MaxSGE: 1}}))(t), verbs.DestroySRQ)
	for i := range receives {
		wr := verbs.RecvWR{WRID: uint64(i), SGList: server.sge(i*size, size), NumSGE: 1}
		require.NoError(t, verbs.PostSRQRecv(srq, &wr, new(*verbs.RecvWR)))
	}
	require.NoError(t, verbs.ModifySRQ(srq, &verbs.SRQAttr{SRQLimit: receives - 1}, verbs.SRQLimit))

	for i := range 2 {
		require.False(t, r.eventWaits(t, 0), "an event before the queue is below its limit")
		client, accepted := r.newEnd(t).withQP(nil), server.withQP(srq)
		connect(client, accepted)
		copy(client.buf, efatest.Pattern(byte(i), size))
		client.postSend(request(verbs.WROpcodeSend, client.sge(0, size)))
		client.complete(verbs.WCSend)

		wc := server.complete(verbs.WCRecv)
		require.EqualValues(t, i, wc.WRID)
		require.Equal(t, accepted.qp.QPNum, wc.QPNum)
		require.Equal(t, client.buf[:size], server.buf[i*size:][:size])
	}

	require.True(t, r.eventWaits(t, efatest.Patience))
	var event verbs.AsyncEvent
	require.NoError(t, verbs.GetAsyncEvent(r.ctx, &event))
	require.NoError(t, verbs.AckAsyncEvent(&event))
	require.Equal(t, verbs.EventSRQLimitReached, event.EventType)
	require.Same(t, srq, *event.Element.SRQ())
}

func (r *roce) eventWaits(t *testing.T, timeout time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: r.ctx.AsyncFD, Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			require.NoError(t, err)
			return ready > 0
		}
	}
}

func (r *roce) testMemoryWindow(t *testing.T) {
	const start, size = 4096, 256
	a, b := r.pair(t)
	mw := own(t, efatest.Must(verbs.AllocMW(b.pd, verbs.MWType1))(t), verbs.DeallocMW)
	unbound := mw.RKey
	require.NoError(t, verbs.BindMW(b.qp, mw, &verbs.MWBind{
		BindInfo: verbs.MWBindInfo{MR: b.mr, Addr: b.addr(start), Length: size, MWAccessFlags: verbs.AccessRemoteWrite},
	}))
	b.complete(verbs.WCBindMW)
	require.Equal(t, verbs.IncRKey(unbound), mw.RKey)

	copy(a.buf, efatest.Pattern(3, size))
	a.postSend(rdmaRequest(verbs.WROpcodeRDMAWrite, a.sge(0, size), b.addr(start), mw.RKey))
	a.complete(verbs.WCRDMAWrite)
	require.Equal(t, a.buf[:size], b.buf[start:start+size])

	// The region allows a read, and the window does not. Soft-RoCE checks a window's rights, but not its bounds.
	a.postSend(rdmaRequest(verbs.WROpcodeRDMARead, a.sge(size, size), b.addr(start), mw.RKey))
	require.Equal(t, verbs.WCRemAccessErr, a.next().Status)
}

// The peer sends and receives in one buffer, so each message of its own repeats our last.
func (r *roce) testPingpong(t *testing.T) {
	const size, rounds = 4096, 20
	listener := efatest.Own(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	require.NoError(t, listener.SetDeadline(time.Now().Add(efatest.Patience)))
	peer := exec.CommandContext(efatest.Context(t), "ibv_rc_pingpong", "-d", roceDevice, "-g", strconv.Itoa(int(r.gidIndex)), "-e",
		"-p", strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), "-s", strconv.Itoa(size), "-n", strconv.Itoa(rounds), "127.0.0.1")
	var output bytes.Buffer
	peer.Stdout = &output
	peer.Stderr = &output
	peer.Env = []string{} // so that it loads Debian's own libraries
	require.NoError(t, peer.Start())

	// Each side sends its LID, QP number, first PSN and GID.
	conn := efatest.Own(listener.Accept())(t)
	theirs := make([]byte, len("llll:qqqqqq:pppppp:")+2*len(r.gid.Raw())+1)
	efatest.Must(io.ReadFull(conn, theirs))(t)
	var lid, qpn, psn uint32
	var gid []byte
	efatest.Must(fmt.Sscanf(string(theirs), "%x:%x:%x:%x", &lid, &qpn, &psn, &gid))(t)
	require.Equal(t, r.gid.Raw()[:], gid)
	e := r.newEnd(t).withQP(nil)
	e.connect(r.gid, qpn, psn)
	e.postRecv(0, e.sge(size, size))
	efatest.Must(fmt.Fprintf(conn, "0000:%06x:000000:%x\x00", e.qp.QPNum, gid))(t)

	sent := 0
	for round := range rounds {
		for e.nextIsSend() {
			sent++
		}
		if round > 0 {
			require.Equal(t, e.buf[:size], e.buf[size:2*size], "round %d", round)
		}
		copy(e.buf, efatest.Pattern(byte(round), size))
		e.postRecv(0, e.sge(size, size))
		e.postSend(request(verbs.WROpcodeSend, e.sge(0, size)))
	}
	for ; sent < rounds; sent++ {
		e.complete(verbs.WCSend)
	}
	require.NoError(t, peer.Wait(), output.String())
	require.Contains(t, output.String(), fmt.Sprint(rounds, " iters in"))
}

// nextIsSend waits for a success, of a send or of a receive.
func (e *rcEnd) nextIsSend() bool {
	wc := e.next()
	require.Equal(e.t, verbs.WCSuccess, wc.Status)
	return wc.Opcode == verbs.WCSend
}

func testEFAPassesOverRoCE(t *testing.T) {
	all := efatest.Must(efa.AllDevices())(t)
	require.Equal(t, roceDevice, all[0].Name, "it must come first, to be in the way")
	require.Empty(t, all[0].PCIAddress)
	require.Greater(t, len(all), 1, "the guest has no card")

	require.Equal(t, all[1:], efatest.Must(efa.Devices())(t))
	require.Equal(t, all[1], efatest.Own(efa.Open(""))(t).Device())

	named := efatest.Own(efa.Open(roceDevice))(t)
	require.False(t, named.IsEFA())
	require.ErrorIs(t, failure(named.QueryEFADevice()), errors.ErrUnsupported)
}
