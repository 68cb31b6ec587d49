//go:build linux

package model

import (
	"errors"
	"maps"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// ErrGone is how a Process's memory fails once the process has ended.
var ErrGone = errors.New("the process is gone")

// Process is what the kernel knows of a client.
type Process interface {
	abi.Memory
	PID() int
	// Mapped reports whether all of a range can be read, or else written if asked. It also
	// names the file, if any, in which the range ends.
	Mapped(addr, length uint64, write bool) (file string, ok bool)
	// HugePages reports whether a range lies in one mapping that asked for huge pages.
	HugePages(addr, length uint64) bool
	// Capable reports whether the process has a capability, such as CAP_IPC_LOCK.
	Capable(capability int) bool
	// LockLimit is RLIMIT_MEMLOCK in bytes.
	LockLimit() uint64
}

// Client is one process's use of a fabric.
type Client struct {
	fabric   *Fabric
	proc     Process
	contexts map[uint64]*context // by the inode of the device file
	locked   uint64              // pages
}

// Connect admits a process.
func (f *Fabric) Connect(proc Process) *Client {
	return &Client{fabric: f, proc: proc, contexts: map[uint64]*context{}}
}

// Close frees all that the process had open.
func (c *Client) Close() {
	for _, ctx := range c.contexts {
		ctx.close()
	}
	for fd, pipe := range c.fabric.pipes {
		if pipe.ctx.client == c {
			c.fabric.Hangup(fd)
		}
	}
}

// context is an open device file.
type context struct {
	*Card
	client  *Client
	num     uint16
	file    int // holds the rings; sealed, so that the client cannot shrink it
	inode   uint64
	used    uint64     // of file
	async   *eventPipe // nil until CmdGetContext; the library closes it with the context
	objects map[uint32]object
	handles uint32 // given out so far
}

// object is anything that a context holds by a handle.
type object interface {
	destroy(*context) error // fails if another object depends on it
	describe() spec.Object
}

// ringFileSize is address space only: the file is sparse, and freed rings are
// punched out of it.
const ringFileSize = 1 << 50

// Open opens the i-th device. It returns the device file, which the caller
// passes on and does not close.
func (c *Client) Open(i int) (fd int, err error) {
	if i < 0 || i >= len(c.fabric.devices) {
		return -1, syscall.ENODEV
	}
	ctx := &context{Card: &Card{c.fabric, c.fabric.devices[i], c.proc.PID()}, client: c, objects: map[uint32]object{}}
	if ctx.file, err = unix.MemfdCreate("efasim-rings", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING); err != nil {
		return -1, err
	}
	if err = unix.Ftruncate(ctx.file, ringFileSize); err == nil {
		_, err = unix.FcntlInt(uintptr(ctx.file), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err == nil {
		ctx.num, err = ctx.dev.contexts.add(ctx, MaxContexts)
	}
	if err != nil {
		unix.Close(ctx.file)
		return -1, err
	}
	ctx.inode = inodeOf(ctx.file)
	c.contexts[ctx.inode] = ctx
	return ctx.file, nil
}

func inodeOf(fd int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st) // leaves 0, which no file has
	return st.Ino
}

func (ctx *context) close() {
	if ctx.client.contexts[ctx.inode] != ctx {
		return
	}
	for len(ctx.objects) > 0 {
		for _, handle := range slices.Backward(slices.Sorted(maps.Keys(ctx.objects))) {
			_ = ctx.remove(handle) // a busy one goes in the next round
		}
	}
	delete(ctx.client.contexts, ctx.inode)
	ctx.dev.contexts[ctx.num] = nil
	unix.Close(ctx.file)
	ctx.Tracef("process %d: close context", ctx.pid)
}

func (ctx *context) add(o object) uint32 {
	ctx.objects[ctx.handles] = o
	ctx.handles++
	return ctx.handles - 1
}

func (ctx *context) remove(handle uint32) error {
	err := ctx.objects[handle].destroy(ctx)
	if err == nil {
		delete(ctx.objects, handle)
	}
	return err
}

// mapping is memory that a client maps from its device file, at offset key.
type mapping struct {
	mem []byte
	key uint64
}

func (ctx *context) allocate(size uint64) (mapping, error) {
	mem, err := unix.Mmap(ctx.file, int64(ctx.used), int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return mapping{}, syscall.ENOMEM
	}
	m := mapping{mem, ctx.used}
	ctx.used += size
	return m, nil
}

func (m mapping) free() {
	if m.mem != nil {
		_ = unix.Madvise(m.mem, unix.MADV_REMOVE) // at worst, the pages go with the file
		_ = unix.Munmap(m.mem)
	}
}

// doorbellOffset spreads the doorbells of a device's CQs or QPs over a page, so that they do
// not all compete for one set of the cache. The first starts its page, which is the one place
// where libefa before release 56 can unmap a CQ's.
func doorbellOffset(others int) uint64 { return uint64(others) * 128 % pageSize }

func pageAlign(n uint64) uint64 { return (n + pageSize - 1) &^ (pageSize - 1) }

func (c *command) getContext() error {
	if c.async != nil {
		return syscall.EINVAL
	}
	if c.dev.OpenFails {
		c.close()
		return syscall.ENODEV // as from a driver whose admin queue has stopped
	}
	var known uint64
	if c.Has(abi.AttrDriverIn) {
		known = c.Value(abi.AttrDriverIn)
	}
	var err error
	if c.async, err = c.returnPipe(); err != nil {
		return err
	}
	d := c.dev
	c.Out(abi.AttrCoreOut, abi.GetContextResp{CompVectors: d.vectors()})
	// The real driver refuses a library that does not know of MaxBatch and MinSQDepth.
	// The stand-in drops the limits for it, so that every profile works with every release.
	c.Out(abi.AttrDriverOut, abi.EFAContextResp{
		MaxBatch:   when(known&abi.KnowsMaxBatch != 0, uint16(d.MaxBatch)),
		MinSQDepth: when(known&abi.KnowsMinSQDepth != 0, uint16(d.MinSQDepth)),
		DriverData: abi.DriverDataAll, SubCQs: uint16(d.SubCQs), MaxSQBytes: c.MaxSQBytes(),
		Inline: ring.MaxInline, InlineEx: d.maxInline(),
	})
	return nil
}
