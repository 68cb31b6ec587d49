//go:build linux

package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// The layout of a fake process, and the handles that newUser leaves in it.
const (
	outAddr, regionAddr, regionSize, memorySize = 0x800, 0x1000, 0x400, 0x2000

	pdHandle, cqHandle, qpHandle, mrHandle, ahHandle, counterHandle = 0, 1, 2, 3, 4, 5

	depth = 8
)

var le = binary.LittleEndian

// fakeProcess notes any access outside its one region.
type fakeProcess struct {
	mem         []byte
	outOfBounds bool
}

func (p *fakeProcess) span(n int, addr int64) []byte {
	p.outOfBounds = p.outOfBounds || addr < regionAddr || addr+int64(n) > regionAddr+regionSize
	if addr < 0 || addr > memorySize {
		return nil
	}
	return p.mem[addr:]
}

func whole(n, want int) (int, error) { return n, when[error](n < want, syscall.EFAULT) }

func (p *fakeProcess) ReadAt(b []byte, addr int64) (int, error) {
	return whole(copy(b, p.span(len(b), addr)), len(b))
}

func (p *fakeProcess) WriteAt(b []byte, addr int64) (int, error) {
	return whole(copy(p.span(len(b), addr), b), len(b))
}

func (*fakeProcess) PID() int                   { return 1 }
func (*fakeProcess) Capable(int) bool           { return false }
func (*fakeProcess) LockLimit() uint64          { return 1 << 20 }
func (*fakeProcess) HugePages(_, _ uint64) bool { return false }
func (*fakeProcess) Mapped(addr, length uint64, _ bool) (string, bool) {
	return "", addr <= memorySize && length <= memorySize-addr
}

type arg struct {
	id    abi.Attr
	value any // an int is an output buffer of that size
}

// ioctl lays out a call as libibverbs would, from address 0.
func ioctl(method abi.Method, args ...arg) []byte {
	size := 24 + 16*len(args)
	image, _ := binary.Append(nil, le, []uint16{uint16(size), uint16(method >> 16), uint16(method), uint16(len(args)), 8: abi.DriverEFA, 11: 0})
	var inputs []byte
	for _, a := range args {
		raw, _ := binary.Append(nil, le, a.value)
		length, data := len(raw), uint64(size+len(inputs))
		if n, ok := a.value.(int); ok {
			length, data = n, outAddr
		} else if length <= 8 {
			data = le.Uint64(append(raw, make([]byte, 8)...))
		} else {
			inputs = append(inputs, raw...)
		}
		image = le.AppendUint64(le.AppendUint64(image, uint64(a.id)|uint64(length)<<16), data)
	}
	return append(image, inputs...)
}

func invoke(cmd abi.Command, in any, more ...arg) []byte {
	return ioctl(abi.MethodInvokeWrite, append(more, arg{abi.AttrCommand, cmd}, arg{abi.AttrCoreIn, in}, arg{abi.AttrCoreOut, 64})...)
}

func modify(to verbs.QPState, mask verbs.QPAttrMask) []byte {
	return invoke(abi.CmdModifyQP, abi.ModifyQP{Handle: qpHandle, State: uint8(to), Mask: uint32(verbs.QPAttrState | mask), Port: 1})
}

func createCQCall(more ...arg) []byte {
	return ioctl(abi.MethodCreateCQ, append(more, arg{abi.AttrCQHandle, 0}, arg{abi.AttrCQEntries, uint32(64)},
		arg{abi.AttrCQUserHandle, uint64(1)}, arg{abi.AttrCQVector, uint32(0)},
		arg{abi.AttrDriverIn, abi.EFACreateCQ{EntrySize: 32, SubCQs: 1, Flags: abi.CQWithSenderGID | abi.CQWithChannel}})...)
}

func setUpCalls() [][]byte {
	value := abi.Buffer{Type: abi.BufferAddress, Addr: regionAddr, Length: 8}
	return [][]byte{
		invoke(abi.CmdGetContext, uint64(0)),
		invoke(abi.CmdAllocPD, uint64(0)),
		createCQCall(),
		invoke(abi.CmdCreateQP, abi.CreateQP{SendCQ: cqHandle, RecvCQ: cqHandle, Type: uint8(verbs.QPTypeDriver), Cap: abi.QPCap{SendWR: depth, RecvWR: depth}},
			arg{abi.AttrDriverIn, abi.EFACreateQP{SQBytes: depth * ring.WideRequestSize, RQBytes: depth * ring.RecvDescSize}}),
		invoke(abi.CmdRegMR, abi.RegMR{Addr: regionAddr, IOVA: regionAddr, Length: regionSize,
			Access: uint32(verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite)}),
		invoke(abi.CmdCreateAH, abi.CreateAH{GID: GID(0), Global: 1, Port: 1}),
		ioctl(abi.MethodCreateCounter, arg{abi.AttrCounterHandle, 0}, arg{abi.AttrCounterBuffers, value}, arg{abi.AttrCounterBuffers + 1, value}),
		modify(verbs.QPStateInit, verbs.QPAttrPKeyIndex|verbs.QPAttrPort|verbs.QPAttrQKey),
		modify(verbs.QPStateRTR, 0),
		modify(verbs.QPStateRTS, verbs.QPAttrSQPSN),
	}
}

func otherCalls() [][]byte {
	return [][]byte{
		modify(verbs.QPStateErr, 0), modify(verbs.QPStateReset, 0), modify(verbs.QPStateSQD, 0),
		invoke(abi.CmdDestroyQP, abi.Target{Handle: qpHandle}), invoke(abi.CmdDeregMR, uint32(mrHandle)),
		invoke(abi.CmdDestroyAH, uint32(ahHandle)), invoke(abi.CmdDestroyCQ, abi.Target{Handle: cqHandle}),
		invoke(abi.CmdDeallocPD, uint32(pdHandle)), invoke(abi.CmdQueryQP, abi.Target{Handle: qpHandle}),
		invoke(abi.CmdQueryPort, abi.QueryPort{Port: 1}), invoke(abi.CmdQueryDeviceEx, uint64(0)), invoke(abi.CmdCreateChannel, uint64(0)),
		createCQCall(arg{abi.AttrCQChannel, uint64(5)}),
		createCQCall(arg{abi.AttrCQBufferFD, uint64(5)}, arg{abi.AttrCQBufferLength, pageSize}, arg{abi.AttrCQBufferOffset, uint64(0)}),
		ioctl(abi.MethodRegDMABuf, arg{abi.AttrDMABufHandle, 0}, arg{abi.AttrDMABufPD, uint32(pdHandle)}, arg{abi.AttrDMABufOffset, uint64(0)},
			arg{abi.AttrDMABufLength, uint64(8)}, arg{abi.AttrDMABufIOVA, uint64(0)}, arg{abi.AttrDMABufFD, uint32(5)}, arg{abi.AttrDMABufAccess, uint32(0)}),
		ioctl(abi.MethodQueryMR, arg{abi.AttrQueryMRHandle, uint32(mrHandle)}, arg{abi.AttrQueryMRValidity, 2}),
		ioctl(abi.MethodModifyCounter, arg{abi.AttrCounterHandle, uint32(counterHandle)}, arg{abi.AttrCounterEntry, uint8(1)},
			arg{abi.AttrCounterOp, uint8(1)}, arg{abi.AttrCounterValue, uint64(1)}),
		ioctl(abi.MethodAttachCounter, arg{abi.AttrAttachQP, uint32(qpHandle)}, arg{abi.AttrAttachCounter, uint32(counterHandle)}, arg{abi.AttrAttachOps, uint32(3)}),
		ioctl(abi.MethodDestroyCounter, arg{abi.AttrCounterHandle, uint32(counterHandle)}),
	}
}

// user is a client with one of each object, and a QP in RTS.
type user struct {
	*fakeProcess
	client *Client
	inode  uint64
	qp     *qp
	key    uint32
}

func newUser(t testing.TB, f *Fabric) *user {
	u := &user{fakeProcess: &fakeProcess{mem: make([]byte, memorySize)}}
	u.client = f.Connect(u)
	fd, err := u.client.Open(0)
	require.NoError(t, err)
	u.inode = inodeOf(fd)
	for _, image := range setUpCalls() {
		require.NoError(t, u.call(image))
	}
	objects := u.client.contexts[u.inode].objects
	u.qp, u.key = f.devices[0].qp(uint16(objects[qpHandle].(*userQP).num)), objects[mrHandle].(userMR).key
	return u
}

// call runs an ioctl, and lends a memfd for any file that it names.
func (u *user) call(image []byte) error {
	defer func(outOfBounds bool) { u.outOfBounds = outOfBounds }(u.outOfBounds) // a command may name any address
	copy(u.mem[:regionAddr], image)
	for files := map[int32]int{}; ; {
		file, err := u.client.Ioctl(u.inode, 0, files)
		if file != nil {
			unix.Close(file.FD)
		}
		theirs, again := errors.AsType[NeedFile](err)
		if !again {
			return err
		}
		fd, _ := unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
		defer unix.Close(fd)
		files[int32(theirs)] = fd
		if err := unix.Ftruncate(fd, int64(pageSize)); err != nil {
			return err
		}
	}
}

// entry is a well-formed request of 8 bytes from the user's QP to itself.
func (u *user) entry(ctrl byte) []byte {
	entry := make([]byte, ring.WideRequestSize)
	copy(entry, []byte{1, 0, ctrl, 0x1c, byte(u.qp.num), 0, 1, 0, 12: byte(u.qp.pd.paths[0].num)})
	_, _ = binary.Encode(entry[32:], le, []uint32{8, u.key, regionAddr + 64, 0, 8, u.key, regionAddr + 128, 0})
	return entry
}

// scene has a suspect and a bystander on one device.
type scene struct {
	fabric             *Fabric
	suspect, bystander *user
}

func newScene(t testing.TB) scene {
	f := New(spec.Config{Seed: 1, Trace: true, EnforceRLimit: true, Devices: []spec.Profile{{
		RDMARead: true, RDMAWrite: true, UnsolicitedWriteRecv: true, Notifications: true, WideRequests: true, RequestID64: true, Counters: true,
		SubCQs: 1, MaxQP: 8, MaxCQ: 8, MaxPD: 8, MaxAH: 8, MaxMR: 8, MaxCQE: 64, MaxSQDepth: 64, MaxRQDepth: 64,
		MaxMsgSize: 512, MaxRDMASize: 1 << 20, MaxMRSize: 1 << 20, MaxPages: 64,
	}}}, io.Discard, func(int) {})
	s := scene{f, newUser(t, f), newUser(t, f)}
	s.bystander.qp.qkey = 0x5eed_c0de
	return s
}

// judge requires that the bystander is unharmed, and that all can be freed.
func (s scene) judge(t *testing.T, bystanderKeyKnown bool) {
	f, b := s.fabric, s.bystander
	f.Step()
	f.drain()
	require.False(t, s.suspect.outOfBounds || b.outOfBounds, "the device left registered memory")
	s.suspect.client.Close()
	require.True(t, bystanderKeyKnown || bytes.Equal(b.mem[regionAddr:], make([]byte, memorySize-regionAddr)))

	copy(b.mem[regionAddr+128:], "unharmed")
	entry := b.entry(0x82)
	le.PutUint32(entry[16:], b.qp.qkey)
	copy(b.qp.sq.entries, entry)
	b.qp.sq.doorbell.Store(1)
	require.Equal(t, 1, f.drain())
	require.Equal(t, "unharmed", string(b.mem[regionAddr+64:][:8]))

	b.client.Close()
	require.Empty(t, f.objects())
	d := f.devices[0]
	require.Zero(t, len(f.qps)+len(f.held)+len(f.active)+len(f.blocked)+len(f.done)+len(d.regions)+int(d.pages+s.suspect.client.locked))
	require.Empty(t, slices.Collect(d.cqs.all))
	require.Empty(t, slices.Collect(d.counters.all))
	require.Empty(t, slices.Collect(d.paths.all))
}

func FuzzCommand(f *testing.F) {
	for _, image := range slices.Concat(setUpCalls(), otherCalls()) {
		f.Add(image, modify(verbs.QPStateReset, 0))
		f.Add(modify(verbs.QPStateReset, 0), image)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		s := newScene(t)
		for _, image := range [][]byte{first, second} {
			if err := s.suspect.call(image); err != nil {
				require.IsType(t, syscall.EINVAL, err)
			}
		}
		s.judge(t, false)
	})
}

func FuzzRings(f *testing.F) {
	s := newScene(f)
	u := s.suspect
	recv, _ := binary.Append(nil, le, []uint32{regionAddr + 256, 0, 8 << 16, u.key | 3<<30})
	for command := range uint8(8) {
		f.Add(slices.Concat(u.entry(0x80), u.entry(0x81), u.entry(0x92), u.entry(0xa0)), slices.Concat(recv, recv), uint32(4), uint32(2), command)
	}
	u.client.Close()
	s.bystander.client.Close()
	f.Fuzz(func(t *testing.T, sq, rq []byte, sqDoorbell, rqDoorbell uint32, command uint8) {
		s := newScene(t)
		q, calls := s.suspect.qp, otherCalls()
		copy(q.sq.entries, sq)
		copy(q.rq.entries, rq)
		q.sq.doorbell.Store(sqDoorbell)
		s.fabric.Step()
		q.rq.doorbell.Store(rqDoorbell)
		s.fabric.Step()
		_ = s.suspect.call(calls[int(command)%len(calls)]) // with whatever is still in flight
		s.judge(t, bytes.Contains(sq, le.AppendUint32(nil, s.bystander.key)))
	})
}
