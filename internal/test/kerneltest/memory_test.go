//go:build kernel

package kerneltest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const (
	page      = 4 << 10
	hugePage  = 2 << 20
	readWrite = efa.AccessLocalWrite | efa.AccessRemoteRead
)

func mmap(t *testing.T, fd, size, protection, flags int) []byte {
	mem := efatest.Must(unix.Mmap(fd, 0, size, protection, flags))(t)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	return mem
}

func mapAnonymous(t *testing.T, size int) []byte {
	return mmap(t, -1, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

// This is what Go's scavenger would do to a region that the library let it free.
func TestTheCardKeepsPagesThatTheProcessGivesBack(t *testing.T) {
	p, mem := newPair(t), mapAnonymous(t, 2*page)
	data := efatest.Pattern(1, len(mem))
	copy(mem, data)
	mr := p.b.Register(mem)

	require.NoError(t, unix.Madvise(mem, unix.MADV_DONTNEED))

	require.Equal(t, make([]byte, len(mem)), mem)
	require.Equal(t, data, p.read(mr.Remote()))
}

var garbage [][]byte

func TestHeapRegionsOutlastCollectionAndScavenging(t *testing.T) {
	p := newPair(t)
	var regions []*efa.MR
	for range 4 {
		for _, size := range []int{1, 100, page + 1, 40_000, 3 << 20} {
			garbage = append(garbage, efatest.Pattern(0, size)) // so that a region's neighbours are freed
			regions = append(regions, p.b.Register(make([]byte, size)))
		}
	}
	for range 3 {
		garbage = nil
		debug.FreeOSMemory()
		for _, mr := range regions {
			garbage = append(garbage, efatest.Pattern(0, mr.Len()))
			p.requireShared(mr, mr.Bytes())
		}
	}
}

func TestLockedMemoryLimitOfAnOrdinaryUser(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t))
		return
	}
	const limit = 64 * page
	pd := efatest.Own(efatest.Own(efa.Open(""))(t).AllocPD())(t)
	mem := mapAnonymous(t, 2*limit)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}))
	require.NoError(t, efatest.Must(pd.RegMR(mem, readWrite))(t).Close(), "root has no limit")
	becomeNobody(t)

	// The kernel charges each region for every page that it touches, even if another region has that page.
	for _, c := range []struct {
		name         string
		held, refuse []byte
	}{
		{"one byte more", mem[:limit], mem[limit:][:1]},
		{"the same page again", mem[:limit], mem[:1]},
		{"two bytes in two pages", mem[:limit-page], mem[limit+page-1:][:2]},
	} {
		held := efatest.Must(pd.RegMR(c.held, readWrite))(t)
		err := failure(pd.RegMR(c.refuse, readWrite))
		require.ErrorIs(t, err, syscall.ENOMEM, c.name)
		require.ErrorContains(t, err, fmt.Sprintf("may lock only %d KiB in all, and would need %d KiB", limit>>10, (limit+page)>>10), c.name)
		require.ErrorContains(t, err, "ulimit -l")
		require.NoError(t, held.Close())
	}

	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{}))
	err := failure(pd.RegMR(mem[:1], readWrite))
	require.ErrorIs(t, err, syscall.EPERM)
	require.ErrorContains(t, err, "ulimit -l")
}

func TestAllocGivesTheCardHugePages(t *testing.T) {
	// Where huge pages are given to all, the test could not tell that Alloc asks for them.
	const setting = "/sys/kernel/mm/transparent_hugepage/enabled"
	require.NoError(t, os.WriteFile(setting, []byte("madvise"), 0))
	t.Cleanup(func() { require.NoError(t, os.WriteFile(setting, []byte("always"), 0)) })
	p, card := newPair(t), openCard(t, "efa_1")

	plain := p.b.Register(mapAnonymous(t, 8*hugePage))
	require.Equal(t, page, efatest.Must(card.PageSize(plain.LKey()))(t))
	p.requireShared(plain, plain.Bytes())

	for _, size := range []int{hugePage, hugePage + 1, 3*hugePage - page, 32 * hugePage} {
		buf := efatest.Own(helpers.Alloc(p.b.PD, size, readWrite))(t)
		require.GreaterOrEqual(t, efatest.Must(card.PageSize(buf.MR().LKey()))(t), hugePage, "%d bytes", size)
		p.requireShared(buf.MR(), buf.Bytes())
	}
}

// mountDisk returns a folder on a file system that writes dirty pages back, as a disk's does.
func mountDisk(t *testing.T) string {
	dir := t.TempDir()
	run(t, "modprobe", "-a", "brd", "crc32c_generic", "ext4")
	run(t, "busybox", "mke2fs", "/dev/ram0")
	require.NoError(t, unix.Mount("/dev/ram0", dir, "ext4", 0, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, 0)) })
	return dir
}

func TestFileMappings(t *testing.T) {
	const size = 4 * page
	data, disk := efatest.Pattern(9, size), mountDisk(t)
	mapFile := func(t *testing.T, dir string, protection, flags int) (path string, mem []byte) {
		path = filepath.Join(dir, "mapped")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		t.Cleanup(func() { require.NoError(t, os.Remove(path)) })
		return path, mmap(t, int(efatest.Own(os.OpenFile(path, os.O_RDWR, 0))(t).Fd()), size, protection, flags)
	}

	t.Run("read-only", func(t *testing.T) {
		p := newPair(t)
		_, mem := mapFile(t, disk, unix.PROT_READ, unix.MAP_SHARED)
		require.Equal(t, data, p.read(efatest.Own(p.b.PD.RegMR(mem, efa.AccessRemoteRead))(t).Remote()))
		err := failure(p.b.PD.RegMR(mem, readWrite))
		require.ErrorIs(t, err, syscall.EFAULT)
		require.ErrorContains(t, err, "read-only")
	})
	t.Run("private", func(t *testing.T) {
		p := newPair(t)
		path, mem := mapFile(t, disk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
		p.requireShared(p.b.Register(mem), mem)
		require.Equal(t, data, efatest.Must(os.ReadFile(path))(t))
	})
	t.Run("shared, in memory", func(t *testing.T) {
		p := newPair(t)
		path, mem := mapFile(t, "/dev/shm", unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		p.requireShared(p.b.Register(mem), mem)
		require.Equal(t, mem, efatest.Must(os.ReadFile(path))(t))
	})
	t.Run("shared, on a disk", func(t *testing.T) {
		_, mem := mapFile(t, disk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		err := failure(newPair(t).b.PD.RegMR(mem, readWrite))
		require.ErrorIs(t, err, syscall.EFAULT)
		require.ErrorContains(t, err, "shared mapping of a file")
	})
}

// udmabuf returns a dma-buf of a memfd's pages.
func udmabuf(t *testing.T, memfd, size int) *os.File {
	// struct udmabuf_create and UDMABUF_CREATE, of linux/udmabuf.h
	request := struct {
		memfd, flags uint32
		offset, size uint64
	}{memfd: uint32(memfd), size: uint64(size)}
	const create = 1<<30 | unsafe.Sizeof(request)<<16 | 'u'<<8 | 0x42
	efatest.Must(unix.FcntlInt(uintptr(memfd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK))(t)
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, efatest.Own(os.Open("/dev/udmabuf"))(t).Fd(), create, uintptr(unsafe.Pointer(&request)))
	require.Zero(t, errno)
	return os.NewFile(fd, "dma-buf")
}

func TestDMABufRegion(t *testing.T) {
	const size, offset, length, iova = 16 * page, 3*page + 100, 5 * page, 1<<40 + 100
	p := newPair(t)
	memfd := efatest.Must(unix.MemfdCreate("pages", unix.MFD_ALLOW_SEALING|unix.MFD_CLOEXEC))(t)
	defer unix.Close(memfd)
	require.NoError(t, unix.Ftruncate(memfd, size))
	mem := mmap(t, memfd, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	buf := udmabuf(t, memfd, size)

	err := failure(p.b.PD.RegDMABufMR(memfd, offset, length, iova, readWrite, nil))
	require.ErrorIs(t, err, syscall.EINVAL)
	require.ErrorContains(t, err, "not a dma-buf")
	err = failure(p.b.PD.RegDMABufMR(int(buf.Fd()), offset, size, iova, readWrite, nil))
	require.ErrorIs(t, err, syscall.EINVAL)
	require.ErrorContains(t, err, "outside")

	mr := efatest.Own(p.b.PD.RegDMABufMR(int(buf.Fd()), offset, length, iova, readWrite, nil))(t)
	require.NoError(t, buf.Close())
	p.requireShared(mr, mem[offset:offset+length])
}
