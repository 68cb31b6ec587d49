package efa

import (
	"cmp"
	"errors"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/memlock"
)

// MR is a registered region of memory (struct ibv_mr).
type MR struct {
	// limit is length+1 while the region is open, and 0 after Close. One comparison with it
	// checks that a range ends within the region and that the region is open.
	limit      uint64
	addr       uint64
	length     int
	lkey, rkey uint32

	res    resource
	raw    *verbs.MR
	pd     *PD
	handle uint32
	access AccessFlags
	held   atomic.Pointer[heldMemory]
}

// heldMemory is what a region keeps alive until Close.
type heldMemory struct {
	bytes  []byte
	owner  any
	pinner runtime.Pinner
	locked int64 // what the kernel charges the locked-memory limit
}

// stillRegistered keeps pinned, until the process ends, the memory of regions that a failed device
// did not deregister.
var stillRegistered sync.Map

// RegMR registers buf (ibv_reg_mr), which may be Go's memory or a mapping. Go's stays
// alive and in place until Close; a mapping must stay mapped. Sending needs no
// access flag; receiving and reading into buf need AccessLocalWrite.
func (pd *PD) RegMR(buf []byte, access AccessFlags) (*MR, error) {
	held := &heldMemory{bytes: buf}
	if len(buf) > 0 {
		held.pinner.Pin(&buf[0])
	}
	mr, err := pd.regAddr(uintptr(unsafe.Pointer(unsafe.SliceData(buf))), len(buf), access, held)
	if err != nil {
		held.pinner.Unpin()
	}
	return mr, err
}

// RegMRAddr registers length bytes at addr, outside the Go heap: C's memory or, with
// a driver that has peer-memory support, a GPU's. The region keeps owner, which may be
// nil, reachable until Close.
func (pd *PD) RegMRAddr(addr uintptr, length int, access AccessFlags, owner any) (*MR, error) {
	return pd.regAddr(addr, length, access, &heldMemory{owner: owner})
}

func (pd *PD) regAddr(addr uintptr, length int, access AccessFlags, held *heldMemory) (*MR, error) {
	mr := &MR{pd: orClosed(pd), addr: uint64(addr), length: length, access: access}
	return mr.register(opRegMR, held, func() (*verbs.MR, error) {
		page := int64(os.Getpagesize())
		held.locked = (int64(addr%uintptr(page)) + int64(length) + page - 1) / page * page
		return verbs.RegMR(mr.pd.raw, addr, uint64(length), access)
	})
}

// RegDMABufMR registers length bytes of the dma-buf fd, from offset on
// (ibv_reg_dmabuf_mr). Requests address them from iova on, which must lie as far into
// its page as offset does. The caller may close fd at once. The region keeps owner,
// which may be nil, reachable until Close.
func (pd *PD) RegDMABufMR(fd int, offset uint64, length int, iova uint64, access AccessFlags, owner any) (*MR, error) {
	mr := &MR{pd: orClosed(pd), addr: iova, length: length, access: access}
	return mr.register(opRegDMABuf, &heldMemory{owner: owner}, func() (*verbs.MR, error) {
		if err := mr.pd.ctx.require(opRegDMABuf, &featureDMABuf); err != nil {
			return nil, err
		}
		if err := within(opRegDMABuf, bound{"the descriptor", fd, 0, math.MaxInt32}); err != nil {
			return nil, err
		}
		if page := uint64(os.Getpagesize()); offset%page != iova%page {
			return nil, invalid(opRegDMABuf, "offset %#x and iova %#x lie differently within a page; make them equal modulo %d",
				offset, iova, page)
		}
		return verbs.RegDMABufMR(mr.pd.raw, offset, uint64(length), iova, int32(fd), access)
	})
}

func (mr *MR) register(op string, held *heldMemory, verb func() (*verbs.MR, error)) (*MR, error) {
	err := mr.res.create(op, "MR", []*resource{&mr.pd.res}, func() (err error) {
		err = mr.check(op)
		if err != nil {
			return err
		}
		mr.raw, err = verb()
		if err != nil {
			return mr.explain(op, err, held.locked)
		}
		mr.lkey = mr.raw.LKey
		mr.rkey = mr.raw.RKey
		mr.handle = mr.raw.Handle
		mr.held.Store(held)
		memlock.Add(held.locked)
		atomic.StoreUint64(&mr.limit, uint64(mr.length)+1)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return mr, nil
}

func (mr *MR) check(op string) error {
	switch limit := mr.pd.ctx.attr.MaxMRSize; {
	case mr.length <= 0:
		return invalid(op, "the length is %d; register at least one byte", mr.length)
	case uint64(mr.length) > limit:
		return invalid(op, "%d bytes are more than the device's limit of %d for one region; register them in parts", mr.length, limit)
	case uint64(mr.length) > math.MaxUint64-mr.addr:
		return invalid(op, "%d bytes at %#x pass the end of the address space; check the address", mr.length, mr.addr)
	case mr.access&AccessRemoteWrite != 0 && mr.access&AccessLocalWrite == 0:
		return invalid(op, "AccessRemoteWrite needs AccessLocalWrite too; set both")
	}
	return nil
}

// PD returns the domain that mr belongs to.
func (mr *MR) PD() *PD { return orClosed(mr).pd }

// Addr returns the address by which requests know the region's first byte. For a
// dma-buf that is its iova.
func (mr *MR) Addr() uint64 { return orClosed(mr).addr }

// Len returns the region's length in bytes.
func (mr *MR) Len() int { return orClosed(mr).length }

// LKey returns the key for local requests.
func (mr *MR) LKey() uint32 { return orClosed(mr).lkey }

// RKey returns the key for a peer's RDMA requests.
func (mr *MR) RKey() uint32 { return orClosed(mr).rkey }

// Handle returns the kernel's number for the region.
func (mr *MR) Handle() uint32 { return orClosed(mr).handle }

// Access returns the flags that the region was registered with.
func (mr *MR) Access() AccessFlags { return orClosed(mr).access }

// Closed reports whether Close has succeeded.
func (mr *MR) Closed() bool { return mr == nil || atomic.LoadUint64(&mr.limit) == 0 || mr.res.isCopy() }

// Bytes returns the slice that was given to RegMR. It is nil for other regions, and
// after Close.
func (mr *MR) Bytes() []byte { return mr.memory().bytes }

// Owner returns what the region was given to keep reachable. It is nil after Close.
func (mr *MR) Owner() any { return mr.memory().owner }

func (mr *MR) memory() *heldMemory {
	if mr == nil || mr.res.isCopy() {
		return &noMemory
	}
	return cmp.Or(mr.held.Load(), &noMemory)
}

// noMemory is what a closed region holds.
var noMemory heldMemory

// SGE returns the length bytes from offset on, as a buffer for a request.
func (mr *MR) SGE(offset, length int) (sge SGE, err error) {
	sge, err = mr.sge(offset, length, sgeError)
	return
}

// sge is the body of SGE, which only just fits the compiler's budget for inlining. It takes the
// function that makes its error as a parameter, because the compiler counts a call of a parameter
// as cheap. SGE's bare return is cheaper too.
func (mr *MR) sge(offset, length int, refuse func(*MR, int, int) error) (_ SGE, err error) {
	if mr != nil && mr.res.self == &mr.res && offset >= 0 && uint64(length) < badLength && uint64(offset+length) < atomic.LoadUint64(&mr.limit) {
		return SGE{mr.addr + uint64(offset), uint32(length), mr.lkey}, nil
	}
	err = refuse(mr, offset, length)
	return
}

func sgeError(mr *MR, offset, length int) error {
	const op = "slice MR"
	switch {
	case mr.Closed():
		return orClosed(mr).res.closedError(op)
	case !inRange(offset, length, uint64(mr.length)):
		return rangeError(op, offset, length, uint64(mr.length))
	}
	return invalid(op, "%d bytes do not fit an SGE's 32 bits; split them, as helpers.WriteWRs and ReadWRs do", length)
}

// All returns the whole region as a buffer for a request. If the region is closed,
// or too long for one SGE, posting the result is an error.
func (mr *MR) All() SGE {
	if mr.Closed() {
		return SGE{Length: badLength}
	}
	return SGE{Addr: mr.addr, Length: uint32(min(uint64(mr.length), badLength)), LKey: mr.lkey}
}

// Remote returns what a peer needs to read or write the region. After Close it is
// empty.
func (mr *MR) Remote() Remote {
	if mr.Closed() {
		return Remote{}
	}
	return Remote{Addr: mr.addr, Len: uint64(mr.length), RKey: mr.rkey}
}

// MRAttr says over which interconnect the device reaches a region, for each kind of
// arriving data (struct efadv_mr_attr). Only the ids that Valid names mean anything.
type MRAttr struct {
	Valid                                MRValidity
	RecvICID, RDMAReadICID, RDMARecvICID uint16
}

func (a MRAttr) String() string { return describe(a) }

// Query returns the region's interconnect ids (efadv_query_mr).
func (mr *MR) Query() (MRAttr, error) {
	mr = orClosed(mr)
	return query(&mr.res, "query MR", func() (MRAttr, error) {
		var a verbs.EFAMRAttr
		err := verbs.EFAQueryMR(mr.raw, &a, sizeOf(&a))
		return MRAttr{Valid: a.ICIDValidity, RecvICID: a.RecvICID, RDMAReadICID: a.RDMAReadICID, RDMARecvICID: a.RDMARecvICID}, err
	})
}

// Control runs f on the raw MR, and holds off Close meanwhile.
func (mr *MR) Control(f func(*verbs.MR) error) error {
	mr = orClosed(mr)
	return control(&mr.res, mr.raw, f)
}

// Close deregisters the region (ibv_dereg_mr) and releases its memory. Requests
// that still use it fail, a peer's too. The device soon reuses the region's keys, and the
// allocator its addresses, so have peers stop using its Remote first.
//
// The device refuses while a posted receive names the region, so close the QP first. After
// an error the region is still open and usable.
func (mr *MR) Close() error {
	mr = orClosed(mr)
	return mr.res.closeOr(open, func() error {
		err := verbs.DeregMR(mr.raw)
		if mr.pd.ctx.unlessLost(err) != nil {
			return explainDereg(err)
		}
		atomic.StoreUint64(&mr.limit, 0)
		held := mr.held.Swap(nil)
		if err != nil && !errors.Is(err, syscall.EIO) { // the kernel keeps the region, and the device may yet write to it
			stillRegistered.Store(held, nil)
			return nil
		}
		held.pinner.Unpin()
		memlock.Add(-held.locked)
		return nil
	})
}
