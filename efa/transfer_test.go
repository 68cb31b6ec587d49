package efa_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// imm differs in each byte, to catch a swap.
const imm = 0x01020304

// operation is one of the five, with the completions that it gives.
type operation struct {
	op      efa.Op
	needs   feature
	size    int
	request func(id uint64, to efa.Dest, remote efa.Remote, local efa.SGE) efa.SendWR
	done    efa.WCOpcode
	arrival *efa.WC // but for the ids and the length
}

var operations = []operation{
	{efa.OpSend, anywhere, 8928, func(id uint64, to efa.Dest, _ efa.Remote, local efa.SGE) efa.SendWR {
		return efa.Send(id, to, local)
	}, efa.WCSend, &efa.WC{Opcode: efa.WCRecv}},
	{efa.OpSendImm, anywhere, 777, func(id uint64, to efa.Dest, _ efa.Remote, local efa.SGE) efa.SendWR {
		return efa.Send(id, to, local).WithImm(imm)
	}, efa.WCSend, &efa.WC{Opcode: efa.WCRecv, Flags: efa.WCWithImm, Imm: imm}},
	{efa.OpWrite, rdmaWrite, 300_001, func(id uint64, to efa.Dest, remote efa.Remote, local efa.SGE) efa.SendWR {
		return efa.Write(id, to, remote, local)
	}, efa.WCRDMAWrite, nil},
	{efa.OpWriteImm, rdmaWrite, 70_001, func(id uint64, to efa.Dest, remote efa.Remote, local efa.SGE) efa.SendWR {
		return efa.Write(id, to, remote, local).WithImm(imm)
	}, efa.WCRDMAWrite, &efa.WC{Opcode: efa.WCRecvRDMAWithImm, Flags: efa.WCWithImm, Imm: imm}},
	{efa.OpRead, rdmaRead, 300_001, func(id uint64, to efa.Dest, remote efa.Remote, local efa.SGE) efa.SendWR {
		return efa.Read(id, to, remote, local)
	}, efa.WCSend, nil},
}

// The buffers hold the largest operation, with untouched bytes on both sides.
const (
	operationOffset = 13
	operationRoom   = 301_000
)

// load puts the operation's bytes in buf if that is its source, and else only clears it.
func (o operation) load(buf []byte, initiator bool) {
	clear(buf)
	if initiator != (o.op == efa.OpRead) {
		copy(buf[operationOffset:], efatest.Pattern(byte(o.op), o.size))
	}
}

// verify requires that buf holds the operation's bytes and nothing else.
func (o operation) verify(t *testing.T, buf []byte) {
	t.Helper()
	want := make([]byte, len(buf))
	copy(want[operationOffset:], efatest.Pattern(byte(o.op), o.size))
	require.True(t, bytes.Equal(want, buf), "the bytes of the %v differ", o.op)
}

// initiate posts the operation and awaits it, or checks its refusal.
func (o operation) initiate(r rig, n *efatest.Node, to efa.Dest, remote efa.Remote) {
	const id = math.MaxUint64 - 5
	o.load(n.Buf, true)
	remote = efatest.Must(remote.Slice(operationOffset, o.size))(r.t)
	if r.supports(n.QP.PostSend(o.request(id, to, remote, n.SGE(operationOffset, o.size))), o.needs) {
		require.Equal(r.t, efa.WC{ID: id, Opcode: o.done, QPN: n.QP.Num()}, n.Next())
		o.verify(r.t, n.Buf)
	}
}

// expect readies the target, and returns the function that checks it afterwards.
func (o operation) expect(r rig, n *efatest.Node, from efa.Dest) (check func()) {
	const id = 1<<40 + 9
	if !r.has(o.needs) {
		return func() { requireEmpty(r.t, n.CQ) }
	}
	o.load(n.Buf, false)
	if o.arrival != nil {
		require.NoError(r.t, n.QP.PostRecv(efa.Recv(id, n.SGE(operationOffset, 9000))))
	}
	return func() {
		if o.arrival != nil {
			want := *o.arrival
			want.ID = id
			want.ByteLen = uint32(o.size)
			want.QPN = n.QP.Num()
			want.SrcQPN = from.QPN
			want.SrcAHN = from.AH.Num()
			got := n.Next()
			require.Equal(r.t, want, got)
			require.True(r.t, got.IsRecv())
		}
		requireEmpty(r.t, n.CQ)
		o.verify(r.t, n.Buf)
	}
}

func TestFiveOperationsBetweenDevices(t *testing.T) {
	eachPath(t, func(_ *testing.T, r rig) {
		a, b := r.node(0, efatest.Config{Size: operationRoom}), r.node(1, efatest.Config{Size: operationRoom})
		// No number is left at zero, or equal on both sides.
		a.QP = a.NewQP(efa.QPConfig{})
		b.QP = b.NewQP(efa.QPConfig{})
		b.QP = b.NewQP(efa.QPConfig{})
		b.Resolve(b)
		toB, toA := a.Resolve(b), b.Resolve(a)
		for _, o := range operations {
			check := o.expect(r, b, toA)
			o.initiate(r, a, toB, b.MR.Remote())
			check()
		}
	})
}

func TestFiveOperationsBetweenProcesses(t *testing.T) {
	conn := connectToChild(t)
	side := 0
	if efatest.IsChild(t) {
		side = 1
	}
	swap := func(t *testing.T, out []byte) []byte {
		efatest.Must(conn.Write(out))(t)
		in := make([]byte, len(out))
		efatest.Must(io.ReadFull(conn, in))(t)
		return in
	}
	eachPath(t, func(t *testing.T, r rig) {
		n := r.node(side, efatest.Config{Size: operationRoom})
		peer := efatest.Own(helpers.Connect(efatest.Context(t), conn, n.QP))(t)
		var remote efa.Remote
		require.NoError(t, remote.UnmarshalBinary(swap(t, efatest.Must(n.MR.Remote().MarshalBinary())(t))))
		for _, o := range operations {
			if side == 0 {
				swap(t, []byte("ready"))
				o.initiate(r, n, peer.Dest, remote)
				swap(t, []byte("done"))
				continue
			}
			check := o.expect(r, n, peer.Dest)
			swap(t, []byte("ready"))
			swap(t, []byte("done"))
			check()
		}
	})
}

// connectToChild runs t in a second process too, and returns the connection between them.
func connectToChild(t *testing.T) net.Conn {
	open := func(file *os.File) net.Conn {
		defer file.Close()
		return efatest.Own(net.FileConn(file))(t)
	}
	if efatest.IsChild(t) {
		return open(os.NewFile(3, "parent"))
	}
	fds := efatest.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))(t)
	theirs := os.NewFile(uintptr(fds[1]), "child")
	defer theirs.Close()
	var output bytes.Buffer
	cmd := efatest.Child(t)
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Stdout = &output
	cmd.Stderr = &output
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { require.NoError(t, cmd.Wait(), "%s", &output) })
	return open(os.NewFile(uintptr(fds[0]), "parent"))
}

func TestSendGathersAndReceiveScatters(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendSGE: 2, MaxRecvSGE: 3}})
		copy(a.Buf, "...world...hello, ")
		require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.SGE(20, 2), b.SGE(10, 4), b.SGE(0, 9))))
		require.NoError(t, a.QP.PostSend(efa.Send(2, toB, a.SGE(11, 7), a.SGE(3, 5))))

		a.Complete(1)
		require.EqualValues(t, 12, b.Complete(1)[0].ByteLen)
		require.Equal(t, " world\x00\x00\x00\x00llo,\x00\x00\x00\x00\x00\x00he", string(b.Buf[:22]))
	})
}

func TestEmptyMessages(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		wrs := []efa.SendWR{efa.Send(1, toB), efa.Send(2, toB, a.SGE(0, 0))}
		if r.has(rdmaWrite) {
			wrs = append(wrs, efa.Write(3, toB, b.MR.Remote(), a.SGE(0, 0)))
		}
		require.NoError(t, b.QP.PostRecv(recvsInto(b.SGE(0, 0), 1, len(wrs))...))
		for _, wr := range wrs {
			require.NoError(t, a.QP.PostSend(wr.WithImm(uint32(wr.ID))))
			a.Complete(1)
			wc := b.Complete(1)[0]
			require.Zero(t, wc.ByteLen)
			require.EqualValues(t, wr.ID, wc.Imm)
		}
	})
}

func TestLongReceiveBufferIsClampedAndNotCutTo16Bits(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{Size: 1<<16 + 4})
		copy(a.Buf, efatest.Pattern(1, 5000))
		require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.MR.All())))
		require.NoError(t, a.QP.PostSend(efa.Send(2, toB, a.SGE(0, 5000))))

		a.Complete(1)
		require.Equal(t, a.Buf[:5000], b.Buf[:b.Complete(1)[0].ByteLen])
	})
}

// sendInline checks that data is copied at the post, and arrives.
func sendInline(t *testing.T, a, b *efatest.Node, wr efa.SendWR, size int) {
	t.Helper()
	clear(b.Buf)
	wr.Inline = efatest.Pattern(byte(size), size)
	require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.SGE(0, 100))))
	require.NoError(t, a.QP.PostSend(wr.WithImm(imm)))
	clear(wr.Inline)

	a.Complete(1)
	wc := b.Complete(1)[0]
	require.Equal(t, efatest.Pattern(byte(size), size), b.Buf[:wc.ByteLen])
	require.EqualValues(t, imm, wc.Imm)
}

func TestInlineSend(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxInlineData: 32}})
		flagged := efa.Send(2, toB)
		flagged.Flags |= efa.SendInline
		sendInline(t, a, b, flagged, 32)
		sendInline(t, a, b, efa.Send(2, toB), 1)
	})
}

func TestWideRequestsInlineMore(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		cfg := efa.QPConfig{MaxInlineData: 80}
		if r.orSkip().takesQP(cfg, wideRequests) {
			a, b, toB := r.pair(efatest.Config{QP: cfg})
			sendInline(t, a, b, efa.Send(2, toB), 80)
			sendInline(t, a, b, efa.Send(2, toB), 33)
			exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
		}
	})
}

func TestInlineWrite(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		cfg := efa.QPConfig{InlineWrite: true}
		if !r.orSkip().takesQP(cfg, rdmaWrite, wideRequests) {
			return
		}
		a, b, toB := r.pair(efatest.Config{QP: cfg})
		require.Equal(t, 80, a.QP.Cap().MaxInlineData)
		sendInline(t, a, b, efa.Write(2, toB, b.MR.Remote()), 80)
		sendInline(t, a, b, efa.Write(2, toB, b.MR.Remote()), 3)

		long := efa.Write(3, toB, b.Remote(0, 4))
		long.Inline = []byte("12345")
		require.ErrorContains(t, a.QP.PostSend(long), "has 5 bytes, and Remote only 4")
	})
}

func TestProcessingHints(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		cfg := efa.QPConfig{ProcessingHints: true, MaxInlineData: 8}
		if r.orSkip().takesQP(cfg, hints) {
			a, b, toB := r.pair(efatest.Config{QP: cfg})
			wr := efa.Send(2, toB)
			wr.Hints = efa.HintBurstPPSSensitive
			sendInline(t, a, b, wr, 8)
		}
	})
}

func TestServiceLevel(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		if efatest.Release(t) >= serviceLevel.release && !r.can(serviceLevel) {
			t.Skip("needs a driver that takes a service level")
		}
		if cfg := (efa.QPConfig{SL: lowLatencySL}); r.orSkip().takesQP(cfg, serviceLevel) {
			a, b, toB := r.pair(efatest.Config{QP: cfg})
			exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
		}
	})
}

func TestSignalAllTakesUnsignaledRequests(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{SignalAll: true}})
		wr := efa.SendWR{ID: 5, Dest: toB}
		wr.SetSGEs(a.SGE(0, 3))
		require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.MR.All())))
		require.NoError(t, a.QP.PostSend(wr))

		require.EqualValues(t, 5, a.Complete(1)[0].ID)
		require.EqualValues(t, 3, b.Complete(1)[0].ByteLen)
	})
}

func TestUDMessageStartsAtByte40(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{Type: efa.QPTypeUD}})
		require.Equal(t, efa.QPTypeUD, a.QP.Type())
		require.Equal(t, efa.SendOpSend|efa.SendOpSendWithImm, a.QP.SendOps())
		copy(a.Buf, "datagram")
		require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.SGE(0, 100))))
		require.NoError(t, a.QP.PostSend(efa.Send(2, toB, a.SGE(0, 8)).WithImm(imm)))

		a.Complete(1)
		wc := b.Complete(1)[0]
		require.Equal(t, "datagram", string(b.Buf[40:wc.ByteLen]))
		require.EqualValues(t, imm, wc.Imm)
		refused(t, a.QP.PostSend(efa.Read(3, toB, b.MR.Remote(), a.SGE(0, 8))), errors.ErrUnsupported, "a UD QP has no RDMA")
	})
}

// takesCQ is supports for an extended CQ on the rig's path.
func (r rig) takesCQ(cfg efa.CQExConfig, features ...feature) bool {
	r.t.Helper()
	cfg.Direct = r.path.cq != nil && r.path.cq.Direct
	cq, err := r.open(0).CreateCQEx(cfg)
	require.NoError(r.t, cq.Close())
	return r.supports(err, append(features, extendedCQ)...)
}

func TestReplyToAnUnknownSenderByItsGID(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		cfg := efa.CQExConfig{SGID: true}
		if !r.orSkip().takesCQ(cfg, senderGID) {
			return
		}
		a, b := r.node(0, efatest.Config{}), r.node(1, efatest.Config{CQEx: &cfg})
		require.True(t, b.CQ.Config().SGID)
		toB := a.Resolve(b)
		hear := func() efa.WC {
			require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.MR.All())))
			require.NoError(t, a.QP.PostSend(efa.Send(2, toB)))
			a.Complete(1)
			return b.Complete(1)[0]
		}

		first := hear()
		require.Equal(t, efa.WC{
			ID: 1, Opcode: efa.WCRecv, QPN: b.QP.Num(), SrcQPN: a.QP.Num(), SrcAHN: efa.UnknownAHN, SGID: a.GID, HasSGID: true,
		}, first)
		back := efatest.Own(b.PD.CreateAH(first.SGID))(t)
		exchangeOne(t, b, b.QP, a, a.QP, back)
		require.Equal(t, efa.WC{ID: 1, Opcode: efa.WCRecv, QPN: b.QP.Num(), SrcQPN: a.QP.Num(), SrcAHN: back.Num()}, hear())
	})
}

func TestUnsolicitedWritesUseNoReceive(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		cfg := efatest.Config{QP: efa.QPConfig{UnsolicitedWriteRecv: true}}
		if r.path.cq != nil {
			cfg.CQEx = &efa.CQExConfig{Unsolicited: true}
			r.takesCQ(*cfg.CQEx, unsolicited)
		}
		if !r.orSkip().takesQP(cfg.QP, unsolicited) {
			return
		}
		a, b, toB := r.pair(cfg)
		require.Equal(t, r.path.cq != nil, b.CQ.Config().Unsolicited)
		copy(a.Buf, "unasked")
		require.NoError(t, b.QP.PostRecv(efa.Recv(9, b.SGE(100, 100))))
		room := b.QP.RecvRoom()
		require.NoError(t, a.QP.PostSend(slices.Repeat([]efa.SendWR{efa.Write(1, toB, b.MR.Remote(), a.SGE(0, 7)).WithImm(imm)}, 3)...))

		a.Complete(3)
		for _, wc := range b.Complete(3) {
			wc.SrcAHN = 0
			require.Equal(t, efa.WC{
				Opcode: efa.WCRecvRDMAWithImm, Flags: efa.WCWithImm, Imm: imm, ByteLen: 7, QPN: b.QP.Num(), SrcQPN: a.QP.Num(), Unsolicited: true,
			}, wc)
		}
		require.Equal(t, "unasked", string(b.Buf[:7]))
		require.Equal(t, room, b.QP.RecvRoom())

		require.NoError(t, a.QP.PostSend(efa.Send(2, toB)))
		a.Complete(1)
		wc := b.Complete(1)[0]
		require.EqualValues(t, 9, wc.ID)
		require.False(t, wc.Unsolicited)
	})
}

func TestDevicesOfAllKindsAndPathsReachEachOther(t *testing.T) {
	efatest.Fabric(t)
	old := efatest.NewNode(t, efatest.Config{Device: emulatedPlatforms[len(emulatedPlatforms)-1].devices[1]})
	eachPath(t, func(t *testing.T, r rig) {
		n := r.node(0, efatest.Config{})
		exchangeOne(t, n, n.QP, old, old.QP, n.Resolve(old).AH)
		exchangeOne(t, old, old.QP, n, n.QP, old.Resolve(n).AH)
		exchangeOne(t, n, n.QP, n, n.QP, n.Resolve(n).AH)
	})
}
