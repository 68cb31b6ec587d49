//go:build linux

package model

import (
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// window is memory that the card may reach: part of a process, or of a dma-buf.
type window struct {
	mem  abi.Memory
	base uint64
	file *os.File // of a dma-buf
}

func (w window) read(p []byte, offset uint64) error {
	_, err := w.mem.ReadAt(p, int64(w.base+offset))
	return err
}

func (w window) write(p []byte, offset uint64) error {
	_, err := w.mem.WriteAt(p, int64(w.base+offset))
	return err
}

func (w window) close() {
	if w.file != nil {
		w.file.Close()
	}
}

// dmabuf opens a range of a memfd, which stands in for a dma-buf. It is not
// mapped, so that a client which truncates it cannot make the device fault.
func (c *command) dmabuf(theirs int32, offset, length uint64) (window, error) {
	if c.Err() != nil {
		return window{}, c.Err()
	}
	fd, err := c.clientFile(theirs)
	if err != nil {
		return window{}, err
	}
	var st unix.Stat_t
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || unix.Fstat(fd, &st) != nil {
		return window{}, syscall.EINVAL
	}
	if size := uint64(st.Size); length == 0 || offset > size || length > size-offset {
		return window{}, syscall.EINVAL
	}
	if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return window{}, syscall.ENOMEM
	}
	file := os.NewFile(uintptr(fd), "dma-buf")
	return window{mem: file, base: offset, file: file}, nil
}

// region is an MR.
type region struct {
	users // none: requests do not hold a region open
	window
	ctx          *context
	pd           *pd
	key          uint32
	iova, length uint64
	access       verbs.AccessFlags
	charged      uint64 // to the device's budget of pages
	examined     bool   // for its page size
}

func (r *region) pages() uint64 { return pageAlign(r.iova%pageSize+r.length) / pageSize }

// discount charges the region in huge pages if it lies wholly in them, as the driver
// picks one size for all of it, and returns what that saves. Asking the kernel is slow,
// so it is done only when the budget seems spent.
func (r *region) discount() (saved uint64) {
	const hugePage = 2 << 20
	if r.examined || r.file != nil || r.charged <= 1 || r.base%hugePage != r.iova%hugePage {
		return 0
	}
	r.examined = true
	pages := (r.base%hugePage + r.length + hugePage - 1) / hugePage
	if r.ctx.client.proc.HugePages(r.base-r.base%hugePage, pages*hugePage) {
		saved, r.charged = r.charged-pages, pages
	}
	return saved
}

// locked is what the region counts against the locked-memory limit.
func (r *region) locked() uint64 { return when(r.file == nil, r.pages()) }

// newRegion makes the checks that both kinds of registration share.
func (c *command) newRegion(pdHandle uint32, start, length, iova uint64, access verbs.AccessFlags) (*region, error) {
	const known = verbs.AccessFlushPersistent<<1 - 1
	c.notef(" of %d bytes at %#x, access %v", length, iova, access)
	p, err := find[*pd](c, pdHandle)
	access &^= verbs.AccessOptionalRange
	supported := verbs.AccessLocalWrite | when(c.dev.RDMARead, verbs.AccessRemoteRead) | when(c.dev.RDMAWrite, verbs.AccessRemoteWrite)
	switch {
	case err != nil, start%pageSize != iova%pageSize, access&^known != 0:
		return nil, syscall.EINVAL
	case access&(verbs.AccessRemoteWrite|verbs.AccessRemoteAtomic) != 0 && access&verbs.AccessLocalWrite == 0:
		return nil, syscall.EINVAL
	case access&^supported != 0:
		return nil, syscall.EOPNOTSUPP
	case length == 0, length > uint64(c.dev.MaxMRSize), max(start, iova) > math.MaxUint64-length:
		return nil, syscall.EINVAL
	}
	return &region{ctx: c.context, pd: p, iova: iova, length: length, access: access}, nil
}

func (c *command) regMR() error {
	var req abi.RegMR
	c.In(abi.AttrCoreIn, &req)
	r, err := c.newRegion(req.PD, req.Addr, req.Length, req.IOVA, verbs.AccessFlags(req.Access))
	if err != nil {
		return err
	}
	r.window = window{mem: c.client.proc, base: req.Addr}
	switch limit := c.lockLimit(); {
	case limit == 0:
		return syscall.EPERM
	case c.client.locked+r.pages() > limit/pageSize:
		return syscall.ENOMEM
	case !c.client.proc.Mapped(req.Addr, req.Length, r.access&verbs.AccessLocalWrite != 0):
		return syscall.EFAULT
	}
	if err := c.register(r); err != nil {
		return err
	}
	c.Out(abi.AttrCoreOut, abi.RegMRResp{Handle: c.add(r), LKey: r.key, RKey: r.key})
	return nil
}

func (c *command) lockLimit() uint64 {
	limit := uint64(math.MaxUint64)
	if c.cfg.EnforceRLimit && !c.client.proc.Capable(unix.CAP_IPC_LOCK) {
		limit = c.client.proc.LockLimit()
	}
	if c.cfg.LockedMemory > 0 {
		limit = min(limit, uint64(c.cfg.LockedMemory))
	}
	return limit
}

func (c *command) regDMABuf() error {
	offset, length := c.Value(abi.AttrDMABufOffset), c.Value(abi.AttrDMABufLength)
	r, err := c.newRegion(uint32(c.Value(abi.AttrDMABufPD)), offset, length,
		c.Value(abi.AttrDMABufIOVA), verbs.AccessFlags(c.Value(abi.AttrDMABufAccess)))
	if err != nil {
		return err
	}
	if r.window, err = c.dmabuf(int32(c.Value(abi.AttrDMABufFD)), offset, length); err != nil {
		return err
	}
	if err := c.register(r); err != nil {
		r.close()
		return err
	}
	c.SetHandle(abi.AttrDMABufHandle, c.add(r))
	c.Out(abi.AttrDMABufLKey, r.key)
	c.Out(abi.AttrDMABufRKey, r.key)
	return nil
}

// register gives the region a key. Keys come round again only after all 2^24,
// so a stale one is caught.
func (c *command) register(r *region) error {
	d := c.dev
	r.charged = r.pages()
	if d.pages+r.charged > uint64(d.MaxPages) {
		r.discount()
		for _, other := range d.regions {
			d.pages -= other.discount()
		}
	}
	if len(d.regions) >= d.MaxMR || d.pages+r.charged > uint64(d.MaxPages) {
		return syscall.ENOMEM
	}
	for r.key == 0 || d.regions[r.key] != nil {
		d.lastKey += 0x9e3779 // odd, so it visits every key; large, so neighbours are not valid
		r.key = (d.lastKey + uint32(d.index)<<8) & ring.KeyMask
	}
	d.regions[r.key] = r
	d.pages += r.charged
	c.client.locked += r.locked()
	r.pd.users++
	c.notef(", key %d", r.key)
	return nil
}

func (r *region) free() {
	delete(r.ctx.dev.regions, r.key)
	r.ctx.dev.pages -= r.charged
	r.ctx.client.locked -= r.locked()
	r.pd.users--
	r.close()
	r.ctx.unblock()
}

// queryMR reports interconnect 0 for each use that a dma-buf region allows, and
// none for host memory.
func (c *command) queryMR() error {
	r, err := find[*region](c, uint32(c.Value(abi.AttrQueryMRHandle)))
	if err != nil {
		return err
	}
	valid := abi.ValidRecvID | when(c.dev.RDMARead, abi.ValidReadID) | when(c.dev.RDMAWrite, abi.ValidRDMARecvID)
	c.Out(abi.AttrQueryMRValidity, when(r.file != nil, uint16(valid)))
	for _, id := range []abi.Attr{abi.AttrQueryMRRecvID, abi.AttrQueryMRReadID, abi.AttrQueryMRRDMARecvID} {
		c.Out(id, uint16(0))
	}
	return nil
}

// resolve returns the memory that an SGE names, if a region of this PD covers
// it and grants the access. Every byte of payload passes this check.
func (p *pd) resolve(sge ring.SGE, access verbs.AccessFlags) (window, bool) {
	r := p.dev.regions[sge.Key]
	if r == nil || r.pd != p || r.access&access != access || sge.Addr < r.iova {
		return window{}, false
	}
	offset := sge.Addr - r.iova
	if offset > r.length || uint64(sge.Length) > r.length-offset {
		return window{}, false
	}
	return window{mem: r.mem, base: r.base + offset}, true
}
