//go:build linux && cgo

package efasim_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// These tests drive the real libraries through package verbs, which checks
// nothing, so that each refusal comes from libefa or from the device.

// The devices of the tests' fabric. On hardware, only the first two are used.
const (
	devA = iota
	devB
	devC5n
	devP4d
	devP5
	devP5en
	devTiny
	devFar
)

const (
	testQKey = 0x1234
	patience = 30 * time.Second
	envRole  = "EFASIM_TEST_ROLE"
	page     = 4096
)

// The releases that brought each feature.
const (
	releaseRNR         = 32
	releaseDMABuf      = 38
	releaseEvents      = 38
	releaseCQEx        = 43
	releaseWrite       = 46
	releaseQueryMR     = 50
	releaseUnsolicited = 52
	releaseRings       = 60
	releaseWide        = 63
	releaseCounters    = 65
)

func TestMain(m *testing.M) {
	if program := programs[os.Getenv(envRole)]; program != nil {
		program()
		return
	}
	tiny, far := profile("p6"), profile("p6")
	tiny.MaxQP = 2
	tiny.MaxCQ = 2
	tiny.MaxPD = 2
	tiny.MaxAH = 2
	tiny.MaxMR = 3
	tiny.MaxPages = 8
	tiny.Notifications = false
	tiny.MaxRDMASize = 1024
	tiny.MaxMRSize = 1 << 20
	far.Zone = "elsewhere"
	efasim.Main(m, efasim.Config{Devices: []efasim.Profile{
		profile("p6"), profile("p6"), profile("c5n"), profile("p4d"), profile("p5"), profile("p5en"), tiny, far,
	}})
}

func profile(name string) efasim.Profile { return must(efasim.ProfileNamed(name)) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func sizeOf[T any](v *T) uint32 { return uint32(unsafe.Sizeof(*v)) }

func fabric(t testing.TB) *efasim.Fabric {
	t.Helper()
	if efasim.Current() == nil {
		t.Skip("needs the emulator")
	}
	return efasim.Current()
}

func paused(t testing.TB) *efasim.Fabric {
	f := fabric(t)
	f.Pause()
	t.Cleanup(f.Resume)
	return f
}

// drain lets the device get as far as it can with what is posted.
func drain() {
	if f := efasim.Current(); f != nil {
		f.Drain()
	} else {
		time.Sleep(50 * time.Millisecond)
	}
}

func has(release int) bool { return must(verbs.LoadedRelease()).Major >= release }

func needs(t testing.TB, release int) {
	t.Helper()
	if !has(release) {
		t.Skipf("needs rdma-core %d", release)
	}
}

// self runs the test binary again in a role: one of programs, or the calling test.
func self(t testing.TB, role string, env []string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = slices.Concat(env, []string{envRole + "=" + role, "GORACE=atexit_sleep_ms=0"})
	return cmd
}

func inChild() bool { return os.Getenv(envRole) != "" }

func detached(t testing.TB, cfg efasim.Config) (*efasim.Fabric, []string) {
	fabric(t)
	f := must(efasim.StartDetached(cfg))
	t.Cleanup(func() { f.Close() })
	return f, must(f.Environ())
}

// ranInChild runs the calling test in a child on a fabric of its own, and returns
// true; in that child it returns false.
func ranInChild(t *testing.T, cfg efasim.Config) bool {
	if inChild() {
		return false
	}
	f, env := detached(t, cfg)
	out, err := self(t, "test", env).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, f.Close())
	return true
}

func openDevice(index int) (*verbs.Context, error) {
	var n int32
	list, err := verbs.GetDeviceList(&n)
	if err != nil {
		return nil, err
	}
	defer verbs.FreeDeviceList(list) //nolint:errcheck // It cannot fail once the list exists.
	if n == 0 {
		return nil, fmt.Errorf("no devices")
	}
	return verbs.OpenDevice(unsafe.Slice(list, n)[index%int(n)])
}

// host is an open device with a PD.
type host struct {
	t    testing.TB
	name string
	ctx  *verbs.Context
	pd   *verbs.PD
	gid  verbs.GID
	attr verbs.EFADeviceAttr
	ahs  map[verbs.GID]*verbs.AH // one for each, since a card may refuse a second
}

func newHost(t testing.TB, index int) *host {
	if index > devB {
		fabric(t)
	}
	h := &host{t: t, ahs: map[verbs.GID]*verbs.AH{}}
	h.ctx = keep(t, verbs.CloseDevice)(openDevice(index))
	h.name = must(verbs.GetDeviceName(h.ctx.Device))
	h.pd = keep(t, verbs.DeallocPD)(verbs.AllocPD(h.ctx))
	require.NoError(t, verbs.QueryGID(h.ctx, 1, 0, &h.gid))
	require.NoError(t, verbs.EFAQueryDevice(h.ctx, &h.attr, sizeOf(&h.attr)))
	return h
}

// keep requires that an object was made, and destroys it when the test ends.
func keep[T any](t testing.TB, destroy func(*T) error) func(*T, error) *T {
	return func(object *T, err error) *T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, destroy(object)) })
		return object
	}
}

func (h *host) can(what verbs.EFADeviceCaps) bool { return h.attr.DeviceCaps&what != 0 }

func (h *host) access() verbs.AccessFlags {
	access := verbs.AccessLocalWrite
	if h.can(verbs.EFADeviceAttrCapsRDMARead) {
		access |= verbs.AccessRemoteRead
	}
	if h.can(verbs.EFADeviceAttrCapsRDMAWrite) {
		access |= verbs.AccessRemoteWrite
	}
	return access
}

func mapped(t testing.TB, fd, size, prot int) []byte {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANON
	}
	mem := must(unix.Mmap(fd, 0, size, prot, flags))
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	return mem
}

func memory(t testing.TB, size int) []byte {
	return mapped(t, -1, size, unix.PROT_READ|unix.PROT_WRITE)
}

func memfd(t testing.TB, size int) (int32, []byte) {
	fd := must(unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC))
	t.Cleanup(func() { unix.Close(fd) })
	require.NoError(t, unix.Ftruncate(fd, int64(size)))
	return int32(fd), mapped(t, fd, size, unix.PROT_READ|unix.PROT_WRITE)
}

func addressOf(mem []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(mem))) }

func (h *host) tryRegister(mem []byte, access verbs.AccessFlags) (*verbs.MR, error) {
	return verbs.RegMR(h.pd, addressOf(mem), uint64(len(mem)), access)
}

// region is registered memory.
type region struct {
	*verbs.MR
	mem []byte
}

// register returns a region of random bytes.
func (h *host) register(size int, access verbs.AccessFlags) region {
	mem := memory(h.t, size)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint32()), byte(rand.Uint32()), byte(rand.Uint32())}).Read(mem)
	return region{keep(h.t, verbs.DeregMR)(h.tryRegister(mem, access)), mem}
}

func (r region) sge(offset, length int) verbs.SGE {
	return verbs.SGE{Addr: uint64(r.Addr) + uint64(offset), Length: uint32(length), LKey: r.LKey}
}

func (r region) at(offset int) remote { return remote{uint64(r.Addr) + uint64(offset), r.RKey} }

func (h *host) tryAH(gid verbs.GID) (*verbs.AH, error) {
	return verbs.CreateAH(h.pd, &verbs.AHAttr{GRH: verbs.GlobalRoute{DGID: gid}, IsGlobal: 1, PortNum: 1})
}

func ahNumber(t testing.TB, ah *verbs.AH) uint16 {
	var attr verbs.EFAAHAttr
	require.NoError(t, verbs.EFAQueryAH(ah, &attr, sizeOf(&attr)))
	return attr.AHN
}

func (h *host) newCQ(entries int32, channel *verbs.CompChannel) *verbs.CQ {
	return keep(h.t, verbs.DestroyCQ)(verbs.CreateCQ(h.ctx, entries, nil, channel, 0))
}

// qpConfig is a QP's attributes, from creation to RTS.
type qpConfig struct {
	verbs.QPInitAttrEx
	efa   verbs.EFAQPInitAttr
	rnr   int // -1 leaves the default
	state verbs.QPState
}

type option func(*qpConfig)

func ud(c *qpConfig) {
	c.QPType = verbs.QPTypeUD
	c.SendOpsFlags = verbs.QPExWithSend | verbs.QPExWithSendWithImm
}
func unsolicited(c *qpConfig) { c.efa.Flags |= verbs.EFAQPFlagsUnsolicitedWriteRecv }
func on(cq *verbs.CQ) option {
	return func(c *qpConfig) {
		c.SendCQ = cq
		c.RecvCQ = cq
	}
}
func retries(n int) option               { return func(c *qpConfig) { c.rnr = n } }
func inState(state verbs.QPState) option { return func(c *qpConfig) { c.state = state } }

func (h *host) config(options ...option) *qpConfig {
	c := &qpConfig{rnr: -1, state: verbs.QPStateRTS, QPInitAttrEx: verbs.QPInitAttrEx{
		Cap:    verbs.QPCap{MaxSendWR: 64, MaxRecvWR: 64, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInlineData: 32},
		QPType: verbs.QPTypeDriver, CompMask: verbs.QPInitAttrPD | verbs.QPInitAttrSendOpsFlags, PD: h.pd,
		SendOpsFlags: verbs.QPExWithSend | verbs.QPExWithSendWithImm,
	}}
	if h.can(verbs.EFADeviceAttrCapsRDMARead) {
		c.SendOpsFlags |= verbs.QPExWithRDMARead
	}
	if h.can(verbs.EFADeviceAttrCapsRDMAWrite) {
		c.SendOpsFlags |= verbs.QPExWithRDMAWrite | verbs.QPExWithRDMAWriteWithImm
	}
	for _, apply := range options {
		apply(c)
	}
	if c.SendCQ == nil {
		on(h.newCQ(256, nil))(c)
	}
	return c
}

func (h *host) tryQP(c *qpConfig) (*verbs.QP, error) {
	if c.QPType == verbs.QPTypeDriver {
		return verbs.EFACreateQPEx(h.ctx, &c.QPInitAttrEx, &c.efa, sizeOf(&c.efa))
	}
	return verbs.CreateQPEx(h.ctx, &c.QPInitAttrEx)
}

// node is a QP with a CQ and a region.
type node struct {
	*host
	region
	cq      *verbs.CQ
	qp      *verbs.QP
	ex      *verbs.QPEx
	granted verbs.QPCap
}

func newNode(t testing.TB, index int, options ...option) *node {
	return newHost(t, index).newNode(options...)
}

func (h *host) newNode(options ...option) *node {
	c := h.config(options...)
	n := &node{host: h, cq: c.SendCQ, region: h.register(4*page, h.access())}
	n.qp = keep(h.t, func(*verbs.QP) error { return n.destroy() })(h.tryQP(c))
	n.ex = must(verbs.QPToQPEx(n.qp))
	n.granted = c.Cap
	n.moveTo(c.state, c.rnr)
	return n
}

func (n *node) destroy() error {
	qp := n.qp
	n.qp = nil
	if qp == nil {
		return nil
	}
	return verbs.DestroyQP(qp)
}

const initMask = verbs.QPAttrPKeyIndex | verbs.QPAttrPort | verbs.QPAttrQKey

func (n *node) move(to verbs.QPState, mask verbs.QPAttrMask, edit ...func(*verbs.QPAttr)) error {
	attr := verbs.QPAttr{QPState: to, CurQPState: n.qp.State, PortNum: 1, QKey: testQKey}
	for _, apply := range edit {
		apply(&attr)
	}
	return verbs.ModifyQP(n.qp, &attr, verbs.QPAttrState|mask)
}

// moveTo takes a QP from RESET to any state.
func (n *node) moveTo(to verbs.QPState, rnr int) {
	masks := map[verbs.QPState]verbs.QPAttrMask{verbs.QPStateInit: initMask, verbs.QPStateRTS: verbs.QPAttrSQPSN}
	if rnr >= 0 {
		masks[verbs.QPStateRTS] |= verbs.QPAttrRNRRetry
	}
	for _, state := range []verbs.QPState{verbs.QPStateInit, verbs.QPStateRTR, verbs.QPStateRTS, verbs.QPStateSQD, verbs.QPStateErr} {
		if state <= to {
			require.NoError(n.t, n.move(state, masks[state], func(a *verbs.QPAttr) { a.RNRRetry = uint8(rnr) }))
		}
	}
}

func (n *node) query() verbs.QPAttr {
	var attr verbs.QPAttr
	require.NoError(n.t, verbs.QueryQP(n.qp, &attr, verbs.QPAttrState|verbs.QPAttrCap, new(verbs.QPInitAttr)))
	return attr
}

type dest struct {
	ah        *verbs.AH
	qpn, qkey uint32
}

type remote struct {
	addr uint64
	key  uint32
}

func (h *host) resolve(peer *node) dest {
	if h.ahs[peer.gid] == nil {
		h.ahs[peer.gid] = keep(h.t, verbs.DestroyAH)(h.tryAH(peer.gid))
	}
	return dest{h.ahs[peer.gid], peer.qp.QPNum, testQKey}
}

// pair returns two nodes that have resolved each other, and the way from a to b.
func pair(t testing.TB, options ...option) (a, b *node, toB dest) {
	a, b = newNode(t, devA, options...), newNode(t, devB, options...)
	b.resolve(a)
	return a, b, a.resolve(b)
}

type request struct {
	id     uint64
	op     verbs.WROpcode
	to     dest
	sges   []verbs.SGE
	inline []byte
	remote remote
	imm    uint32
	flags  verbs.SendFlags // toggled from SendSignaled
}

func send(id uint64, to dest, sges ...verbs.SGE) request {
	return request{id: id, op: verbs.WROpcodeSend, to: to, sges: sges}
}

func read(id uint64, to dest, from remote, sges ...verbs.SGE) request {
	return request{id: id, op: verbs.WROpcodeRDMARead, to: to, sges: sges, remote: from}
}

func write(id uint64, to dest, into remote, sges ...verbs.SGE) request {
	return request{id: id, op: verbs.WROpcodeRDMAWrite, to: to, sges: sges, remote: into}
}

func (r request) withImm(imm uint32) request {
	r.imm = imm
	r.op = map[verbs.WROpcode]verbs.WROpcode{
		verbs.WROpcodeSend: verbs.WROpcodeSendWithImm, verbs.WROpcodeRDMAWrite: verbs.WROpcodeRDMAWriteWithImm,
	}[r.op]
	return r
}

func (r request) inlining(data []byte) request {
	r.inline = data
	return r
}

// tryPost posts one batch. Its steps fail only on a missing slot, which is a bug in the test.
func (n *node) tryPost(requests ...request) error {
	step := func(err error) { must(0, err) }
	step(verbs.WRStart(n.ex))
	for _, r := range requests {
		n.ex.WRID = r.id
		n.ex.WRFlags = verbs.SendSignaled ^ r.flags
		switch r.op {
		case verbs.WROpcodeSend:
			step(verbs.WRSend(n.ex))
		case verbs.WROpcodeSendWithImm:
			step(verbs.WRSendImm(n.ex, r.imm))
		case verbs.WROpcodeRDMARead:
			step(verbs.WRRDMARead(n.ex, r.remote.key, r.remote.addr))
		case verbs.WROpcodeRDMAWrite:
			step(verbs.WRRDMAWrite(n.ex, r.remote.key, r.remote.addr))
		default:
			step(verbs.WRRDMAWriteImm(n.ex, r.remote.key, r.remote.addr, r.imm))
		}
		if r.inline != nil {
			step(verbs.WRSetInlineData(n.ex, unsafe.Pointer(&r.inline[0]), uint64(len(r.inline))))
		} else {
			step(verbs.WRSetSGEList(n.ex, uint64(len(r.sges)), unsafe.SliceData(r.sges)))
		}
		step(verbs.WRSetUDAddr(n.ex, r.to.ah, r.to.qpn, r.to.qkey))
	}
	return verbs.WRComplete(n.ex)
}

func (n *node) post(requests ...request) {
	if err := n.tryPost(requests...); err != nil {
		require.NoError(n.t, err)
	}
}

func (n *node) tryRecv(id uint64, sges ...verbs.SGE) error {
	var bad *verbs.RecvWR
	return verbs.PostRecv(n.qp, &verbs.RecvWR{WRID: id, SGList: unsafe.SliceData(sges), NumSGE: int32(len(sges))}, &bad)
}

func (n *node) recv(id uint64, sges ...verbs.SGE) {
	if err := n.tryRecv(id, sges...); err != nil {
		require.NoError(n.t, err)
	}
}

// poll returns what is in the CQ now.
func (n *node) poll() []verbs.WC {
	wcs := make([]verbs.WC, 256)
	return wcs[:must(verbs.PollCQ(n.cq, int32(len(wcs)), &wcs[0]))]
}

func (n *node) next() (wc verbs.WC) {
	for start := time.Now(); must(verbs.PollCQ(n.cq, 1, &wc)) == 0; {
		if waited := time.Since(start); waited > patience {
			require.FailNow(n.t, "no completion")
		} else if waited > time.Millisecond {
			time.Sleep(100 * time.Microsecond)
		}
		runtime.Gosched()
	}
	return wc
}

// ok requires the next completion to be the success of that request.
func (n *node) ok(id uint64) verbs.WC {
	n.t.Helper()
	return n.ends(id, 0)
}

// statuses is the completion table.
var statuses = map[efasim.VendorError]verbs.WCStatus{
	0: verbs.WCSuccess, 1: verbs.WCWRFlushErr, 2: verbs.WCLocQPOpErr, 3: verbs.WCLocQPOpErr, 4: verbs.WCLocQPOpErr,
	5: verbs.WCLocProtErr, 6: verbs.WCLocLenErr, 7: verbs.WCRemAccessErr, 8: verbs.WCRemAbortErr,
	9: verbs.WCRemInvRdReqErr, 10: verbs.WCRNRRetryExcErr, 11: verbs.WCRemInvReqErr, 12: verbs.WCBadRespErr,
	13: verbs.WCRespTimeoutErr, 14: verbs.WCRemOpErr, 15: verbs.WCRespTimeoutErr, 18: verbs.WCRemInvReqErr,
}

// ends requires the next completion to be that request's, with that vendor error.
func (n *node) ends(id uint64, want efasim.VendorError) verbs.WC {
	n.t.Helper()
	wc := n.next()
	require.Equal(n.t, want.String(), efasim.VendorError(wc.VendorErr).String())
	require.Equal(n.t, id, wc.WRID)
	late := want == efasim.BadRKey || want >= efasim.Unresponsive // older releases call some of these general errors
	if !late || has(releaseWide) || wc.Status != verbs.WCGeneralErr {
		require.Equal(n.t, statuses[want], wc.Status)
	}
	return wc
}

// works requires that a message gets from a to b.
func works(a, b *node, toB dest) {
	a.t.Helper()
	clear(b.mem[:64])
	b.recv(901, b.sge(0, 64))
	a.post(send(902, toB, a.sge(0, 64)))
	a.ok(902)
	b.ok(901)
	require.Equal(a.t, a.mem[:64], b.mem[:64])
}

func ids(wcs []verbs.WC) (list []uint64) {
	for _, wc := range wcs {
		list = append(list, wc.WRID)
	}
	return list
}

func count(n int) (list []uint64) {
	for i := range n {
		list = append(list, uint64(i))
	}
	return list
}

func readable(fd int32, wait time.Duration) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: fd, Events: unix.POLLIN}}, int(wait.Milliseconds())); err == nil {
			return n > 0
		}
	}
}

// unprivileged gives up root, if the process has it. Only a child may call it.
func unprivileged(t *testing.T) {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	require.NoError(t, unix.Capget(&header, &sets[0]))
	if sets[0].Effective != 0 {
		require.NoError(t, syscall.Seteuid(65534))
		t.Cleanup(func() { require.NoError(t, syscall.Seteuid(0)) })
	}
}
