//go:build linux

package model

import (
	"fmt"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

type userMR struct {
	key    uint32
	locked uint64   // pages that count against the locked-memory limit
	dmabuf *os.File // or nil
}

// dmabuf opens a memfd, which stands in for a dma-buf, if it has that range. It
// is not mapped, so that a client which truncates it cannot make the device fault.
func (c *command) dmabuf(theirs int32, offset, length uint64) (*os.File, error) {
	if c.Err() != nil {
		return nil, c.Err()
	}
	fd, err := c.clientFile(theirs)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || unix.Fstat(fd, &st) != nil {
		return nil, syscall.EINVAL
	}
	if size := uint64(st.Size); length == 0 || offset > size || length > size-offset {
		return nil, syscall.EINVAL
	}
	if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, syscall.ENOMEM
	}
	return os.NewFile(uintptr(fd), "dma-buf"), nil
}

// checkRegion makes the checks that both kinds of registration share: the kernel's
// core's, and then the driver's.
func (c *command) checkRegion(pdHandle uint32, config *RegionConfig) (userPD, error) {
	const known = verbs.AccessFlushPersistent<<1 - 1
	c.notef(" of %d bytes at %#x, access %v", config.Length, config.IOVA, config.Access)
	p, err := find[userPD](c, pdHandle)
	config.Access &^= verbs.AccessOptionalRange
	switch access := config.Access; {
	case err != nil:
		return p, err
	case config.Base%pageSize != config.IOVA%pageSize, access&^known != 0:
		return p, syscall.EINVAL
	case access&(verbs.AccessRemoteWrite|verbs.AccessRemoteAtomic) != 0 && access&verbs.AccessLocalWrite == 0:
		return p, syscall.EINVAL
	case access&^c.dev.accessFlags() != 0:
		return p, syscall.EOPNOTSUPP
	}
	return p, nil
}

func (c *command) regMR() error {
	var req abi.RegMR
	c.In(abi.AttrCoreIn, &req)
	proc := c.client.proc
	config := RegionConfig{Memory: proc, Base: req.Addr, IOVA: req.IOVA, Length: req.Length, PageSize: pageSize, Access: verbs.AccessFlags(req.Access)}
	p, err := c.checkRegion(req.PD, &config)
	if err != nil {
		return err
	}
	if err := c.checkPinning(&config); err != nil {
		return err
	}
	file, mapped := proc.Mapped(config.Base&^(pageSize-1), config.Pages()*pageSize, config.Access&verbs.AccessLocalWrite != 0)
	if !mapped {
		return syscall.EFAULT
	}
	if m, ok := c.asGPUMemory(proc, file); ok {
		m.origin = 0 // the process's addresses are the GPU's
		config.Memory = m
	}
	// The driver picks one page size for the whole of a region.
	if offset := req.Addr % hugePageSize; offset == req.IOVA%hugePageSize {
		config.InHugePages = func() bool {
			return proc.HugePages(req.Addr-offset, pagesTouched(offset, req.Length, hugePageSize)*hugePageSize)
		}
	}
	key, err := c.register(p, config)
	if err != nil {
		return err
	}
	c.client.locked += config.Pages()
	c.Out(abi.AttrCoreOut, abi.RegMRResp{Handle: c.add(userMR{key: key, locked: config.Pages()}), LKey: key, RKey: key})
	return nil
}

// checkPinning refuses a range that the kernel would not try to pin.
func (c *command) checkPinning(config *RegionConfig) error {
	end := config.Base + config.Length
	switch limit := c.lockLimit(); {
	case end < config.Base, pageAlign(end) < end:
		return syscall.EINVAL
	case limit == 0:
		return syscall.EPERM
	case config.Pages() == 0, config.Pages() > math.MaxUint32:
		return syscall.EINVAL
	case c.client.locked+config.Pages() > limit/pageSize:
		return syscall.ENOMEM
	}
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
	config := RegionConfig{
		Base: c.Value(abi.AttrDMABufOffset), IOVA: c.Value(abi.AttrDMABufIOVA), Length: c.Value(abi.AttrDMABufLength),
		PageSize: pageSize, Access: verbs.AccessFlags(c.Value(abi.AttrDMABufAccess)),
	}
	const known = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite | verbs.AccessRemoteAtomic | verbs.AccessRelaxedOrdering
	if config.Access&^known != 0 {
		return syscall.EINVAL
	}
	p, err := c.checkRegion(uint32(c.Value(abi.AttrDMABufPD)), &config)
	if err != nil {
		return err
	}
	file, err := c.dmabuf(int32(c.Value(abi.AttrDMABufFD)), config.Base, config.Length)
	if err != nil {
		return err
	}
	config.Memory = file
	name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())) // a file with no name is no GPU's
	if m, ok := c.asGPUMemory(file, name); ok {
		config.Memory = m
	}
	key, err := c.register(p, config)
	if err != nil {
		file.Close()
		return err
	}
	c.SetHandle(abi.AttrDMABufHandle, c.add(userMR{key: key, dmabuf: file}))
	c.Out(abi.AttrDMABufLKey, key)
	c.Out(abi.AttrDMABufRKey, key)
	return nil
}

func (c *command) register(p userPD, config RegionConfig) (uint32, error) {
	if config.Length == 0 || config.IOVA > math.MaxUint64-config.Length {
		return 0, syscall.EOPNOTSUPP // the driver finds no page size that fits
	}
	key, err := c.Register(p.num, config)
	if err == nil {
		c.notef(", key %d", key)
	}
	return key, err
}

func (r userMR) destroy(ctx *context) error {
	if err := ctx.Deregister(r.key); err != nil {
		return err
	}
	ctx.client.locked -= r.locked
	r.dmabuf.Close()
	return nil
}

func (r userMR) describe() spec.Object { return spec.Object{Kind: spec.KindMR, Num: r.key} }

// queryMR reports interconnect 0 for each use that a dma-buf region allows, and
// none for host memory.
func (c *command) queryMR() error {
	r, err := find[userMR](c, uint32(c.Value(abi.AttrQueryMRHandle)))
	if err != nil {
		return err
	}
	valid := abi.ValidRecvID | when(c.dev.RDMARead, abi.ValidReadID) | when(c.dev.RDMAWrite, abi.ValidRDMARecvID)
	c.Out(abi.AttrQueryMRValidity, when(r.dmabuf != nil, uint16(valid)))
	for _, id := range []abi.Attr{abi.AttrQueryMRRecvID, abi.AttrQueryMRReadID, abi.AttrQueryMRRDMARecvID} {
		c.Out(id, uint16(0))
	}
	return nil
}
