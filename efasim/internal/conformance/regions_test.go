//go:build linux && cgo

package conformance

import (
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
)

func (d *device) register(mem []byte, access verbs.AccessFlags) (*verbs.MR, error) {
	return verbs.RegMR(d.pd, addressOf(mem), uint64(len(mem)), access)
}

func (d *device) accessFlags() {
	mem := anonymous(page)
	for access := range verbs.AccessRemoteAtomic << 1 {
		d.call(madeMR(d.register(mem, access)), "register with access %#x", uint32(access))
	}
	var results []string
	for access := verbs.AccessMWBind; access != 0; access <<= 1 {
		results = append(results, outcome(madeMR(d.register(mem, access|verbs.AccessLocalWrite))))
	}
	d.note(strings.Join(results, " "), "register with each higher bit of access")
}

func (d *device) memory() {
	const write = verbs.AccessLocalWrite
	mem := anonymous(2 * lockLimit)
	addr := addressOf(mem)
	readOnly, holed := mapped(-1, page, unix.PROT_READ, unix.MAP_PRIVATE), anonymous(3*page)
	check(unix.Mprotect(holed[page:2*page], unix.PROT_NONE))
	for _, c := range []struct {
		name   string
		addr   uintptr
		length uint64
		access verbs.AccessFlags
	}{
		{"one byte", addr + 1, 1, write},
		{"nothing", addr, 0, write},
		{"nothing, within a page", addr + 1, 0, write},
		{"nothing, within an unmapped page", 1, 0, write},
		{"the null page", 0, page, 0},
		{"a read-only page to read", addressOf(readOnly), page, 0},
		{"a read-only page to write", addressOf(readOnly), page, write},
		{"a write-only page to write", addressOf(mapped(-1, page, unix.PROT_WRITE, unix.MAP_PRIVATE)), page, write},
		{"a shared page", addressOf(mapped(-1, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)), page, write},
		{"pages with a hole", addressOf(holed), 3 * page, 0},
		{"a range that wraps", addr, math.MaxUint64, 0},
		{"the last page", math.MaxUint64 - page + 1, page - 1, 0},
		{"a kernel address", 1 << 63, page, 0},
		{"all that may be locked", addr, lockLimit, write},
		{"as much, over one more page", addr + 1, lockLimit, write},
		{"more than may be locked, unmapped", page, 2 * lockLimit, write},
		{"more than an MR holds", addr, 1 << 40, write},
		{"more than 2^32 pages", addr, 1 << 45, write},
		{"nothing, with access that the card lacks", addr, 0, write | verbs.AccessRemoteAtomic},
	} {
		d.call(madeMR(verbs.RegMR(d.pd, c.addr, c.length, c.access)), "register %s", c.name)
	}
	for _, iova := range []uint64{0, 1, 1 << 40, math.MaxUint64 - page + 1} {
		d.call(madeMR(verbs.RegMRIOVA(d.pd, addr, 2*page, iova, write)), "register at iova %#x", iova)
	}

	keys := map[uint32]bool{}
	for range 40 {
		mr := must(d.register(mem[:page], write))
		keys[mr.RKey] = true
		check(verbs.DeregMR(mr))
	}
	d.note(strconv.Itoa(len(keys)), "keys of 40 MRs, one after another")

	held := must(d.register(mem[:lockLimit-page], write))
	var attr verbs.EFAMRAttr
	d.note(fields(verbs.EFAQueryMR(held, &attr, sizeOf(&attr)), &attr), "query an MR")
	d.call(madeMR(d.register(mem[:page], write)), "register a locked page again, within the limit")
	d.call(madeMR(d.register(mem[:2*page], write)), "register locked pages again, past the limit")
	check(verbs.DeregMR(held))
	for _, limit := range []uint64{0, 1, lockLimit} {
		check(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: lockLimit}))
		d.call(madeMR(d.register(mem[:1], write)), "register with a limit of %d", limit)
		d.call(madeMR(d.register(mem[:0], write)), "register nothing with a limit of %d", limit)
	}
}

// dmabufs tries only what is wrong with any file. A real dma-buf needs a guest,
// and the stand-in takes a memfd for one.
func (d *device) dmabufs() {
	const closed = 1000
	memfd := int32(must(unix.MemfdCreate("dma-buf", 0)))
	check(unix.Ftruncate(int(memfd), page))
	null := int32(must(unix.Open("/dev/null", unix.O_RDWR, 0)))
	for _, c := range []struct {
		name   string
		fd     int32
		iova   uint64
		access verbs.AccessFlags
	}{
		{"a memfd", memfd, 0, 0},
		{"another file", null, 0, 0},
		{"a closed file", closed, 0, 0},
		{"file -1", -1, 0, 0},
		{"a closed file, at another offset", closed, 1, 0},
		{"a closed file, for remote write alone", closed, 0, verbs.AccessRemoteWrite},
		{"a closed file, for atomics", closed, 0, verbs.AccessLocalWrite | verbs.AccessRemoteAtomic},
		{"a closed file, for windows", closed, 0, verbs.AccessMWBind},
		{"a closed file, with relaxed ordering", closed, 0, verbs.AccessRelaxedOrdering},
		{"a closed file, with another optional flag", closed, 0, verbs.AccessRelaxedOrdering << 1},
	} {
		d.call(madeMR(verbs.RegDMABufMR(d.pd, 0, page, c.iova, c.fd, c.access)), "register as a dma-buf %s", c.name)
	}
}
