//go:build linux

package model

import (
	"math"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

const hugePageSize = 2 << 20

// window is the part of a memory that starts at base.
type window struct {
	mem  abi.Memory
	base uint64
}

func (w window) read(p []byte, offset uint64) error {
	_, err := w.mem.ReadAt(p, int64(w.base+offset))
	return err
}

func (w window) write(p []byte, offset uint64) error {
	_, err := w.mem.WriteAt(p, int64(w.base+offset))
	return err
}

// writeThrough is write for data that does not linger in the card, since a completion follows it.
func (w window) writeThrough(p []byte, offset uint64) error {
	err := w.write(p, offset)
	if m, ok := w.mem.(*gpuMemory); ok {
		m.push()
	}
	return err
}

// RegionConfig describes an MR.
type RegionConfig struct {
	Memory       abi.Memory
	Base         uint64 // where in Memory the region starts
	IOVA, Length uint64
	PageSize     uint64
	Access       verbs.AccessFlags

	// InHugePages, if not nil, reports whether the region could have had huge pages.
	// Finding that out is slow, so the card asks only when its budget seems spent.
	InHugePages func() bool
}

// Pages is how many pages the region touches.
func (r *RegionConfig) Pages() uint64 { return pagesTouched(r.IOVA, r.Length, r.PageSize) }

func pagesTouched(addr, length, size uint64) uint64 {
	return length/size + (addr%size+length%size+size-1)/size
}

// region is an MR. Requests do not hold it open.
type region struct {
	RegionConfig
	pd   *pd
	slot keySlot
	key  uint32
}

// growPages gives the region huge pages if it can have them, and returns how many
// pages that saves.
func (r *region) growPages() (saved uint64) {
	before := r.Pages()
	if r.InHugePages != nil && before > 1 && r.InHugePages() {
		r.PageSize = hugePageSize
	}
	r.InHugePages = nil
	return before - r.Pages()
}

// accessFlags are those that a region of this device may have.
func (d *device) accessFlags() verbs.AccessFlags {
	return verbs.AccessLocalWrite | when(d.RDMARead, verbs.AccessRemoteRead) | when(d.RDMAWrite, verbs.AccessRemoteWrite)
}

// Register returns a new MR's key, which is both its lkey and its rkey.
func (c *Card) Register(pdNum uint16, config RegionConfig) (key uint32, err error) {
	d := c.dev
	r := &region{RegionConfig: config, pd: d.pds.get(pdNum)}
	if r.pd == nil || r.Access&^d.accessFlags() != 0 ||
		r.Length == 0 || r.Length > uint64(d.MaxMRSize) || r.IOVA > math.MaxUint64-r.Length {
		return 0, syscall.EINVAL
	}
	if d.pages+r.Pages() > uint64(d.MaxPages) {
		r.growPages()
		for _, other := range d.regions {
			d.pages -= other.growPages()
		}
	}
	if len(d.regions) >= d.MaxMR || d.pages+r.Pages() > uint64(d.MaxPages) {
		return 0, syscall.ENOMEM
	}
	r.slot = d.keySlots.take()
	r.key = d.key(r.slot)
	d.regions[r.key] = r
	d.pages += r.Pages()
	r.pd.users++
	return r.key, nil
}

// Deregister destroys an MR, unless a posted receive names it.
func (c *Card) Deregister(key uint32) error {
	r := c.dev.regions[key]
	if r == nil {
		return syscall.EINVAL
	}
	for q := range c.dev.qps.all {
		if q.pd == r.pd && q.receivesInto(key) {
			c.Tracef("QP %d has a receive posted into MR %d", q.num, key)
			return syscall.EINVAL
		}
	}
	c.freeRegion(r)
	return nil
}

func (c *Card) freeRegion(r *region) {
	if m, ok := r.Memory.(*gpuMemory); ok {
		m.push()
		c.flushGPU(m.gpu)
	}
	delete(c.dev.regions, r.key)
	c.dev.keySlots.release(r.slot)
	c.dev.pages -= r.Pages()
	r.pd.users--
	c.unblock()
}

// PageSize is an MR's page size, or 0 if no MR has that key.
func (c *Card) PageSize(key uint32) uint64 {
	if r := c.dev.regions[key]; r != nil {
		return r.PageSize
	}
	return 0
}

// resolve returns the memory that an SGE names, if a region of this PD covers
// it and grants the access. Every byte of payload passes this check.
func (p *pd) resolve(sge ring.SGE, access verbs.AccessFlags) (window, bool) {
	r := p.dev.regions[sge.Key]
	if r == nil || r.pd != p || r.Access&access != access || sge.Addr < r.IOVA {
		return window{}, false
	}
	offset := sge.Addr - r.IOVA
	if offset > r.Length || uint64(sge.Length) > r.Length-offset {
		return window{}, false
	}
	return window{mem: r.Memory, base: r.Base + offset}, true
}
