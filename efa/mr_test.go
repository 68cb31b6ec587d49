package efa_test

import (
	"errors"
	"math"
	"os"
	"runtime"
	"syscall"
	"testing"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

var pageSize = os.Getpagesize()

func addressOf(buf []byte) uintptr { return uintptr(unsafe.Pointer(&buf[0])) }

// mapMemory maps fd, or fresh memory if that is -1.
func mapMemory(t *testing.T, fd, size, protection int) []byte {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	}
	mem := efatest.Must(unix.Mmap(fd, 0, size, protection, flags))(t)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	return mem
}

// newDMABuf returns a memfd, which the emulator takes for a dma-buf, and its mapping.
func newDMABuf(t *testing.T, size int) (int, []byte) {
	efatest.Fabric(t)
	fd := efatest.Must(unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC))(t)
	t.Cleanup(func() { require.NoError(t, unix.Close(fd)) })
	require.NoError(t, unix.Ftruncate(fd, int64(size)))
	return fd, mapMemory(t, fd, size, unix.PROT_READ|unix.PROT_WRITE)
}

// receiveInto has a send "payload" to b's dst.
func receiveInto(t *testing.T, a, b *efatest.Node, toB efa.Dest, dst efa.SGE) {
	t.Helper()
	require.NoError(t, b.QP.PostRecv(efa.Recv(1, dst)))
	require.NoError(t, a.QP.PostSend(efa.Send(2, toB, a.SGE(0, copy(a.Buf, "payload")))))
	a.Complete(1)
	b.Complete(1)
}

func TestRegionDescribesItself(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		pd := r.node(0, efatest.Config{}).PD
		buf := make([]byte, 1000)[7:]
		const access = efa.AccessLocalWrite | efa.AccessRelaxedOrdering
		mr := efatest.Own(pd.RegMR(buf, access))(t)
		addr := uint64(addressOf(buf))

		require.Same(t, pd, mr.PD())
		require.Same(t, &buf[0], &mr.Bytes()[0])
		require.Equal(t, []any{addr, 993, access, false, nil}, []any{mr.Addr(), mr.Len(), mr.Access(), mr.Closed(), mr.Owner()})
		require.NoError(t, mr.Control(func(raw *verbs.MR) error {
			require.Equal(t, []uint32{raw.LKey, raw.RKey, raw.Handle}, []uint32{mr.LKey(), mr.RKey(), mr.Handle()})
			return nil
		}))
		require.Equal(t, efa.SGE{Addr: addr, Length: 993, LKey: mr.LKey()}, mr.All())
		require.Equal(t, efa.SGE{Addr: addr + 990, Length: 3, LKey: mr.LKey()}, efatest.Must(mr.SGE(990, 3))(t))
		require.Equal(t, efa.Remote{Addr: addr, Len: 993, RKey: mr.RKey()}, mr.Remote())
		for _, bad := range [][2]int{{-1, 1}, {0, -1}, {990, 4}, {994, 0}, {1, math.MaxInt}, {math.MaxInt, math.MaxInt}, {math.MinInt, math.MinInt}} {
			refused(t, second(mr.SGE(bad[0], bad[1])), syscall.EINVAL, "do not lie within the region's 993 bytes")
		}

		require.NoError(t, mr.Close())
		require.True(t, mr.Closed())
		require.Nil(t, mr.Bytes())
		require.Zero(t, mr.Remote())
		refused(t, second(mr.SGE(0, 1)), efa.ErrClosed, "the MR is closed")
	})
}

func TestRemoteAccessFollowsTheDevice(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		pd := r.node(0, efatest.Config{}).PD
		// A target needs nothing of its library.
		for access, needs := range map[efa.AccessFlags]ability{efa.AccessRemoteRead: reads, efa.AccessRemoteWrite: writes} {
			mr, err := pd.RegMR(make([]byte, 8), efa.AccessLocalWrite|access)
			if !r.supports(err, feature{0, needs}) {
				require.ErrorContains(t, err, "and later instance types")
			}
			require.NoError(t, mr.Close())
		}
	})
}

func TestRegistrationRefusals(t *testing.T) {
	pd := newest(t).node(0, efatest.Config{}).PD
	buf, readOnly := make([]byte, 8), mapMemory(t, -1, pageSize, unix.PROT_READ)
	refused(t, second(pd.RegMR(nil, 0)), syscall.EINVAL, "at least one byte")
	refused(t, second(pd.RegMRAddr(4096, -1, 0, nil)), syscall.EINVAL, "the length is -1")
	refused(t, second(pd.RegMRAddr(4096, math.MaxInt, 0, nil)), syscall.EINVAL, "limit", "in parts")
	refused(t, second(pd.RegMRAddr(math.MaxUint64-3, 8, 0, nil)), syscall.EINVAL, "end of the address space")
	refused(t, second(pd.RegMR(buf, efa.AccessRemoteWrite)), syscall.EINVAL, "needs AccessLocalWrite")
	refused(t, second(pd.RegMR(buf, efa.AccessLocalWrite|verbs.AccessRemoteAtomic)), errors.ErrUnsupported, "EFA takes only")
	refused(t, second(pd.RegMR(readOnly, efa.AccessLocalWrite)), syscall.EFAULT, "read-only", "drop the write flags")
	refused(t, second(pd.RegMRAddr(4096, 8, 0, nil)), syscall.EFAULT, "no peer-memory support", "as a dma-buf")
	efatest.Own(pd.RegMR(readOnly, 0))(t)
}

func TestThePageBudgetIsToldFromTheLockedMemoryLimit(t *testing.T) {
	const limit = 64 << 10
	devices := efatest.Profiles("p6", "p6")
	devices[1].MaxPages = 1
	if !efatest.OwnFabric(t, efasim.Config{Devices: devices, LockedMemory: limit}) {
		return
	}
	require.NoError(t, syscall.Setrlimit(unix.RLIMIT_MEMLOCK, &syscall.Rlimit{Cur: limit, Max: limit}))
	dropCapabilities(t)
	r, mem := newest(t), mapMemory(t, -1, limit, unix.PROT_READ)
	roomy, tight := efatest.Own(r.open(0).AllocPD())(t), efatest.Own(r.open(1).AllocPD())(t)

	all := efatest.Own(roomy.RegMR(mem, 0))(t)
	refused(t, second(roomy.RegMR(mem[:1], 0)), syscall.ENOMEM, "cannot allocate memory: this process may lock only 64 KiB", "would need 68 KiB",
		"again for each device", "ulimit -l unlimited")
	require.NoError(t, all.Close())
	efatest.Own(tight.RegMR(mem[:1], 0))(t)
	refused(t, second(tight.RegMR(mem[:1], 0)), syscall.ENOMEM, "cannot allocate memory: the device's budget of pages", "huge pages")
}

func TestARegionOverFourGiBNeedsSlicing(t *testing.T) {
	efatest.Fabric(t) // hardware would pin it all
	a, _, toB := newest(t).pair(efatest.Config{})
	const size = 1<<32 + 16
	mr := efatest.Own(a.PD.RegMR(mapMemory(t, -1, size, unix.PROT_READ), 0))(t)

	require.EqualValues(t, size, mr.Remote().Len)
	require.Equal(t, mr.Addr()+1<<32, efatest.Must(mr.SGE(1<<32, 16))(t).Addr)
	refused(t, second(mr.SGE(0, size)), syscall.EINVAL, "do not fit an SGE's 32 bits")
	refusedAt(t, a.QP.PostSend(efa.Send(1, toB, mr.All())), 0, syscall.EINVAL, "too long for one SGE")
	refusedAt(t, a.QP.PostRecv(efa.Recv(1, mr.All())), 0, syscall.EINVAL, "too long for one SGE")
}

func TestRegionAtARawAddress(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		mem := mapMemory(t, -1, pageSize, unix.PROT_READ|unix.PROT_WRITE)
		mr := efatest.Own(b.PD.RegMRAddr(addressOf(mem)+5, 100, efa.AccessLocalWrite, "owner"))(t)
		require.Nil(t, mr.Bytes())
		require.Equal(t, "owner", mr.Owner())

		receiveInto(t, a, b, toB, mr.All())
		require.Equal(t, "payload", string(mem[5:12]))
	})
}

func TestRegionInADMABuf(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		fd, mem := newDMABuf(t, 3*pageSize)
		a, b, toB := r.pair(efatest.Config{})
		const iova = 1<<40 + 5
		offset := uint64(pageSize + 5)
		mr, err := b.PD.RegDMABufMR(fd, offset, 100, iova, efa.AccessLocalWrite, "owner")
		if !r.orSkip().supports(err, dmaBufMR) {
			return
		}
		efatest.Own(mr, err)(t)
		require.Equal(t, []any{uint64(iova), 100, "owner", []byte(nil)}, []any{mr.Addr(), mr.Len(), mr.Owner(), mr.Bytes()})
		receiveInto(t, a, b, toB, efatest.Must(mr.SGE(10, 7))(t))
		require.Equal(t, "payload", string(mem[offset+10:][:7]))

		if attr, err := mr.Query(); r.supports(err, mrQuery) {
			valid := efa.MRValidRecvICID | when(r, rdmaRead, efa.MRValidRDMAReadICID) | when(r, rdmaWrite, efa.MRValidRDMARecvICID)
			require.Equal(t, efa.MRAttr{Valid: valid}, attr)
			require.Zero(t, efatest.Must(b.MR.Query())(t), "host memory")
		}
		refused(t, second(b.PD.RegDMABufMR(fd, 1, 8, 2, 0, nil)), syscall.EINVAL, "lie differently within a page")
		refused(t, second(b.PD.RegDMABufMR(fd, 0, 4*pageSize, 0, 0, nil)), syscall.EINVAL, "the range lies outside it")
		refused(t, second(b.PD.RegDMABufMR(1<<32+fd, 0, 8, 0, 0, nil)), syscall.EINVAL, "the descriptor is")
		refused(t, second(b.PD.RegDMABufMR(1<<30, 0, 8, 0, 0, nil)), syscall.EBADF, "not open")
	})
}

func TestRegisteredMemoryLivesUntilClose(t *testing.T) {
	a, b, toB := newest(t).pair(efatest.Config{})
	register := func() (*efa.MR, *efa.MR, weak.Pointer[[4096]byte], weak.Pointer[[64]byte]) {
		buf, owner := new([4096]byte), new([64]byte)
		return efatest.Must(b.PD.RegMR(buf[:], efa.AccessLocalWrite))(t),
			efatest.Must(b.PD.RegMRAddr(addressOf(mapMemory(t, -1, pageSize, unix.PROT_READ)), 8, 0, owner))(t), weak.Make(buf), weak.Make(owner)
	}
	mr, raw, buf, owner := register()
	runtime.GC()
	receiveInto(t, a, b, toB, mr.All())
	require.Equal(t, "payload", string(buf.Value()[:7]))
	require.NotNil(t, owner.Value())

	require.NoError(t, errors.Join(mr.Close(), raw.Close()))
	runtime.GC()
	require.True(t, buf.Value() == nil && owner.Value() == nil, "a closed region holds on to its memory")
	runtime.KeepAlive([]*efa.MR{mr, raw})
}

func TestARegionThatAReceiveNamesStaysOpen(t *testing.T) {
	efatest.Fabric(t) // which errno hardware gives is not documented
	newest(t).eachPath(func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		inbox := b.Register(make([]byte, 5))
		require.NoError(t, b.QP.PostRecv(efa.Recv(1, inbox.All())))
		refused(t, inbox.Close(), syscall.EINVAL, "a posted receive names", "close that receive's QP")
		require.False(t, inbox.Closed())
		require.NoError(t, inbox.Control(func(*verbs.MR) error { return nil }))

		require.NoError(t, a.QP.PostSend(efa.Send(2, toB, a.SGE(0, copy(a.Buf, "hello")))))
		b.Complete(1)
		require.Equal(t, "hello", string(inbox.Bytes()))

		require.NoError(t, b.QP.PostRecv(efa.Recv(3, efatest.Must(inbox.SGE(0, 1))(t))))
		require.Error(t, inbox.Close())
		require.NoError(t, b.QP.Close())
		require.NoError(t, inbox.Close())
		require.True(t, inbox.Closed())
	})
}
