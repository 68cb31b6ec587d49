//go:build linux && cgo

package efasim_test

import (
	"bytes"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// ranWithDefaults is like ranInChild, on a fabric that the environment has not changed.
func ranWithDefaults(t *testing.T) bool {
	for _, name := range []string{"EFASIM_FLUSH", "EFASIM_QPN", "EFASIM_RDMA_QKEY", "EFASIM_SECOND_AH"} {
		t.Setenv(name, "")
	}
	return ranInChild(t, efasim.Config{})
}

func TestErrFlushesRequestsAndReceives(t *testing.T) {
	if ranWithDefaults(t) {
		return
	}
	a, _, toB := pair(t)
	a.recv(1, a.sge(0, 8))
	a.recv(2, a.sge(0, 8), a.sge(8, 8))
	a.post(send(3, toB), send(4, toB))
	require.NoError(t, a.move(verbs.QPStateErr, 0))
	wcs := []verbs.WC{a.next(), a.next(), a.next(), a.next()}
	assert.ElementsMatch(t, []uint64{1, 2, 3, 4}, ids(wcs))
	for _, wc := range wcs {
		assert.Equal(t, verbs.WCWRFlushErr, wc.Status)
		assert.EqualValues(t, efasim.Flushed, wc.VendorErr)
		assert.Equal(t, wc.WRID <= 2, wc.Opcode == verbs.WCRecv)
	}
}

func TestDestroyCancelsInSilence(t *testing.T) {
	if ranWithDefaults(t) {
		return
	}
	f := paused(t)
	a, b, toB := pair(t)
	b.recv(1, b.sge(0, 8))
	a.post(send(2, toB))
	f.Pause()
	require.NoError(t, a.destroy())
	assert.Zero(t, f.Drain())
	assert.Empty(t, a.poll())
	assert.Empty(t, b.poll())
}

func TestFlushAtDestroy(t *testing.T) {
	needs(t, releaseRings)
	if ranInChild(t, efasim.Config{FlushAtDestroy: true}) {
		return
	}
	a, b, toB := pair(t)
	a.recv(1, a.sge(0, 8))
	a.post(send(2, toB))
	drain()
	require.NoError(t, a.move(verbs.QPStateErr, 0))
	b.recv(3, b.sge(0, 8))
	drain()
	assert.Empty(t, a.poll())
	assert.Empty(t, b.poll(), "a QP in ERR sends nothing")

	require.NoError(t, a.destroy())
	for range 2 { // libefa no longer knows their QP
		assert.ErrorIs(t, errOf(verbs.PollCQ(a.cq, 1, new(verbs.WC))), syscall.EINVAL)
	}
	assert.Empty(t, a.poll())
}

func TestBadAH(t *testing.T) {
	a, b, toB := pair(t)
	a.post(send(1, newHost(t, devA).resolve(b))) // of another PD
	a.ends(1, efasim.BadAH)
	works(a, b, toB)
}

func TestDestroyingAnAHFailsItsWork(t *testing.T) {
	a, b := newNode(t, devA), newNode(t, devB)
	ah := must(a.tryAH(b.gid))
	a.post(send(1, dest{ah, b.qp.QPNum, testQKey}))
	require.NoError(t, verbs.DestroyAH(ah))
	a.resolve(a) // takes over the number
	a.ends(1, efasim.Flushed)
}

func TestBadLocalMemory(t *testing.T) {
	a, b, toB := pair(t)
	wrongKey := a.sge(0, 8)
	wrongKey.LKey++
	for name, r := range map[string]request{
		"key":        send(1, toB, wrongKey),
		"second SGE": send(1, toB, a.sge(0, 8), wrongKey),
		"before":     send(1, toB, a.sge(-1, 8)),
		"after":      send(1, toB, a.sge(len(a.mem)-7, 8)),
		"another PD": send(1, toB, newHost(t, devA).register(page, 0).sge(0, 8)),
		"read-only":  read(1, toB, b.at(0), a.register(page, 0).sge(0, 8)),
	} {
		t.Log(name)
		a.post(r)
		a.ends(1, efasim.BadLKey)
	}
	works(a, b, toB)
}

func TestDeregisteringFailsAWaitingSend(t *testing.T) {
	a, _, toB := pair(t)
	mr := must(a.tryRegister(a.mem, 0))
	a.post(send(1, toB, region{MR: mr}.sge(0, 8)))
	drain()
	require.NoError(t, verbs.DeregMR(mr))
	a.ends(1, efasim.BadLKey)
}

func TestTooLong(t *testing.T) {
	a, b, toB := pair(t)
	var port verbs.PortAttr
	require.NoError(t, verbs.QueryPort(a.ctx, 1, &port))
	b.recv(1, b.sge(0, len(b.mem)))
	a.post(send(2, toB, a.sge(0, int(port.MaxMsgSz)+1)))
	a.ends(2, efasim.TooLong)
	a.post(send(3, toB, a.sge(0, int(port.MaxMsgSz))))
	assert.Equal(t, port.MaxMsgSz, b.ok(1).ByteLen, "the receive was not used up")

	tiny := newNode(t, devTiny)
	tiny.post(read(4, tiny.resolve(tiny), tiny.at(0), tiny.sge(page, int(tiny.attr.MaxRDMASize)+1)))
	tiny.ends(4, efasim.TooLong)
}

func TestBadRemoteMemory(t *testing.T) {
	a, b, toB := pair(t)
	closed := must(b.tryRegister(b.mem, b.access()))
	stale := region{MR: closed}.at(0)
	require.NoError(t, verbs.DeregMR(closed))
	other := newHost(t, devB)
	mine, theirs := bytes.Clone(a.mem), bytes.Clone(b.mem)
	for name, where := range map[string]remote{
		"stale key": stale, "before": b.at(-1), "after": b.at(len(b.mem) - 7), "wrapping": {^uint64(3), b.RKey},
		"no access": b.register(page, verbs.AccessLocalWrite).at(0), "another PD": other.register(page, other.access()).at(0),
	} {
		t.Log(name)
		a.post(read(1, toB, where, a.sge(0, 8)))
		a.ends(1, efasim.BadRKey)
		if has(releaseWrite) {
			a.post(write(2, toB, where, a.sge(0, 8)))
			a.ends(2, efasim.BadRKey)
		}
	}
	a.post(read(3, toB, stale, a.sge(0, 0)))
	a.ends(3, efasim.BadRKey)
	assert.Equal(t, mine, a.mem)
	assert.Equal(t, theirs, b.mem)
	works(a, b, toB)
}

func TestAWaitingSendLearnsOfItsPeersFate(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*node) error
		want efasim.VendorError
	}{
		"reset":     {func(b *node) error { return b.move(verbs.QPStateReset, 0) }, efasim.PeerReset},
		"failed":    {func(b *node) error { return b.move(verbs.QPStateErr, 0) }, efasim.NoSuchQP},
		"destroyed": {(*node).destroy, efasim.NoSuchQP},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, toB := pair(t)
			a.post(send(1, toB))
			drain()
			require.NoError(t, c.end(b))
			a.ends(1, c.want)
			a.post(send(2, toB))
			a.ends(2, efasim.NoSuchQP)
		})
	}
}

func TestNoSuchQP(t *testing.T) {
	a, b, toB := pair(t)
	for name, to := range map[string]dest{
		"unused number": {toB.ah, 200, testQKey}, "wrong qkey": {toB.ah, toB.qpn, testQKey + 1},
		"UD": a.resolve(b.newNode(ud)), "INIT": a.resolve(b.newNode(inState(verbs.QPStateInit))),
	} {
		t.Log(name)
		a.post(send(1, to))
		a.ends(1, efasim.NoSuchQP)
	}
	listener := b.newNode(inState(verbs.QPStateRTR))
	works(a, listener, a.resolve(listener))
}

func TestRNRRetriesRunOut(t *testing.T) {
	for _, n := range []int{0, 1, 6} {
		a, b, toB := pair(t, retries(n))
		a.post(send(1, toB))
		a.ends(1, efasim.NoReceive)
		works(a, b, toB)
	}
}

func TestABadReceive(t *testing.T) {
	a, b, toB := pair(t)
	before := bytes.Clone(b.mem)
	b.recv(1, b.sge(0, 4), b.sge(8, 3))
	a.post(send(2, toB, a.sge(0, 8)))
	a.ends(2, efasim.ReceiveTooShort)
	b.ends(1, efasim.TooLong)

	b.recv(3, b.register(page, 0).sge(0, 8))
	a.post(send(4, toB, a.sge(0, 8)))
	a.ends(4, efasim.BadResponse)
	b.ends(3, efasim.BadLKey)
	assert.Equal(t, before, b.mem)
	works(a, b, toB)
}

func TestACutLink(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	works(a, b, toB)
	a.post(send(1, toB))
	f.Drain()
	require.NoError(t, f.CutLink(b.name))
	a.ends(1, efasim.Unresponsive)

	stranger := newNode(t, devP5)
	stranger.post(send(2, stranger.resolve(b)))
	stranger.ends(2, efasim.Unreachable)
	b.post(send(3, b.resolve(b)))
	b.ends(3, efasim.Unreachable)
	works(stranger, a, stranger.resolve(a))

	require.NoError(t, f.HealLink(b.name))
	works(a, b, toB)
}

func TestRDMANeedsAnAHAtTheTarget(t *testing.T) {
	a, b := newNode(t, devA), newNode(t, devB)
	r := read(1, a.resolve(b), b.at(0), a.sge(0, 8))
	newHost(t, devB).resolve(a) // in another PD
	a.post(r)
	a.ends(1, efasim.UnknownPeer)
	b.resolve(a)
	a.post(r)
	a.ok(1)
}

func TestUnsolicitedOnOneSide(t *testing.T) {
	needs(t, releaseUnsolicited)
	a, b := newNode(t, devA, unsolicited), newNode(t, devB)
	for _, c := range [][2]*node{{a, b}, {b, a}} {
		from, to := c[0], c[1]
		to.resolve(from)
		from.post(write(1, from.resolve(to), to.at(0), from.sge(0, 8)).withImm(1))
		from.ends(1, efasim.FeatureMismatch)
	}
}

func TestFailNextGivesEveryError(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	for code := range statuses {
		if code != 0 {
			require.NoError(t, f.FailNext(a.name, efasim.AnyQP, code))
			a.post(send(1, toB))
			a.ends(1, code)
		}
	}
	other := a.newNode()
	require.NoError(t, f.FailNext(a.name, other.qp.QPNum, efasim.BadResponse))
	works(a, b, toB)
	other.post(send(2, toB))
	other.ends(2, efasim.BadResponse)
	works(other, b, toB)
}

func TestDelay(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	r := read(1, toB, b.at(0), a.sge(0, 8))
	require.NoError(t, f.Delay(b.name, time.Hour))
	a.post(r)
	assert.Zero(t, f.Drain())
	require.NoError(t, f.Delay(b.name, 0))
	a.ok(1)

	require.NoError(t, f.Delay(a.name, 20*time.Millisecond))
	start := time.Now()
	a.post(r)
	a.ok(1)
	assert.GreaterOrEqual(t, time.Since(start), 19*time.Millisecond)
	require.NoError(t, f.Delay(a.name, 0))
}

func TestFaultsCheckTheirArguments(t *testing.T) {
	f, qpn := fabric(t), newNode(t, devA).qp.QPNum
	for want, err := range map[string]error{
		`no device "eth0": this fabric has efa_0 to efa_7`: f.CutLink("eth0"),
		"efa_0 has no QP 65536":                            f.FailNext("efa_0", 1<<16, efasim.BadAH),
		"vendor error 0 is success":                        f.FailNext("efa_0", qpn, 0),
		"a delay of -1ns":                                  f.Delay("efa_0", -1),
		"cannot drop -1":                                   f.DropUD("efa_0", -1),
		"needs a QP number":                                f.RaiseEvent("efa_0", efasim.AnyQP, verbs.EventQPFatal),
		"give AnyQP":                                       f.RaiseEvent("efa_0", qpn, verbs.EventPortErr),
		"that EFA lacks":                                   f.RaiseEvent("efa_0", qpn, verbs.EventSRQErr),
		"there is no fabric":                               (*efasim.Fabric)(nil).CutLink("efa_0"),
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestAChangedSourceIsReportedOnce(t *testing.T) {
	f := paused(t)
	a, b, toB := pair(t)
	b.recv(1, b.sge(0, 64))
	b.recv(2, b.sge(0, 64))
	a.post(send(3, toB, a.sge(0, 64)), send(4, toB, a.sge(64, 64)))
	f.Pause()
	a.mem[100]++
	f.Drain()
	changed := must(f.ChangedSources())
	require.Len(t, changed, 1)
	assert.Equal(t, efasim.ChangedSource{Device: a.name, QPN: a.qp.QPNum, PID: syscall.Getpid(), Addr: a.sge(64, 0).Addr, Length: 64}, changed[0])
	assert.Empty(t, must(f.ChangedSources()))
}
