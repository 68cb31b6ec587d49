//go:build linux

package pci

import (
	"sync/atomic"
	"unsafe"
)

// register is an offset in the first BAR. An address takes two, low half first.
type register uint16

const (
	regVersion            register = 0x00
	regControllerVersion  register = 0x04
	regCapabilities       register = 0x08
	regCommandsAddr       register = 0x10
	regCommandsShape      register = 0x18 // the depth, and the entry size above it
	regAnswersAddr        register = 0x20
	regAnswersShape       register = 0x28 // likewise, and the vector in the top byte
	regCommandDoorbell    register = 0x2c
	regInterruptMask      register = 0x4c
	regControl            register = 0x54
	regStatus             register = 0x58
	regReadRequest        register = 0x5c // a request id, and the register above it
	regReadAnswerAddr     register = 0x60
	regEventQueueDoorbell register = 0x68

	registerSize = 4
	numRegisters = regEventQueueDoorbell/registerSize + 1
)

const (
	controlReset    = 1 << 0
	statusReady     = 1 << 0
	statusResetting = 1 << 3
	armEventQueue   = 1 << 31
	dmaWidth        = 48 // bits
)

func (f *Function) stored(reg register) uint32 { return f.registers[reg/registerSize] }

func (f *Function) storedAddr(reg register) uint64 {
	return uint64(f.stored(reg)) | uint64(f.stored(reg+registerSize))<<32
}

func (f *Function) readRegister(reg register) uint32 {
	const resetTimeout = 31 // in tenths of a second
	switch reg {
	case regVersion, regControllerVersion:
		return 1 // the least that the driver takes
	case regCapabilities:
		return resetTimeout<<1 | dmaWidth<<8 | f.commandTimeout<<16
	case regStatus:
		if f.stored(regControl)&controlReset != 0 {
			return statusReady | statusResetting
		}
		return statusReady
	}
	return 0
}

func (f *Function) writeRegister(reg register, value uint32) {
	if reg%registerSize != 0 || reg/registerSize >= numRegisters {
		return
	}
	if reg == regControl && value&controlReset != 0 {
		f.Reset()
	}
	f.registers[reg/registerSize] = value
	switch reg {
	case regReadRequest:
		// The driver reads no register directly. It waits for its request to come back, after the value.
		if answer, ok := f.ring(f.storedAddr(regReadAnswerAddr), 2*registerSize); ok {
			le.PutUint32(answer[registerSize:], f.readRegister(register(value>>16)))
			word(answer).Store(value)
		}
	case regCommandDoorbell:
		f.runCommands(uint16(value))
	case regEventQueueDoorbell:
		if q := f.eventQueue(uint16(value)); q != nil && value&armEventQueue != 0 {
			q.arm()
		}
	}
}

// ring returns contiguous guest memory whose words can be stored atomically.
func (f *Function) ring(addr, size uint64) ([]byte, bool) {
	memory, ok := f.guest.Slice(addr, size)
	return memory, ok && uintptr(unsafe.Pointer(unsafe.SliceData(memory)))%registerSize == 0
}

// word returns the first word of aligned memory.
func word(memory []byte) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&memory[0])) }

// publish copies an entry into a ring. The guest polls the first word, so that goes last.
func publish(place, entry []byte) {
	copy(place[registerSize:], entry[registerSize:])
	word(place).Store(le.Uint32(entry))
}
