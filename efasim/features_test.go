//go:build linux && cgo

package efasim_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

func TestProfilesShowTheirCapabilities(t *testing.T) {
	const r, w, u = verbs.EFADeviceAttrCapsRDMARead, verbs.EFADeviceAttrCapsRDMAWrite, verbs.EFADeviceAttrCapsUnsolicitedWriteRecv
	const c = verbs.EFADeviceAttrCapsCompCntr
	var known verbs.EFADeviceCaps
	for caps, release := range map[verbs.EFADeviceCaps]int{r: 0, w: releaseWrite, u: releaseUnsolicited, c: releaseCounters} {
		if has(release) {
			known |= caps
		}
	}
	for device, want := range map[int]struct {
		part uint32
		caps verbs.EFADeviceCaps
	}{devC5n: {0xefa0, 0}, devP4d: {0xefa0, r}, devP5: {0xefa1, r | w | u}, devP5en: {0xefa2, r | w | u | c}, devA: {0xefa3, r | w | u | c}} {
		fabric(t)
		h := newHost(t, device)
		var attr verbs.DeviceAttr
		var port verbs.PortAttr
		require.NoError(t, verbs.QueryDevice(h.ctx, &attr))
		require.NoError(t, verbs.QueryPort(h.ctx, 1, &port))
		assert.Equal(t, want.caps&known, h.attr.DeviceCaps&(r|w|u|c), h.name)
		assert.Equal(t, []uint32{0x1d0f, want.part, 8928}, []uint32{attr.VendorID, attr.VendorPartID, port.MaxMsgSz})
		assert.Equal(t, []int32{256, 512, 256, 1024, 32768, 262144, 4096},
			[]int32{attr.MaxQP, attr.MaxCQ, attr.MaxPD, attr.MaxAH, attr.MaxCQE, attr.MaxMR, attr.MaxQPWR})
		assert.Equal(t, must(verbs.GetDeviceGUID(h.ctx.Device)), attr.NodeGUID)
		assert.Equal(t, verbs.PortActive, port.State)
		assert.Equal(t, verbs.MTU4096, port.ActiveMTU)
		assert.ErrorIs(t, verbs.QueryPort(h.ctx, 2, &port), syscall.EINVAL)
		pci := must(filepath.EvalSymlinks(filepath.Join(unix.ByteSliceToString(h.ctx.Device.IBDevPath[:]), "device")))
		assert.Regexp(t, `/0000:1\d:00\.0$`, pci)
		assert.Equal(t, "0\n", string(must(os.ReadFile(pci+"/numa_node"))))
	}
}

func (h *host) newChannel() *verbs.CompChannel {
	return keep(h.t, verbs.DestroyCompChannel)(verbs.CreateCompChannel(h.ctx))
}

func nextEvent(t *testing.T, channel *verbs.CompChannel) (cq *verbs.CQ) {
	require.True(t, readable(channel.FD, patience))
	require.NoError(t, verbs.GetCQEvent(channel, &cq, new(unsafe.Pointer)))
	require.NoError(t, verbs.AckCQEvents(cq, 1))
	return cq
}

func TestOneEventForEachArm(t *testing.T) {
	needs(t, releaseEvents)
	h := newHost(t, devA)
	channel := h.newChannel()
	a := h.newNode(on(h.newCQ(64, channel)))
	complete := func() {
		a.post(read(1, a.resolve(a), a.at(0), a.sge(8, 8)))
		drain()
	}
	complete()
	assert.False(t, readable(channel.FD, 0), "not armed")
	for range 5 { // the doorbell counts events in two bits
		require.NoError(t, verbs.ReqNotifyCQ(a.cq, 0))
		assert.Equal(t, a.cq, nextEvent(t, channel), "armed with a completion unread")
		require.NoError(t, verbs.ReqNotifyCQ(a.cq, 0))
		drain()
		require.False(t, readable(channel.FD, 0), "that completion has been announced")
		complete()
		assert.Equal(t, a.cq, nextEvent(t, channel), "armed before a completion")
		complete()
		assert.False(t, readable(channel.FD, 0), "not armed again")
	}
	a.poll()
	require.NoError(t, verbs.ReqNotifyCQ(a.cq, 0))
	drain()
	assert.False(t, readable(channel.FD, 0), "nothing unread")
	complete()
	assert.Equal(t, a.cq, nextEvent(t, channel))
}

func TestAPollDoesNotLoseAnArm(t *testing.T) {
	needs(t, releaseEvents)
	f, h := paused(t), newHost(t, devA)
	channel := h.newChannel()
	a := h.newNode(on(h.newCQ(64, channel)))
	r := read(1, a.resolve(a), a.at(0), a.sge(8, 8))
	a.post(r)
	f.Drain()
	require.NoError(t, verbs.ReqNotifyCQ(a.cq, 0))
	a.ok(1) // overwrites the doorbell
	a.post(r)
	f.Drain()
	assert.Equal(t, a.cq, nextEvent(t, channel))
}

func TestDestroyTakesBackUnreadEvents(t *testing.T) {
	needs(t, releaseEvents)
	f, h := fabric(t), newHost(t, devA)
	channel := h.newChannel()
	gone := h.newNode(on(must(verbs.CreateCQ(h.ctx, 8, nil, channel, 0))))
	kept := h.newNode(on(h.newCQ(8, channel)))
	for _, n := range []*node{gone, kept} {
		require.NoError(t, verbs.ReqNotifyCQ(n.cq, 0))
		n.post(read(1, n.resolve(n), n.at(0), n.sge(8, 8)))
		f.Drain()
	}
	require.NoError(t, f.RaiseEvent(h.name, gone.qp.QPNum, verbs.EventQPFatal))
	require.NoError(t, f.RaiseEvent(h.name, gone.qp.QPNum, verbs.EventCQErr))
	require.NoError(t, gone.destroy()) // would wait for ever for an acknowledgement
	require.NoError(t, verbs.DestroyCQ(gone.cq))
	assert.Equal(t, kept.cq, nextEvent(t, channel))
	assert.False(t, readable(channel.FD, 0))
	assert.False(t, readable(h.ctx.AsyncFD, 0))
}

func (h *host) asyncEvent(want verbs.EventType) *verbs.AsyncEventElement {
	var event verbs.AsyncEvent
	require.True(h.t, readable(h.ctx.AsyncFD, patience))
	require.NoError(h.t, verbs.GetAsyncEvent(h.ctx, &event))
	require.NoError(h.t, verbs.AckAsyncEvent(&event))
	require.Equal(h.t, want, event.EventType)
	return &event.Element
}

func TestAsyncEvents(t *testing.T) {
	f := fabric(t)
	a, second, b := newNode(t, devA), newHost(t, devA), newHost(t, devB)
	require.NoError(t, f.RaiseEvent(a.name, efasim.AnyQP, verbs.EventPortErr))
	require.NoError(t, f.RaiseEvent(a.name, a.qp.QPNum, verbs.EventSQDrained))
	require.NoError(t, f.RaiseEvent(a.name, a.qp.QPNum, verbs.EventCQErr))
	assert.EqualValues(t, 1, *a.asyncEvent(verbs.EventPortErr).PortNum())
	assert.Equal(t, a.qp, *a.asyncEvent(verbs.EventSQDrained).QP())
	assert.Equal(t, a.cq, *a.asyncEvent(verbs.EventCQErr).CQ())
	second.asyncEvent(verbs.EventPortErr)
	assert.False(t, readable(second.ctx.AsyncFD, 0))
	assert.False(t, readable(b.ctx.AsyncFD, 0))
}

func (h *host) tryCQEx(efa verbs.EFACQInitAttr) (*verbs.CQEx, error) {
	return verbs.EFACreateCQ(h.ctx, &verbs.CQInitAttrEx{CQE: 128, WCFlags: verbs.WCStandardFlags}, &efa, sizeOf(&efa))
}

func (h *host) newCQEx(efa verbs.EFACQInitAttr) *verbs.CQEx {
	return keep(h.t, func(cq *verbs.CQEx) error { return verbs.DestroyCQ(verbs.CQExToCQ(cq)) })(h.tryCQEx(efa))
}

// inspect lends the next completion of an extended CQ.
func inspect(t *testing.T, cq *verbs.CQEx, look func(*verbs.EFACQ)) {
	require.Eventually(t, func() bool { return verbs.StartPoll(cq, new(verbs.PollCQAttr)) == nil }, patience, 1e6)
	assert.Equal(t, verbs.WCSuccess, cq.Status)
	look(must(verbs.EFACQFromCQEx(cq)))
	require.NoError(t, verbs.EndPoll(cq))
}

func TestSenderGIDComesOnlyWithoutAnAH(t *testing.T) {
	needs(t, releaseCQEx)
	a, h := newNode(t, devA), newHost(t, devB)
	cq := h.newCQEx(verbs.EFACQInitAttr{WCFlags: verbs.EFAWCExWithSGID})
	b := h.newNode(on(verbs.CQExToCQ(cq)))
	for _, known := range []bool{false, true} {
		b.recv(1, b.sge(0, 8))
		a.post(send(2, a.resolve(b)))
		inspect(t, cq, func(efa *verbs.EFACQ) {
			var gid verbs.GID
			if err := verbs.EFAWCReadSGID(efa, &gid); known {
				assert.ErrorIs(t, err, syscall.ENOENT)
			} else if assert.NoError(t, err) {
				assert.Equal(t, a.gid, gid)
			}
		})
		b.resolve(a)
	}
}

func TestUnsolicitedWritesTakeNoReceive(t *testing.T) {
	needs(t, releaseUnsolicited)
	a, h := newNode(t, devA, unsolicited), newHost(t, devB)
	cq := h.newCQEx(verbs.EFACQInitAttr{WCFlags: verbs.EFAWCExWithIsUnsolicited})
	b := h.newNode(on(verbs.CQExToCQ(cq)), unsolicited)
	b.resolve(a)
	a.post(write(1, a.resolve(b), b.at(0), a.sge(0, 100)).withImm(7))
	a.ok(1)
	inspect(t, cq, func(efa *verbs.EFACQ) {
		assert.True(t, must(verbs.EFAWCIsUnsolicited(efa)))
		assert.Zero(t, cq.WRID)
		assert.Equal(t, []uint32{100, 7}, []uint32{must(verbs.WCReadByteLen(cq)), must(verbs.WCReadImmData(cq))})
	})
	assert.Equal(t, a.mem[:100], b.mem[:100])
	works(a, b, a.resolve(b))
}

func (n *node) rings() (sq, rq verbs.EFAWQAttr) {
	require.NoError(n.t, verbs.EFAQueryQPWQs(n.qp, &sq, &rq, sizeOf(&sq)))
	return sq, rq
}

func TestWideRequestsWithBothIDWidths(t *testing.T) {
	needs(t, releaseCounters)
	fabric(t)
	for device, caps := range map[int]verbs.EFAWQCaps{devP5en: 0, devA: verbs.EFAWQCaps64BitReqID} {
		a := newNode(t, device, func(c *qpConfig) {
			c.Cap.MaxInlineData = 80
			c.efa.Flags = verbs.EFAQPFlagsInlineWrite
		})
		b := newNode(t, devB)
		b.resolve(a)
		sq, _ := a.rings()
		assert.Equal(t, []uint32{128, 8, uint32(caps)}, []uint32{sq.EntrySize, sq.MaxBatch, uint32(sq.Caps)})

		const id = 0xfedcba9876543210
		b.recv(1, b.sge(0, 80))
		a.post(send(id, a.resolve(b)).inlining(a.mem[:80]))
		a.ok(id)
		a.post(write(id+1, a.resolve(b), b.at(80)).inlining(a.mem[80:160]))
		a.ok(id + 1)
		a.post(write(id+2, a.resolve(b), b.at(160), a.sge(160, 40)))
		a.ok(id + 2)
		assert.Equal(t, a.mem[:200], b.mem[:200])
	}
}

func TestDMABufRegion(t *testing.T) {
	needs(t, releaseDMABuf)
	fabric(t)
	a, b, toB := pair(t)
	const offset, iova = page + 4, 0x7000_0000_0004
	fd, mem := memfd(t, 3*page)
	try := func(offset, length, iova uint64, fd int32) (*verbs.MR, error) {
		return verbs.RegDMABufMR(b.pd, offset, length, iova, fd, b.access())
	}
	assert.ErrorIs(t, errOf(try(offset, 100, iova+1, fd)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(try(offset, 2*page, iova, fd)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(try(offset, 100, iova, b.ctx.AsyncFD)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(try(offset, 100, iova, 1<<20)), syscall.EBADF)

	lent := must(unix.Dup(int(fd)))
	mr := keep(t, verbs.DeregMR)(try(offset, 100, iova, int32(lent)))
	require.NoError(t, unix.Close(lent))
	b.recv(1, verbs.SGE{Addr: iova + 10, Length: 90, LKey: mr.LKey})
	a.post(send(2, toB, a.sge(0, 90)))
	a.ok(2)
	assert.Equal(t, slices.Concat(make([]byte, offset+10), a.mem[:90], make([]byte, 2*page-104)), mem)
	a.post(read(3, toB, remote{iova + 10, mr.RKey}, a.sge(100, 90)))
	a.ok(3)
	assert.Equal(t, a.mem[:90], a.mem[100:190])
	a.post(read(4, toB, remote{iova + 10, mr.RKey}, a.sge(100, 91)))
	a.ends(4, efasim.BadRKey)

	require.NoError(t, unix.Ftruncate(int(fd), 0))
	a.post(read(5, toB, remote{iova, mr.RKey}, a.sge(100, 90)))
	a.ends(5, efasim.BadRKey)
}

func TestQueryMR(t *testing.T) {
	needs(t, releaseQueryMR)
	h := newHost(t, devP4d)
	fd, _ := memfd(t, page)
	validity := func(mr *verbs.MR) verbs.EFAMRAttrValidity {
		var attr verbs.EFAMRAttr
		require.NoError(t, verbs.EFAQueryMR(mr, &attr, sizeOf(&attr)))
		return attr.ICIDValidity
	}
	assert.Zero(t, validity(h.register(page, 0).MR))
	assert.Equal(t, verbs.EFAMRAttrValidityRecvICID|verbs.EFAMRAttrValidityRDMAReadICID,
		validity(keep(t, verbs.DeregMR)(verbs.RegDMABufMR(h.pd, 0, page, 0, fd, 0))))
}

func TestCQInADMABuf(t *testing.T) {
	needs(t, releaseRings)
	fabric(t)
	a, h := newNode(t, devA), newHost(t, devB)
	fd, mem := memfd(t, 2*page)
	in := func(length uint64) verbs.EFACQInitAttr {
		return verbs.EFACQInitAttr{
			Flags:        verbs.EFACQInitFlagsExtMemDMABuf,
			ExtMemDMABuf: verbs.EFACQInitAttrExtMemDMABuf{Buffer: &mem[page], Length: length, Offset: page, FD: fd},
		}
	}
	assert.ErrorIs(t, errOf(h.tryCQEx(in(page-1))), syscall.EINVAL)
	b := h.newNode(on(verbs.CQExToCQ(h.newCQEx(in(page)))))
	for range 130 { // more than a lap
		works(a, b, a.resolve(b))
	}
	assert.Equal(t, make([]byte, page), mem[:page])
	assert.False(t, bytes.Equal(make([]byte, page), mem[page:]))
}

func TestCounters(t *testing.T) {
	needs(t, releaseCounters)
	assert.ErrorIs(t, errOf(verbs.CreateCompCntr(newHost(t, devP5).ctx, new(verbs.CompCntrInitAttr))), syscall.EOPNOTSUPP)
	ha, hb := newHost(t, devA), newHost(t, devB)
	var caps verbs.CompCntrCaps
	require.NoError(t, verbs.QueryCompCntrCaps(ha.ctx, &caps))
	assert.NotZero(t, caps.SupportedQPAttachOps&verbs.QPAttachCompCntrOpRemoteRDMAWrite)

	fd, mem := memfd(t, page)
	external := verbs.EFACompCntrInitAttr{
		Flags:          verbs.EFACompCntrInitWithCompExternalMem,
		CompCntrExtMem: verbs.EFAMemoryLocation{Type: verbs.EFAMemoryLocationDMABuf, DMABuf: verbs.EFADMABufLocation{Offset: 64, FD: fd}},
	}
	out := keep(t, verbs.DestroyCompCntr)(verbs.CreateCompCntr(ha.ctx, new(verbs.CompCntrInitAttr)))
	in := keep(t, verbs.DestroyCompCntr)(verbs.EFACreateCompCntr(hb.ctx, new(verbs.CompCntrInitAttr), &external, sizeOf(&external)))
	a, b := ha.newNode(inState(verbs.QPStateReset)), hb.newNode(inState(verbs.QPStateReset))
	attach := func(n *node, counter *verbs.CompCntr, ops verbs.QPAttachCompCntrOp) error {
		return verbs.QPAttachCompCntr(n.qp, counter, &verbs.QPAttachCompCntrAttr{OpMask: ops})
	}
	require.NoError(t, attach(a, out, verbs.QPAttachCompCntrOpSend|verbs.QPAttachCompCntrOpRDMAWrite))
	require.NoError(t, attach(b, in, verbs.QPAttachCompCntrOpRecv|verbs.QPAttachCompCntrOpRemoteRDMAWrite))
	assert.ErrorIs(t, attach(a, out, verbs.QPAttachCompCntrOpSend|verbs.QPAttachCompCntrOpRDMARead), syscall.EBUSY)
	assert.ErrorIs(t, verbs.DestroyCompCntr(out), syscall.EBUSY)
	a.moveTo(verbs.QPStateRTS, -1)
	b.moveTo(verbs.QPStateRTS, -1)
	assert.ErrorIs(t, attach(a, out, verbs.QPAttachCompCntrOpRDMARead), syscall.EINVAL)

	require.NoError(t, verbs.SetCompCntr(out, 100))
	require.NoError(t, verbs.IncErrCompCntr(out, 10))
	toB := a.resolve(b)
	b.resolve(a)
	b.recv(1, b.sge(0, 8))
	a.post(send(2, toB), write(3, toB, b.at(8), a.sge(0, 8)), write(4, toB, b.at(-1), a.sge(0, 8)), read(5, toB, b.at(64), a.sge(64, 8)))
	drain()
	var done, failed uint64
	require.NoError(t, verbs.ReadCompCntr(out, &done))
	require.NoError(t, verbs.ReadErrCompCntr(out, &failed))
	assert.Equal(t, []uint64{102, 11, 2}, []uint64{done, failed, binary.LittleEndian.Uint64(mem[64:])})
}

func TestGarbageInTheSendRing(t *testing.T) {
	needs(t, releaseRings)
	fabric(t)
	a, b, toB := pair(t)
	sq, _ := a.rings()
	entries := unsafe.Slice(sq.Buffer, sq.EntrySize*sq.NumEntries)
	for i, c := range []struct {
		offset int
		flip   byte
		want   efasim.VendorError
	}{
		{2, 0x80, efasim.InternalError}, // not a descriptor
		{3, 0x01, efasim.InternalError}, // of the last lap
		{6, 0xf0, efasim.InternalError}, // 241 SGEs
		{2, 0x07, efasim.BadOperation},
		{13, 0x7f, efasim.BadAH},
	} {
		require.NoError(t, a.move(verbs.QPStateSQD, 0)) // in which the device fetches nothing
		a.post(send(1, toB, a.sge(0, 8)))
		entries[i*int(sq.EntrySize)+c.offset] ^= c.flip
		require.NoError(t, a.move(verbs.QPStateRTS, 0))
		a.ends(1, c.want)
	}
	works(a, b, toB)
}

func TestGarbageInADoorbellFailsOnlyThatQP(t *testing.T) {
	needs(t, releaseRings)
	if ranWithDefaults(t) {
		return
	}
	a, b, toB := pair(t)
	sender, receiver, malformed := a.newNode(), b.newNode(), b.newNode()
	sender.recv(1, sender.sge(0, 8))
	sq, _ := sender.rings()
	*sq.Doorbell = 0xdeadbeef
	assert.Equal(t, sender.qp, *a.asyncEvent(verbs.EventQPFatal).QP())
	sender.ends(1, efasim.Flushed)
	assert.Equal(t, verbs.QPStateErr, sender.query().QPState)

	for n, doorbell := range map[*node]uint32{receiver: 0xdeadbeef, malformed: 1} {
		_, rq := n.rings()
		*rq.Doorbell = doorbell
		a.post(send(2, a.resolve(n)))
		a.ends(2, efasim.NoSuchQP)
		assert.Equal(t, n.qp, *b.asyncEvent(verbs.EventQPFatal).QP())
	}
	works(a, b, toB)
}

func TestGarbageInACommand(t *testing.T) {
	fabric(t)
	a, b, toB := pair(t)
	pd := *a.pd
	for handle, want := range map[uint32]error{a.cq.Handle: syscall.EINVAL, 1 << 30: syscall.ENOENT} {
		pd.Handle = handle
		assert.ErrorIs(t, errOf(verbs.RegMR(&pd, addressOf(a.mem), page, 0)), want)
	}
	works(a, b, toB)
}
