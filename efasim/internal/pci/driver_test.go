//go:build linux

package pci

import (
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
	"github.com/efa-go/verbs/efasim/internal/vfiouser"
	"github.com/efa-go/verbs/internal/test/cardctl"
)

// These tests play the driver, with this package's own formats. That the formats are
// Linux's is shown in a guest, by package conformance.

// The guest's memory, a page for each use.
const (
	ramStart = 1 << 32

	readAnswerAddr = ramStart + (iota-1)*pageSize
	commandsAddr
	answersAddr
	eventsAddr
	cqAddr
	rqAddr
	listAddr
	secondPage // of the region
	_
	startPage
	ramEnd

	ramSize    = ramEnd - ramStart
	adminDepth = 4
	depth      = 8
	regionIOVA = 0x7000_0100
	regionSize = 2*pageSize - 0x100
)

var testProfile = spec.Profile{
	PartID: 0xefa1, RDMARead: true, RDMAWrite: true, UnsolicitedWriteRecv: true, Notifications: true, WideRequests: true,
	SubCQs: 1, MaxQP: 4, MaxCQ: 4, MaxPD: 4, MaxAH: 4, MaxMR: 4, MaxCQE: 64, MaxSQDepth: 64, MaxRQDepth: 64,
	MaxMsgSize: 8192, MaxRDMASize: 1 << 20, MaxMRSize: 1 << 40, MaxPages: 1 << 19,
}

func testConfig() spec.Config {
	return spec.Config{Seed: 1, Trace: true, Devices: []spec.Profile{testProfile, testProfile}}
}

// machine is a guest's memory and interrupts, which outlast a test's cards.
type machine struct {
	vfiouser.Guest
	ram        []byte
	interrupts [2]int // eventfds, of the admin queue and of the event queue
}

func newMachine(t testing.TB) *machine {
	ram, err := vfiouser.NewSharedMemory("RAM", ramSize)
	require.NoError(t, err)
	defer ram.Close()
	m := new(machine)
	require.NoError(t, m.Map(ramStart, ramSize, ram.FD, 0))
	m.ram = m.From(ramStart)
	for vector := range m.interrupts {
		m.interrupts[vector], err = unix.Eventfd(0, unix.EFD_CLOEXEC)
		require.NoError(t, err)
		m.Connect(vfiouser.Vector(vector), m.interrupts[vector])
	}
	return m
}

// interrupted reports whether a vector has been raised since the last call.
func (m *machine) interrupted(vector int) bool {
	n, _ := unix.Read(m.interrupts[vector], make([]byte, 8))
	return n > 0
}

type driver struct {
	*machine
	t      testing.TB
	fabric *model.Fabric
	card   *Function
	posted uint16

	key, cqDoorbell uint32
	qp              createQPAnswer
	sent            uint32
}

// newDrivers gives each machine a card of one fabric, with one of each object, and an AH for the other.
func newDrivers(t testing.TB, machines ...*machine) (drivers []*driver) {
	fabric := model.New(testConfig(), io.Discard, nil)
	for i, m := range machines {
		clear(m.ram)
		card, err := New(fabric.Card(i), &m.Guest)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, card.Close()) })
		d := &driver{machine: m, t: t, fabric: fabric, card: card}
		d.probe()
		d.setUp(model.GID(1 - i))
		drivers = append(drivers, d)
	}
	return drivers
}

func newPair(t *testing.T) (a, b *driver) {
	drivers := newDrivers(t, newMachine(t), newMachine(t))
	return drivers[0], drivers[1]
}

func encode(fixed any) []byte {
	raw, _ := binary.Append(nil, le, fixed)
	return raw
}

func (d *driver) write(reg register, value uint32) {
	d.card.Write(barRegisters, uint64(reg), encode(value))
}

func (d *driver) writeAddr(reg register, addr uint64) {
	d.write(reg, uint32(addr))
	d.write(reg+registerSize, uint32(addr>>32))
}

func (d *driver) read(reg register) uint32 {
	d.write(regReadRequest, uint32(reg)<<16|77)
	require.Equal(d.t, uint32(reg)<<16|77, le.Uint32(d.From(readAnswerAddr)))
	return le.Uint32(d.From(readAnswerAddr + registerSize))
}

func (d *driver) setControl(reg cardctl.Register, value uint32) {
	d.card.Write(vfiouser.ConfigSpace, uint64(reg), encode(value))
}

func (d *driver) control(reg cardctl.Register) uint32 {
	raw := make([]byte, registerSize)
	d.card.Read(vfiouser.ConfigSpace, uint64(reg), raw)
	return le.Uint32(raw)
}

func (d *driver) probe() {
	d.write(regControl, controlReset)
	d.writeAddr(regReadAnswerAddr, readAnswerAddr)
	require.EqualValues(d.t, statusReady|statusResetting, d.read(regStatus))
	d.write(regControl, 0)
	require.EqualValues(d.t, statusReady, d.read(regStatus))
	d.writeAddr(regCommandsAddr, commandsAddr)
	d.write(regCommandsShape, adminEntrySize<<16|adminDepth)
	d.writeAddr(regAnswersAddr, answersAddr)
	d.write(regAnswersShape, adminEntrySize<<16|adminDepth)
	d.posted = 0
}

// submit rings for one command, and returns the place of its answer.
func (d *driver) submit(command []byte) []byte {
	offset := uint64(d.posted % adminDepth * adminEntrySize)
	entry := d.From(commandsAddr + offset)[:adminEntrySize]
	clear(entry)
	copy(entry, command)
	le.PutUint16(entry, d.posted)
	d.posted++
	d.write(regCommandDoorbell, uint32(d.posted))
	return d.From(answersAddr + offset)
}

// try runs a command, and decodes its answer into any struct that is given.
func (d *driver) try(command any, into ...any) status {
	id := d.posted
	answer := d.submit(encode(command))
	var header answerHeader
	size, _ := binary.Decode(answer, le, &header)
	require.Equal(d.t, answerHeader{ID: id, Status: header.Status, Phase: id&adminDepth == 0, Taken: id + 1}, header)
	require.True(d.t, d.interrupted(0))
	for _, dst := range into {
		_, _ = binary.Decode(answer[size:], le, dst)
	}
	return header.Status
}

func (d *driver) do(command any, into ...any) {
	require.Equal(d.t, statusOK, d.try(command, into...), "%+v", command)
}

func op(code opcode) commandHeader { return commandHeader{Op: code} }

var (
	usualEQ = createEQCommand{Header: op(opCreateEQ), Depth: 2, Vector: 1, EntryWords: 4, Addr: eventsAddr, Events: completionEvents}
	usualCQ = createCQCommand{Header: op(opCreateCQ), Mode: modeInterrupts, Entry: 8 | entrySenderGID, Depth: 64, Addr: cqAddr, SubCQs: 1}
	usualQP = createQPCommand{
		Header: op(opCreateQP), Type: typeSRD, RQAddr: rqAddr,
		SQDepth: depth, SQBytes: depth * ring.RequestSize, RQDepth: depth, RQBytes: depth * ring.RecvDescSize,
	}
	usualMR = regMRCommand{
		Header: op(opRegMR), Pages: [32]byte(encode([4]uint64{startPage, secondPage})), IOVA: regionIOVA, Length: regionSize,
		PageShift: 12, Access: uint8(verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead),
	}
)

func moveTo(state verbs.QPState) modifyQPCommand {
	return modifyQPCommand{Header: op(opModifyQP), Mask: 1, State: uint32(state)}
}

func (d *driver) setUp(peer [16]byte) {
	var cq createCQAnswer
	d.do(usualEQ)
	d.write(regEventQueueDoorbell, armEventQueue)
	d.do(op(opAllocUAR))
	d.do(op(opAllocPD))
	d.do(usualCQ, &cq)
	d.do(usualQP, &d.qp)
	d.do(usualMR, &d.key)
	d.do(createAHCommand{Header: op(opCreateAH), GID: peer})
	for _, state := range []verbs.QPState{verbs.QPStateInit, verbs.QPStateRTR, verbs.QPStateRTS} {
		d.do(moveTo(state))
	}
	d.cqDoorbell = cq.Doorbell
}

// writeRequest is an RDMA write from the start of the driver's region.
func (d *driver) writeRequest(key uint32, addr uint64, length uint32) []byte {
	entry := make([]byte, ring.RequestSize)
	copy(entry, []byte{1, 0, 0x82, 0x1c, 6: 1})
	copy(entry[32:], encode([]uint32{length, key, uint32(addr), uint32(addr >> 32), length, d.key, regionIOVA, 0}))
	return entry
}

// post runs one of the QP's first requests, and returns the status of its completion.
func (d *driver) post(request []byte) ring.Status {
	copy(d.card.sendRings.Bytes[d.qp.SQRing+d.sent*ring.RequestSize:], request)
	completion := d.From(cqAddr + uint64(d.sent)*ring.WideCompletionSize)
	d.sent++
	word(d.card.doorbells.Bytes[d.qp.SQDoorbell:]).Store(d.sent)
	d.fabric.Control(spec.Request{Op: spec.OpDrain})
	require.NotZero(d.t, completion[3]&1, "no completion")
	return ring.Status(completion[2])
}
