//go:build linux

package pci

import (
	"math/bits"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/internal/test/cardctl"
)

// Offsets in the configuration space.
const (
	configVendor       = 0x00
	configDevice       = 0x02
	configCommand      = 0x04
	configStatus       = 0x06
	configClass        = 0x0b
	configBARs         = 0x10
	configSubsystem    = 0x2c
	configCapabilities = 0x34
	configMSIX         = 0x40
	configSize         = 0x100
)

// configSpace holds only what QEMU asks the function for. QEMU itself keeps the
// BARs' addresses and the state of MSI-X.
type configSpace [configSize]byte

func newConfigSpace(partID uint16) (c configSpace) {
	const (
		hasCapabilities         = 1 << 4
		classNetwork            = 2
		memory64, prefetchable  = 4, 8
		capabilityMSIX          = 0x11
		msixTable, msixPendings = 0x2000, 0x3000 // in the registers' BAR
	)
	for _, id := range []int{configVendor, configSubsystem} {
		le.PutUint16(c[id:], model.VendorID)
		le.PutUint16(c[id+configDevice:], partID)
	}
	c[configStatus], c[configClass], c[configCapabilities] = hasCapabilities, classNetwork, configMSIX
	c[configBARs+4*barRegisters] = memory64
	c[configBARs+4*barSendRings] = memory64 | prefetchable
	c[configBARs+4*barDoorbells] = memory64
	c[configMSIX], c[configMSIX+2] = capabilityMSIX, vectors-1
	le.PutUint32(c[configMSIX+4:], msixTable)
	le.PutUint32(c[configMSIX+8:], msixPendings)
	return c
}

func (f *Function) readConfig(offset uint64, p []byte) {
	if offset >= uint64(cardctl.RegSignature) && len(p) == registerSize {
		le.PutUint32(p, f.readControl(cardctl.Register(offset)))
		return
	}
	copy(p, f.config[offset:])
}

func (f *Function) writeConfig(offset uint64, p []byte) {
	switch {
	case offset == configCommand:
		copy(f.config[configCommand:configStatus], p)
	case len(p) == registerSize:
		f.writeControl(cardctl.Register(offset), le.Uint32(p))
	}
}

func (f *Function) readControl(reg cardctl.Register) uint32 {
	switch reg {
	case cardctl.RegSignature:
		return cardctl.Signature
	case cardctl.RegPageShift:
		return uint32(bits.Len64(f.card.PageSize(f.chosenKey) >> 1))
	case cardctl.RegPDs:
		return uint32(f.card.Objects().PDs)
	case cardctl.RegMRs:
		return uint32(f.card.Objects().MRs)
	case cardctl.RegAHs:
		return uint32(f.card.Objects().AHs)
	case cardctl.RegCQs:
		return uint32(f.card.Objects().CQs)
	case cardctl.RegQPs:
		return uint32(f.card.Objects().QPs)
	}
	return 0
}

func (f *Function) writeControl(reg cardctl.Register, value uint32) {
	switch reg {
	case cardctl.RegIgnoreCommands:
		f.ignoreCommands = value != 0
	case cardctl.RegCommandTimeout:
		f.commandTimeout = min(value, uint32(cardctl.MaxTimeout/cardctl.TimeoutUnit))
	case cardctl.RegKey:
		f.chosenKey = value
	}
}
