//go:build kernel

package kerneltest

import (
	"net/netip"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const (
	roceDevice  = "rxe0"
	roceAddress = "192.0.2.1"
	rocePort    = 1
	roceBuffer  = 64 << 10
	roceDepth   = 16

	remoteAccess = verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
)

// roce is an open Soft-RoCE device.
type roce struct {
	ctx      *verbs.Context
	gid      verbs.GID
	gidIndex uint8
}

// addSoftRoCE gives the guest a Soft-RoCE device for the length of the test, on an interface with no link to outside.
func addSoftRoCE(t *testing.T) {
	run(t, "modprobe", "-a", "crc32_generic", "rdma_rxe", "dummy")
	run(t, "ip", "link", "add", "roce0", "up", "type", "dummy")
	t.Cleanup(func() { run(t, "ip", "link", "delete", "roce0") })
	run(t, "ip", "address", "add", roceAddress+"/24", "dev", "roce0")
	run(t, "rdma", "link", "add", roceDevice, "type", "rxe", "netdev", "roce0")
	t.Cleanup(func() { run(t, "rdma", "link", "delete", roceDevice) })
}

func openSoftRoCE(t *testing.T) *roce {
	var count int32
	list := efatest.Must(verbs.GetDeviceList(&count))(t)
	defer func() { require.NoError(t, verbs.FreeDeviceList(list)) }()
	r := &roce{}
	for _, device := range unsafe.Slice(list, count) {
		if efatest.Must(verbs.GetDeviceName(device))(t) == roceDevice {
			r.ctx = own(t, efatest.Must(verbs.OpenDevice(device))(t), verbs.CloseDevice)
		}
	}
	require.NotNil(t, r.ctx, "libibverbs does not list "+roceDevice)

	var table [8]verbs.GIDEntry
	for _, entry := range table[:efatest.Must(verbs.QueryGIDTable(r.ctx, &table[0], uint64(len(table)), 0))(t)] {
		if *entry.GID.Raw() == netip.MustParseAddr(roceAddress).As16() {
			require.Equal(t, verbs.GIDTypeRoCEV2, entry.GIDType)
			r.gid = entry.GID
			r.gidIndex = uint8(entry.GIDIndex)
			return r
		}
	}
	require.FailNow(t, "no GID holds "+roceAddress)
	return nil
}

// own has the test destroy an object when it ends.
func own[T any](t *testing.T, object *T, destroy func(*T) error) *T {
	t.Cleanup(func() { require.NoError(t, destroy(object)) })
	return object
}

// rcEnd is one end of a reliable connection, with a PD, a CQ and a buffer of its own.
type rcEnd struct {
	*roce
	t   *testing.T
	pd  *verbs.PD
	cq  *verbs.CQ
	mr  *verbs.MR
	qp  *verbs.QP
	buf []byte
}

// newEnd makes an end that has no QP yet.
func (r *roce) newEnd(t *testing.T) *rcEnd {
	e := &rcEnd{roce: r, t: t, buf: make([]byte, roceBuffer)}
	var pinner runtime.Pinner
	pinner.Pin(&e.buf[0])
	t.Cleanup(pinner.Unpin)
	e.pd = own(t, efatest.Must(verbs.AllocPD(r.ctx))(t), verbs.DeallocPD)
	e.cq = own(t, efatest.Must(verbs.CreateCQ(r.ctx, 4*roceDepth, nil, nil, 0))(t), verbs.DestroyCQ)
	const access = verbs.AccessLocalWrite | verbs.AccessMWBind | remoteAccess
	e.mr = own(t, efatest.Must(verbs.RegMR(e.pd, uintptr(e.addr(0)), roceBuffer, access))(t), verbs.DeregMR)
	return e
}

// withQP returns a copy of e with a new QP, whose receives come from srq unless that is nil.
func (e rcEnd) withQP(srq *verbs.SRQ) *rcEnd {
	e.qp = own(e.t, efatest.Must(verbs.CreateQPEx(e.ctx, &verbs.QPInitAttrEx{
		SendCQ: e.cq, RecvCQ: e.cq, SRQ: srq, QPType: verbs.QPTypeRC, SQSigAll: 1,
		Cap:      verbs.QPCap{MaxSendWR: roceDepth, MaxRecvWR: roceDepth, MaxSendSGE: 1, MaxRecvSGE: 1},
		CompMask: verbs.QPInitAttrPD | verbs.QPInitAttrSendOpsFlags, PD: e.pd,
		SendOpsFlags: verbs.QPExWithAtomicCmpAndSwp,
	}))(e.t), verbs.DestroyQP)
	return &e
}

// connect takes the QP to RTS. Its own packets are numbered from 0.
func (e *rcEnd) connect(gid verbs.GID, qpn, psn uint32) {
	require.NoError(e.t, verbs.ModifyQP(e.qp,
		&verbs.QPAttr{QPState: verbs.QPStateInit, PortNum: rocePort, QPAccessFlags: remoteAccess},
		verbs.QPAttrState|verbs.QPAttrPKeyIndex|verbs.QPAttrPort|verbs.QPAttrAccessFlags))
	require.NoError(e.t, verbs.ModifyQP(e.qp,
		&verbs.QPAttr{
			QPState: verbs.QPStateRTR, PathMTU: verbs.MTU1024, DestQPNum: qpn, RQPSN: psn, MaxDestRdAtomic: 1, MinRNRTimer: 12,
			AHAttr: verbs.AHAttr{IsGlobal: 1, PortNum: rocePort, GRH: verbs.GlobalRoute{DGID: gid, SGIDIndex: e.gidIndex, HopLimit: 1}},
		},
		verbs.QPAttrState|verbs.QPAttrAV|verbs.QPAttrPathMTU|verbs.QPAttrDestQPN|verbs.QPAttrRQPSN|verbs.QPAttrMaxDestRdAtomic|verbs.QPAttrMinRNRTimer))
	require.NoError(e.t, verbs.ModifyQP(e.qp,
		&verbs.QPAttr{QPState: verbs.QPStateRTS, Timeout: 20, RetryCnt: 7, RNRRetry: 7, MaxRdAtomic: 1},
		verbs.QPAttrState|verbs.QPAttrTimeout|verbs.QPAttrRetryCnt|verbs.QPAttrRNRRetry|verbs.QPAttrSQPSN|verbs.QPAttrMaxQPRdAtomic))
}

func connect(a, b *rcEnd) {
	a.connect(b.gid, b.qp.QPNum, 0)
	b.connect(a.gid, a.qp.QPNum, 0)
}

func (r *roce) pair(t *testing.T) (a, b *rcEnd) {
	a, b = r.newEnd(t).withQP(nil), r.newEnd(t).withQP(nil)
	connect(a, b)
	return a, b
}

func (e *rcEnd) addr(offset int) uint64 { return uint64(uintptr(unsafe.Pointer(&e.buf[offset]))) }

func (e *rcEnd) sge(offset, length int) *verbs.SGE {
	return &verbs.SGE{Addr: e.addr(offset), Length: uint32(length), LKey: e.mr.LKey}
}

func (e *rcEnd) postRecv(id uint64, dst *verbs.SGE) {
	require.NoError(e.t, verbs.PostRecv(e.qp, &verbs.RecvWR{WRID: id, SGList: dst, NumSGE: 1}, new(*verbs.RecvWR)))
}

func (e *rcEnd) postSend(wr *verbs.SendWR) {
	require.NoError(e.t, verbs.PostSend(e.qp, wr, new(*verbs.SendWR)))
}

func request(op verbs.WROpcode, local *verbs.SGE) *verbs.SendWR {
	return &verbs.SendWR{Opcode: op, SGList: local, NumSGE: 1}
}

func rdmaRequest(op verbs.WROpcode, local *verbs.SGE, addr uint64, rkey uint32) *verbs.SendWR {
	wr := request(op, local)
	*wr.WR.RDMA() = verbs.SendWRWRRDMA{RemoteAddr: addr, RKey: rkey}
	return wr
}

// next waits for one completion, which may be a failure.
func (e *rcEnd) next() (wc verbs.WC) {
	e.t.Helper()
	for ctx := efatest.Context(e.t); efatest.Must(verbs.PollCQ(e.cq, 1, &wc))(e.t) == 0; time.Sleep(time.Millisecond) {
		require.NoError(e.t, ctx.Err(), "no completion")
	}
	return wc
}

// complete waits for one completion, and requires that it is a success of op.
func (e *rcEnd) complete(op verbs.WCOpcode) verbs.WC {
	e.t.Helper()
	wc := e.next()
	require.Equal(e.t, verbs.WCSuccess, wc.Status)
	require.Equal(e.t, op, wc.Opcode)
	return wc
}
