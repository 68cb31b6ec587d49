package helpers_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// sendToSelf has n deliver data to dst.
func sendToSelf(t *testing.T, n *efatest.Node, data []byte, dst efa.SGE) {
	require.NoError(t, n.QP.PostRecv(efa.Recv(1, dst)))
	require.NoError(t, n.QP.PostSend(efa.Send(2, n.Resolve(n), n.SGE(0, copy(n.Buf, data)))))
	n.Complete(2)
}

func TestRegSliceCoversTheElements(t *testing.T) {
	type weight float32
	n := efatest.NewNode(t, efatest.Config{})
	weights := make([]weight, 5, 10)
	mr := efatest.Own(helpers.RegSlice(n.PD, weights[1:4], efa.AccessLocalWrite))(t)
	require.EqualValues(t, uintptr(unsafe.Pointer(&weights[1])), mr.Addr())
	require.Equal(t, 12, mr.Len())

	sendToSelf(t, n, efatest.Must(binary.Append(nil, binary.NativeEndian, []float32{1.5, -2, 3}))(t), mr.All())
	require.Equal(t, []weight{0, 1.5, -2, 3, 0}, weights)
	require.Equal(t, 32, efatest.Own(helpers.RegSlice(n.PD, make([]complex128, 2), 0))(t).Len())
	requireInvalid(t, errorOf(helpers.RegSlice[int64](n.PD, nil, 0)), "at least one byte")
}

func TestAllocGivesZeroedPagesOutsideTheHeap(t *testing.T) {
	n := efatest.NewNode(t, efatest.Config{})
	for size, alignment := range map[int]int{7: os.Getpagesize(), 2<<20 - 1: os.Getpagesize(), 6<<20 + 7: 2 << 20} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		buf := efatest.Own(helpers.Alloc(n.PD, size, efa.AccessLocalWrite))(t)
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
		require.Zero(t, buf.MR().Addr()%uint64(alignment))
		require.Equal(t, []int{size, size, size}, []int{buf.MR().Len(), cap(buf.Bytes()), bytes.Count(buf.Bytes(), []byte{0})})

		sendToSelf(t, n, []byte("the end"), efatest.Must(buf.MR().SGE(size-7, 7))(t))
		require.Equal(t, "the end", string(buf.Bytes()[size-7:]))
	}
}

func TestAllocAsksForHugePages(t *testing.T) {
	buf := efatest.Own(helpers.Alloc(efatest.NewNode(t, efatest.Config{}).PD, 4<<20, 0))(t)
	advised := false
	for _, m := range regexp.MustCompile(`(?ms)^([0-9a-f]+-[0-9a-f]+) .*?^VmFlags:(.*?)$`).FindAllSubmatch(efatest.Must(os.ReadFile("/proc/self/smaps"))(t), -1) {
		var start, end uint64
		efatest.Must(fmt.Sscanf(string(m[1]), "%x-%x", &start, &end))(t)
		advised = advised || start <= buf.MR().Addr() && buf.MR().Addr() < end && bytes.Contains(m[2], []byte(" hg"))
	}
	_, err := os.Stat("/sys/kernel/mm/transparent_hugepage/khugepaged")
	require.Equal(t, err == nil, advised, "the advice is taken wherever the kernel has huge pages")
}

func TestBufferCloseMayRace(t *testing.T) {
	pd := efatest.NewNode(t, efatest.Config{}).PD
	buf := efatest.Must(helpers.Alloc(pd, 100, 0))(t)
	errs := make([]error, 4)
	var closing sync.WaitGroup
	for i := range errs {
		closing.Go(func() { errs[i] = buf.Close() })
	}
	closing.Wait()
	require.Equal(t, make([]error, 4), errs)
	require.True(t, buf.MR().Closed())
	require.Nil(t, buf.Bytes())
}

func TestClosingABuffersRegionLeavesItsMemory(t *testing.T) {
	buf := efatest.Own(helpers.Alloc(efatest.NewNode(t, efatest.Config{}).PD, 4, 0))(t)
	mem := buf.Bytes()
	copy(mem, "kept")
	require.NoError(t, buf.MR().Close())
	require.Equal(t, "kept", string(mem))
}

func TestAllocAndItsRefusalsLeaveNothingMapped(t *testing.T) {
	pd := efatest.NewNode(t, efatest.Config{}).PD
	for _, size := range []int{0, -1, math.MaxInt} {
		requireInvalid(t, errorOf(helpers.Alloc(pd, size, 0)), fmt.Sprintf("the size is %d", size))
	}
	mapped := func() (pages int) {
		efatest.Must(fmt.Sscan(string(efatest.Must(os.ReadFile("/proc/self/statm"))(t)), &pages))(t)
		return pages * os.Getpagesize()
	}
	const size, rounds = 64 << 20, 16 // far more than new threads and heap could add
	before := mapped()
	for range rounds {
		requireInvalid(t, errorOf(helpers.Alloc(pd, size, efa.AccessRemoteWrite)), "needs AccessLocalWrite")
		require.NoError(t, efatest.Must(helpers.Alloc(pd, size, 0))(t).Close())
	}
	require.Less(t, mapped()-before, size*rounds*3/4)
}

func TestAllocsLastHugePageIsWhole(t *testing.T) {
	const hugePage = 2 << 20
	scarce := efatest.Profiles("p5")
	scarce[0].MaxPages = 21
	if !efatest.OwnFabric(t, efasim.Config{Devices: scarce}) {
		return
	}
	pd := efatest.Own(efatest.Own(efa.Open(""))(t).AllocPD())(t)
	for _, size := range []int{hugePage, hugePage + 1, 2*hugePage + 5000, 3*hugePage - 1, 20*hugePage + 1} {
		require.NoError(t, efatest.Must(helpers.Alloc(pd, size, 0))(t).Close())
	}
}

func TestACopyOfABufferFreesItOnce(t *testing.T) {
	pd := efatest.NewNode(t, efatest.Config{}).PD
	buf := efatest.Must(helpers.Alloc(pd, 1<<20, 0))(t)
	copied := reflect.New(reflect.TypeFor[helpers.Buffer]())
	copied.Elem().Set(reflect.ValueOf(buf).Elem())
	require.NoError(t, copied.Interface().(*helpers.Buffer).Close())
	next := efatest.Own(helpers.Alloc(pd, 1<<20, 0))(t) // most likely at the same address
	require.NoError(t, buf.Close())
	clear(next.Bytes())
}
