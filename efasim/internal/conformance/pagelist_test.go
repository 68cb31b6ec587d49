//go:build linux && cgo

package conformance

import (
	"encoding/binary"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
)

// The driver chains a list of pages only if it is too long for kmalloc, which takes
// a region of over 2 GiB. This one maps a small file again and again.
func TestTheCardFollowsAChainedPageList(t *testing.T) {
	if !inGuest() {
		t.Skip("needs the real driver")
	}
	const filePages, copies = 4099, 130 // a prime, so that no other piece of the list has the same pages
	const fileSize = filePages * page
	fd := must(unix.MemfdCreate("pages", 0))
	defer unix.Close(fd)
	require.NoError(t, unix.Ftruncate(fd, fileSize))
	mem := mapped(-1, copies*fileSize, unix.PROT_NONE, unix.MAP_PRIVATE)
	defer func() { check(unix.Munmap(mem)) }()
	for i := range copies {
		must(unix.MmapPtr(fd, 0, unsafe.Pointer(&mem[i*fileSize]), fileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED))
	}
	for i := range filePages {
		binary.LittleEndian.PutUint64(mem[i*page:], uint64(i))
	}
	devices := openDevices()
	for _, d := range devices {
		defer verbs.CloseDevice(d.ctx) //nolint:errcheck // It frees all that follows.
	}
	d := devices[1]
	large, n, ah := must(d.register(mem, verbs.AccessRemoteRead)), d.newNode(d.cq), d.resolve(d)

	const perLink = 510 * 512 // pages that one link of the chain leads to
	for _, first := range []int{0, 511, perLink - 1, 2*perLink - 1, copies*filePages - 3} {
		n.post(ah, n, n.mr.LKey, func(ex *verbs.QPEx) error {
			return verbs.WRRDMARead(ex, large.RKey, uint64(large.Addr)+uint64(first*page))
		})
		require.Contains(t, await(d.cq, 1), "SUCCESS")
		require.Equal(t, mem[first*page:][:messageSize], n.mem[:messageSize], "from page %d", first)
	}
}
