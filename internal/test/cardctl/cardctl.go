// Package cardctl lets a test in a virtual machine look into efasim's PCI card,
// and make it misbehave. It uses registers in the card's configuration space that
// no real card has, and needs root.
package cardctl

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Register is the offset of a 32-bit register in the configuration space.
type Register uint64

// The registers. The card's side of them is in efasim/internal/pci.
const (
	RegSignature      Register = 0xc0 + 4*iota // reads as Signature
	RegIgnoreCommands                          // while not 0, admin commands get no answer
	RegCommandTimeout                          // in units of TimeoutUnit; a reset keeps it
	RegKey                                     // chooses an MR
	RegPageShift                               // of that MR, or 0 if there is none
	RegPDs                                     // this and the rest count open objects
	RegMRs
	RegAHs
	RegCQs
	RegQPs //nolint:revive // The plural of QP.
)

// Signature marks the emulated card.
const Signature = 'e' | 's'<<8 | 'i'<<16 | 'm'<<24

// The admin time-outs that a card can ask of the driver.
const (
	TimeoutUnit = 100 * time.Millisecond
	MaxTimeout  = 15 * TimeoutUnit
)

// Card is an emulated PCI function. It outlasts an unbinding of the driver.
type Card struct{ config *os.File }

// Open opens the card of an RDMA device, such as "efa_0". It writes nothing to
// any other kind of card.
func Open(device string) (*Card, error) {
	return openConfig(filepath.Join("/sys/class/infiniband", device, "device/config"))
}

func openConfig(path string) (*Card, error) {
	config, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("cardctl: %w", err)
	}
	c := &Card{config}
	if signature, err := c.read(RegSignature); err != nil || signature != Signature {
		config.Close()
		return nil, fmt.Errorf("cardctl: %s is not of efasim's PCI card, or this is not root", path)
	}
	return c, nil
}

// Close leaves the card's settings as they are.
func (c *Card) Close() error { return c.config.Close() }

// PageSize is the page size that the driver gave the card for an MR. Calls on one
// card must not overlap.
func (c *Card) PageSize(lkey uint32) (int, error) {
	if err := c.write(RegKey, lkey); err != nil {
		return 0, err
	}
	shift, err := c.read(RegPageShift)
	if err != nil {
		return 0, err
	}
	if shift == 0 {
		return 0, fmt.Errorf("cardctl: the card has no MR with key %d", lkey)
	}
	return 1 << shift, nil
}

// IgnoreCommands makes the card drop admin commands, or stop doing so. A reset
// stops it too, and the driver resets a card that it binds to.
func (c *Card) IgnoreCommands(on bool) error {
	if on {
		return c.write(RegIgnoreCommands, 1)
	}
	return c.write(RegIgnoreCommands, 0)
}

// SetCommandTimeout says how long the driver is to wait for an admin command,
// from its next binding on. Zero leaves that to the driver, which waits 30 s.
func (c *Card) SetCommandTimeout(timeout time.Duration) error {
	if timeout < 0 || timeout > MaxTimeout || timeout%TimeoutUnit != 0 {
		return fmt.Errorf("cardctl: a time-out of %v: give a multiple of %v, up to %v", timeout, TimeoutUnit, MaxTimeout)
	}
	return c.write(RegCommandTimeout, uint32(timeout/TimeoutUnit))
}

// Objects counts what is open on a card. A PD's AHs for one GID count once.
type Objects struct{ PDs, MRs, AHs, CQs, QPs int } //nolint:revive // The plural of QP.

// Objects counts the objects of all processes.
func (c *Card) Objects() (Objects, error) {
	var o Objects
	for reg, count := range map[Register]*int{RegPDs: &o.PDs, RegMRs: &o.MRs, RegAHs: &o.AHs, RegCQs: &o.CQs, RegQPs: &o.QPs} {
		n, err := c.read(reg)
		if err != nil {
			return Objects{}, err
		}
		*count = int(n)
	}
	return o, nil
}

func (c *Card) read(reg Register) (uint32, error) {
	var raw [4]byte
	_, err := c.config.ReadAt(raw[:], int64(reg))
	return binary.LittleEndian.Uint32(raw[:]), err
}

func (c *Card) write(reg Register, value uint32) error {
	_, err := c.config.WriteAt(binary.LittleEndian.AppendUint32(nil, value), int64(reg))
	return err
}
