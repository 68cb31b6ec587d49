//go:build linux && cgo

package efasim_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

func errOf[T any](_ T, err error) error { return err }

func TestRegisterChecksAccess(t *testing.T) {
	const local, remoteRead, remoteWrite = verbs.AccessLocalWrite, verbs.AccessRemoteRead, verbs.AccessRemoteWrite
	for _, c := range []struct {
		device int
		access verbs.AccessFlags
		want   error
	}{
		{devC5n, 0, nil},
		{devC5n, local | verbs.AccessRelaxedOrdering, nil},
		{devC5n, remoteRead, syscall.EOPNOTSUPP},
		{devP4d, remoteRead, nil},
		{devP4d, local | remoteWrite, syscall.EOPNOTSUPP},
		{devP5, local | remoteRead | remoteWrite, nil},
		{devP5, remoteWrite, syscall.EINVAL},
		{devP5, local | verbs.AccessRemoteAtomic, syscall.EOPNOTSUPP},
		{devP5, verbs.AccessMWBind, syscall.EOPNOTSUPP},
		{devP5, verbs.AccessFlushPersistent << 1, syscall.EINVAL},
	} {
		mr, err := newHost(t, c.device).tryRegister(memory(t, page), c.access)
		if assert.ErrorIs(t, err, c.want, "%+v", c) && err == nil {
			require.NoError(t, verbs.DeregMR(mr))
		}
	}
}

func TestRegisterChecksTheMemory(t *testing.T) {
	h := newHost(t, devA)
	readOnly := mapped(t, -1, page, unix.PROT_READ)
	keep(t, verbs.DeregMR)(h.tryRegister(readOnly, 0))
	assert.ErrorIs(t, errOf(h.tryRegister(readOnly, verbs.AccessLocalWrite)), syscall.EFAULT)

	holed := memory(t, 3*page)
	require.NoError(t, unix.Mprotect(holed[page:2*page], unix.PROT_NONE))
	assert.ErrorIs(t, errOf(h.tryRegister(holed, 0)), syscall.EFAULT)
	assert.ErrorIs(t, errOf(verbs.RegMR(h.pd, page, page, 0)), syscall.EFAULT)
	assert.ErrorIs(t, errOf(h.tryRegister(holed[:0], 0)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(verbs.RegMRIOVA(h.pd, addressOf(holed), page, 1, 0)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(newHost(t, devTiny).tryRegister(memory(t, 2<<20), 0)), syscall.EINVAL)
}

func TestPageBudgetIsSharedAndReturned(t *testing.T) {
	one, other := newHost(t, devTiny), newHost(t, devTiny)
	mem := memory(t, 8*page)
	first := must(one.tryRegister(mem[1:6*page+1], 0)) // touches seven pages
	assert.ErrorIs(t, errOf(other.tryRegister(mem[:2*page], 0)), syscall.ENOMEM)
	require.NoError(t, verbs.DeregMR(first))
	keep(t, verbs.DeregMR)(other.tryRegister(mem, 0))
}

func TestLockedMemoryLimit(t *testing.T) {
	if ranInChild(t, efasim.Config{LockedMemory: 4 * page}) {
		return
	}
	a, b, mem := newHost(t, devA), newHost(t, devB), memory(t, 3*page)
	first := must(a.tryRegister(mem, 0))
	assert.ErrorIs(t, errOf(b.tryRegister(mem, 0)), syscall.ENOMEM, "one limit for the process, over all devices")
	require.NoError(t, verbs.DeregMR(first))
	keep(t, verbs.DeregMR)(b.tryRegister(mem, 0))
}

func limitLockedMemory(t *testing.T, bytes uint64) {
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
}

func TestRLimitBindsWhenAskedFor(t *testing.T) {
	if ranInChild(t, efasim.Config{EnforceRLimit: true}) {
		return
	}
	h, mem := newHost(t, devA), memory(t, 3*page)
	limitLockedMemory(t, 2*page)
	if unix.Mlock(mem) == nil { // the kernel exempts this process
		require.NoError(t, verbs.DeregMR(must(h.tryRegister(mem, 0))))
	}
	unprivileged(t)
	assert.ErrorIs(t, errOf(h.tryRegister(mem, 0)), syscall.ENOMEM)
	keep(t, verbs.DeregMR)(h.tryRegister(mem[:2*page], 0))
	limitLockedMemory(t, 0)
	assert.ErrorIs(t, errOf(h.tryRegister(mem, 0)), syscall.EPERM)
}

func TestAnOrdinaryUser(t *testing.T) {
	if ranInChild(t, efasim.Config{}) {
		return
	}
	n := newNode(t, devA, inState(verbs.QPStateReset))
	limitLockedMemory(t, page)
	unprivileged(t)
	n.register(16*page, 0) // RLIMIT_MEMLOCK does not bind by default
	qkey := func(qkey uint32) error {
		return n.move(verbs.QPStateInit, initMask, func(a *verbs.QPAttr) { a.QKey = qkey })
	}
	assert.ErrorIs(t, qkey(0x80000000), syscall.EPERM)
	assert.NoError(t, qkey(0x7fffffff))
}

func TestCreateCQ(t *testing.T) {
	h := newHost(t, devA)
	var attr verbs.DeviceAttr
	require.NoError(t, verbs.QueryDevice(h.ctx, &attr))
	assert.EqualValues(t, 128, h.newCQ(100, nil).CQE)
	assert.Equal(t, attr.MaxCQE, h.newCQ(attr.MaxCQE, nil).CQE)
	assert.ErrorIs(t, errOf(verbs.CreateCQ(h.ctx, attr.MaxCQE+1, nil, nil, 0)), syscall.EINVAL)
	if has(releaseCQEx) { // older releases round a negative size to 1
		assert.ErrorIs(t, errOf(verbs.CreateCQ(h.ctx, -1, nil, nil, 0)), syscall.EINVAL)
	}
	assert.ErrorIs(t, errOf(verbs.CreateCQ(h.ctx, 1, nil, nil, h.ctx.NumCompVectors)), syscall.EINVAL)
}

func TestNotificationRefusals(t *testing.T) {
	needs(t, releaseEvents)
	tiny := newHost(t, devTiny)
	assert.ErrorIs(t, errOf(verbs.CreateCQ(tiny.ctx, 1, nil, tiny.newChannel(), 0)), syscall.EOPNOTSUPP)
	h := newHost(t, devA)
	assert.ErrorIs(t, verbs.ReqNotifyCQ(h.newCQ(1, h.newChannel()), 1), syscall.EOPNOTSUPP)
}

func TestCreateQP(t *testing.T) {
	for name, c := range map[string]struct {
		device, release int
		edit            option
		want            error
	}{
		"RC":                 {devP5, releaseRNR, func(c *qpConfig) { c.QPType = verbs.QPTypeRC }, syscall.EOPNOTSUPP},
		"read on c5n":        {devC5n, 0, func(c *qpConfig) { c.SendOpsFlags |= verbs.QPExWithRDMARead }, syscall.EOPNOTSUPP},
		"write on p4d":       {devP4d, 0, func(c *qpConfig) { c.SendOpsFlags |= verbs.QPExWithRDMAWrite }, syscall.EOPNOTSUPP},
		"unsolicited on p4d": {devP4d, releaseUnsolicited, unsolicited, syscall.EOPNOTSUPP},
		"wide on p5":         {devP5, releaseWide, func(c *qpConfig) { c.efa.Flags = verbs.EFAQPFlagsInlineWrite }, syscall.EINVAL},
		"inline on p5":       {devP5, 0, func(c *qpConfig) { c.Cap.MaxInlineData = 33 }, syscall.EINVAL},
		"inline":             {devP5en, 0, func(c *qpConfig) { c.Cap.MaxInlineData = 81 }, syscall.EINVAL},
		"SQ":                 {devP5, 0, func(c *qpConfig) { c.Cap.MaxSendWR = 4097 }, syscall.EINVAL},
		"wide SQ": {devP5en, releaseWide, func(c *qpConfig) {
			c.Cap.MaxSendWR = 4096
			c.Cap.MaxInlineData = 80
		}, syscall.EINVAL},
		"RQ": {devP5, 0, func(c *qpConfig) {
			c.Cap.MaxRecvWR = 32769
			c.Cap.MaxRecvSGE = 1
		}, syscall.EINVAL},
		"RQ over its SGEs": {devP5, releaseWide, func(c *qpConfig) { c.Cap.MaxRecvWR = 32768/2 + 1 }, syscall.EINVAL},
		"send SGEs":        {devP5, 0, func(c *qpConfig) { c.Cap.MaxSendSGE = 3 }, syscall.EINVAL},
		"receive SGEs":     {devP5, 0, func(c *qpConfig) { c.Cap.MaxRecvSGE = 4 }, syscall.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			needs(t, c.release)
			h := newHost(t, c.device)
			assert.ErrorIs(t, errOf(h.tryQP(h.config(c.edit))), c.want)
		})
	}
}

func TestDepthsRoundUp(t *testing.T) {
	n := newNode(t, devA, func(c *qpConfig) {
		c.Cap.MaxSendWR = 100
		c.Cap.MaxRecvWR = 20
	})
	want := verbs.QPCap{MaxSendWR: 128, MaxRecvWR: 32, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInlineData: 32}
	assert.Equal(t, want, n.granted)
	assert.Equal(t, want, n.query().Cap)
	deepest := newNode(t, devP5, func(c *qpConfig) {
		c.Cap.MaxSendWR = 4096
		c.Cap.MaxRecvWR = 16384
	})
	assert.EqualValues(t, 16384, deepest.granted.MaxRecvWR)
}

func TestStateMachine(t *testing.T) {
	const reset, initial, rtr, rts, sqd, failed = verbs.QPStateReset, verbs.QPStateInit, verbs.QPStateRTR, verbs.QPStateRTS, verbs.QPStateSQD, verbs.QPStateErr
	legal := map[verbs.QPState][]verbs.QPState{
		reset: {reset, initial}, initial: {reset, initial, rtr, failed}, rtr: {reset, rts, failed},
		rts: {reset, rts, sqd, failed}, sqd: {reset, rts, sqd, failed}, failed: {reset, failed},
	}
	required := map[[2]verbs.QPState]verbs.QPAttrMask{{reset, initial}: initMask, {rtr, rts}: verbs.QPAttrSQPSN}
	for _, n := range []*node{newNode(t, devA), newNode(t, devA, ud)} {
		for from, targets := range legal {
			for to := reset; to <= failed; to++ {
				require.NoError(t, n.move(reset, 0))
				n.moveTo(from, -1)
				err, state := n.move(to, required[[2]verbs.QPState{from, to}]), n.query().QPState
				if name := fmt.Sprint(from, " to ", to); slices.Contains(targets, to) {
					assert.NoError(t, err, name)
					assert.Equal(t, to, state, name)
				} else {
					assert.ErrorIs(t, err, syscall.EINVAL, name)
					assert.Equal(t, from, state, name)
				}
			}
		}
	}
}

func TestModifyChecksItsMask(t *testing.T) {
	n := newNode(t, devA, inState(verbs.QPStateReset))
	const toInit, toRTR, toRTS = verbs.QPStateInit, verbs.QPStateRTR, verbs.QPStateRTS
	assert.ErrorIs(t, n.move(toInit, initMask|verbs.QPAttrAccessFlags), syscall.EOPNOTSUPP)
	assert.ErrorIs(t, n.move(toInit, initMask&^verbs.QPAttrQKey), syscall.EINVAL)
	assert.ErrorIs(t, n.move(toInit, initMask|verbs.QPAttrSQPSN), syscall.EINVAL)
	assert.ErrorIs(t, n.move(toInit, initMask, func(a *verbs.QPAttr) { a.PKeyIndex = 1 }), syscall.EOPNOTSUPP)
	// The kernel's core refuses a port before the driver, which would say EOPNOTSUPP.
	assert.ErrorIs(t, n.move(toInit, initMask, func(a *verbs.QPAttr) { a.PortNum = 2 }), syscall.EINVAL)
	require.NoError(t, n.move(toInit, initMask))
	assert.ErrorIs(t, n.move(toRTR, verbs.QPAttrRNRRetry), syscall.EINVAL)
	require.NoError(t, n.move(toRTR, verbs.QPAttrQKey|verbs.QPAttrPKeyIndex))
	assert.EqualValues(t, 7, n.query().RNRRetry)
	assert.ErrorIs(t, n.move(toRTS, 0), syscall.EINVAL)
	require.NoError(t, n.move(toRTS, verbs.QPAttrSQPSN|verbs.QPAttrCurState|verbs.QPAttrQKey|verbs.QPAttrRNRRetry,
		func(a *verbs.QPAttr) {
			a.SQPSN = 77
			a.QKey = 88
			a.RNRRetry = 3
		}))
	assert.ErrorIs(t, n.move(toRTS, verbs.QPAttrRNRRetry), syscall.EINVAL)
	got := n.query()
	assert.Equal(t, []uint32{77, 88, 3, 1}, []uint32{got.SQPSN, got.QKey, uint32(got.RNRRetry), uint32(got.PortNum)})
	assert.ErrorIs(t, verbs.QueryQP(n.qp, &got, verbs.QPAttrTimeout, new(verbs.QPInitAttr)), syscall.EOPNOTSUPP)

	datagram := newNode(t, devA, ud, inState(toRTR))
	assert.ErrorIs(t, datagram.move(toRTS, verbs.QPAttrSQPSN|verbs.QPAttrRNRRetry), syscall.EINVAL)
}

func TestCreateAH(t *testing.T) {
	a, b, far := newHost(t, devA), newHost(t, devB), newHost(t, devFar)
	unknown := b.gid
	unknown.Raw()[14] ^= 0xff
	assert.ErrorIs(t, errOf(a.tryAH(unknown)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(a.tryAH(far.gid)), syscall.EINVAL)
	assert.ErrorIs(t, errOf(verbs.CreateAH(a.pd, &verbs.AHAttr{GRH: verbs.GlobalRoute{DGID: b.gid}, PortNum: 1})), syscall.EINVAL)
}

func TestAHNumbers(t *testing.T) {
	if ranWithDefaults(t) {
		return
	}
	a, b := newHost(t, devA), newHost(t, devB)
	number := func(h *host, gid verbs.GID) uint16 { return ahNumber(t, keep(t, verbs.DestroyAH)(h.tryAH(gid))) }
	first := must(a.tryAH(a.gid))
	evicted := ahNumber(t, first)
	require.NoError(t, verbs.DestroyAH(first))
	assert.Equal(t, evicted, number(a, b.gid), "a number is reused")
	assert.Equal(t, evicted, number(a, b.gid), "one GID and PD, one number")
	assert.NotEqual(t, evicted, number(newHost(t, devA), b.gid), "another PD")
}

func TestSendRefusals(t *testing.T) {
	a, b, toB := pair(t)
	good, sge := send(1, toB, a.sge(0, 8)), a.sge(0, 1)
	with := func(flags verbs.SendFlags) request { r := good; r.flags = flags; return r }
	for name, bad := range map[string]request{
		"unsignaled": with(verbs.SendSignaled), "fence": with(verbs.SendFence), "solicited": with(verbs.SendSolicited),
		"three SGEs": send(1, toB, sge, sge, sge), "33 inline bytes": good.inlining(make([]byte, 33)),
	} {
		assert.ErrorIs(t, a.tryPost(good, bad), syscall.EINVAL, name)
	}
	assert.ErrorIs(t, a.tryPost(slices.Repeat([]request{good}, int(a.granted.MaxSendWR)+1)...), syscall.ENOMEM)
	works(a, b, toB) // none of those batches left a request behind
	assert.ErrorIs(t, a.newNode(inState(verbs.QPStateRTR)).tryPost(good), syscall.EINVAL)
}

func TestASlotReturnsOnlyWhenPolled(t *testing.T) {
	a, b, toB := pair(t)
	r := read(1, toB, b.at(0), a.sge(0, 8))
	a.post(slices.Repeat([]request{r}, int(a.granted.MaxSendWR))...)
	drain()
	assert.ErrorIs(t, a.tryPost(r), syscall.ENOMEM)
	a.ok(1)
	assert.NoError(t, a.tryPost(r))
}

func TestReceiveRefusals(t *testing.T) {
	a, b, toB := pair(t)
	sge := b.sge(0, 64)
	assert.ErrorIs(t, b.newNode(inState(verbs.QPStateReset)).tryRecv(1, sge), syscall.EINVAL)
	assert.ErrorIs(t, b.newNode(inState(verbs.QPStateErr)).tryRecv(1, sge), syscall.EINVAL)
	assert.ErrorIs(t, b.tryRecv(1, sge, sge, sge), syscall.EINVAL)
	for _, id := range count(int(b.granted.MaxRecvWR)) {
		b.recv(id, sge)
	}
	assert.ErrorIs(t, b.tryRecv(99, sge), syscall.ENOMEM)
	a.post(send(1, toB, a.sge(0, 8)))
	b.ok(0)
}

func TestAReceiveLengthHas16Bits(t *testing.T) {
	a, b, toB := pair(t)
	b.recv(1, b.register(1<<16, verbs.AccessLocalWrite).sge(0, 1<<16))
	a.post(send(2, toB, a.sge(0, 8)))
	if has(57) { // clamps it; older releases cut it to 0
		b.ok(1)
	} else {
		b.ends(1, efasim.TooLong)
	}
}

func TestAnExhaustedDevice(t *testing.T) {
	one, other := newHost(t, devTiny), newHost(t, devTiny)
	assert.ErrorIs(t, errOf(verbs.AllocPD(one.ctx)), syscall.ENOMEM)
	a, b := one.newNode(), other.newNode()
	assert.ErrorIs(t, errOf(verbs.CreateCQ(one.ctx, 1, nil, nil, 0)), syscall.ENOMEM)
	assert.ErrorIs(t, errOf(one.tryQP(one.config(on(a.cq)))), syscall.ENOMEM)
	a.resolve(b)
	b.resolve(a)
	assert.ErrorIs(t, errOf(one.tryAH(newHost(t, devA).gid)), syscall.ENOMEM)

	freed := b.qp.QPNum
	require.NoError(t, b.destroy())
	assert.Equal(t, freed%2, keep(t, verbs.DestroyQP)(one.tryQP(one.config(on(a.cq)))).QPNum%2, "a slot is reused")
}

func TestTooManyMRs(t *testing.T) {
	h := newHost(t, devTiny)
	for range 3 {
		h.register(page, 0)
	}
	assert.ErrorIs(t, errOf(h.tryRegister(memory(t, page), 0)), syscall.ENOMEM)
}

func TestParentsAreBusy(t *testing.T) {
	a, b, toB := pair(t)
	assert.ErrorIs(t, verbs.DeallocPD(a.pd), syscall.EBUSY)
	if has(48) { // before which libefa unmaps the CQ first, and the next poll crashes
		assert.ErrorIs(t, verbs.DestroyCQ(a.cq), syscall.EBUSY)
	}
	works(a, b, toB)
}
