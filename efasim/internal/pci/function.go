//go:build linux

// Package pci presents the card as the PCI function that Linux's efa
// driver binds to. It turns registers and admin commands into calls on a
// model.Card, and trusts nothing that the guest gives it.
package pci

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/vfiouser"
)

var le = binary.LittleEndian

// The BARs. Each takes two slots, since its address has 64 bits.
const (
	barRegisters vfiouser.RegionIndex = 0
	barSendRings vfiouser.RegionIndex = 2
	barDoorbells vfiouser.RegionIndex = 4

	registersSize = 16 << 10
	maxBARSize    = 1 << 31 // the driver takes offsets of 32 bits
	pageSize      = 4 << 10 // the guest's
	vectors       = 1 + model.CompVectors
)

// Function is one card on a guest's PCI bus. It is used under the same lock as
// the card's fabric.
type Function struct {
	card  *model.Card
	guest *vfiouser.Guest

	config               configSpace
	sendRings, doorbells bar
	commandTimeout       uint32 // a test control, which outlasts a reset

	driverState
}

// driverState is all that a reset clears.
type driverState struct {
	registers      [numRegisters]uint32
	commandsTaken  uint16
	ignoreCommands bool
	chosenKey      uint32

	uars        slots
	eventQueues [model.CompVectors]*eventQueue
	qps         map[uint16]qpPlace
	cqDoorbells map[uint16]slot
}

// New returns a function that reaches the memory and interrupts of guest.
func New(card *model.Card, guest *vfiouser.Guest) (*Function, error) {
	p := card.Profile()
	f := &Function{card: card, guest: guest, config: newConfigSpace(p.PartID)}
	if err := f.sendRings.allocate("send rings", p.MaxQP, max(pageSize, int(card.MaxSQBytes()))); err != nil {
		return nil, err
	}
	if err := f.doorbells.allocate("doorbells", p.MaxQP+p.MaxCQ, pageSize); err != nil {
		f.sendRings.Close()
		return nil, err
	}
	f.Reset()
	return f, nil
}

// Close resets the function, and frees its BARs.
func (f *Function) Close() error {
	f.Reset()
	return errors.Join(f.sendRings.Close(), f.doorbells.Close())
}

// Reset destroys every object on the card.
func (f *Function) Reset() {
	f.card.Reset()
	f.sendRings.slots = nil
	f.doorbells.slots = nil
	f.driverState = driverState{qps: map[uint16]qpPlace{}, cqDoorbells: map[uint16]slot{}}
}

// Vectors counts the admin queue's vector, and one for each event queue.
func (*Function) Vectors() int { return vectors }

// Region describes a BAR or the configuration space.
func (f *Function) Region(index vfiouser.RegionIndex) vfiouser.Region {
	switch index {
	case barRegisters:
		return vfiouser.Region{Size: registersSize}
	case barSendRings:
		return f.sendRings.region()
	case barDoorbells:
		return f.doorbells.region()
	case vfiouser.ConfigSpace:
		return vfiouser.Region{Size: configSize}
	}
	return vfiouser.Region{}
}

// Read reads the configuration space or a register.
func (f *Function) Read(index vfiouser.RegionIndex, offset uint64, p []byte) {
	if index == vfiouser.ConfigSpace {
		f.readConfig(offset, p)
	} else if len(p) == registerSize {
		le.PutUint32(p, f.readRegister(register(offset)))
	}
}

// Write writes the configuration space or a register. An admin command is done
// by the time that the write to its doorbell returns.
func (f *Function) Write(index vfiouser.RegionIndex, offset uint64, p []byte) {
	if index == vfiouser.ConfigSpace {
		f.writeConfig(offset, p)
	} else if len(p) == registerSize {
		f.writeRegister(register(offset), le.Uint32(p))
	}
}

// slot is the index of a UAR, or of one of a BAR's equal parts.
type slot int

// slots says which are in use.
type slots []bool

// take returns the lowest free slot, if it is below limit.
func (s *slots) take(limit int) (slot, bool) {
	for i := range limit {
		if i == len(*s) {
			*s = append(*s, false)
		}
		if !(*s)[i] {
			(*s)[i] = true
			return slot(i), true
		}
	}
	return 0, false
}

func (s slots) inUse(i slot) bool { return int(i) < len(s) && s[i] }

func (s slots) free(i slot) { s[i] = false }

// bar is memory that the guest maps, in slots of whole pages, so that no process
// sees another's.
type bar struct {
	*vfiouser.SharedMemory
	slots
	count, slotSize int
}

func (b *bar) allocate(name string, count, slotSize int) (err error) {
	size := uint64(1) << bits.Len64(uint64(count)*uint64(slotSize)-1)
	if size > maxBARSize {
		return fmt.Errorf("the profile's %s need a BAR of %d bytes, and %d is the most: lower MaxQP or MaxSQDepth", name, size, uint64(maxBARSize))
	}
	b.count = count
	b.slotSize = slotSize
	b.SharedMemory, err = vfiouser.NewSharedMemory("efasim "+name, int(size))
	return err
}

func (b *bar) region() vfiouser.Region {
	return vfiouser.Region{Size: uint64(len(b.Bytes)), Shared: b.SharedMemory}
}

func (b *bar) offset(i slot) uint32 { return uint32(int(i) * b.slotSize) }

// takeZeroed takes a slot, and returns its first size bytes.
func (b *bar) takeZeroed(size int) (slot, []byte, bool) {
	i, ok := b.take(b.count)
	if !ok {
		return 0, nil, false
	}
	memory := b.Bytes[b.offset(i):][:size]
	clear(memory)
	return i, memory, true
}
