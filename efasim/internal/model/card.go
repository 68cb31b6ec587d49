//go:build linux

package model

import (
	"maps"
	"slices"

	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Card is a device as a driver sees it. Its methods are the device's admin
// commands, and their errors are the errnos that the driver passes on.
type Card struct {
	*Fabric
	dev *device
	pid int // on whose behalf it is used, for reports; 0 for a guest
}

// Card returns the i-th device, for a driver that has it to itself.
func (f *Fabric) Card(i int) *Card { return &Card{Fabric: f, dev: f.devices[i]} }

// Profile gives the card's features and limits.
func (c *Card) Profile() *spec.Profile { return &c.dev.Profile }

// GID is the card's address.
func (c *Card) GID() [16]byte { return c.dev.gid }

// MaxSQBytes is the size of the largest send ring.
func (c *Card) MaxSQBytes() uint32 { return uint32(c.dev.MaxSQDepth * ring.RequestSize) }

// MaxRDMASize is the length of the longest read or write, or 0 if the card has neither.
func (c *Card) MaxRDMASize() uint32 { return when(c.dev.hasRDMA(), uint32(c.dev.MaxRDMASize)) }

// MaxRDMASGE is the most SGEs in a read or write, or 0 if the card has neither.
func (c *Card) MaxRDMASGE() uint16 { return when[uint16](c.dev.hasRDMA(), ring.MaxRDMASGE) }

// Tracef adds a line about the card to the fabric's trace, if it has one.
func (c *Card) Tracef(format string, args ...any) { c.tracef(c.dev, format, args...) }

// ObjectCounts says how many of each object a card has.
type ObjectCounts struct{ PDs, MRs, AHs, CQs, QPs int } //nolint:revive // The plural of QP.

// Objects counts the card's objects.
func (c *Card) Objects() ObjectCounts {
	d := c.dev
	return ObjectCounts{PDs: d.pds.count(), MRs: len(d.regions), AHs: d.paths.count(), CQs: d.cqs.count(), QPs: d.qps.count()}
}

// Reset destroys all of the card's objects, and writes to no ring.
func (c *Card) Reset() {
	d := c.dev
	for q := range d.cqs.all {
		q.entries = nil
		q.External = nil
		q.OnEvent = nil
	}
	for q := range d.qps.all {
		q.free()
	}
	for q := range d.cqs.all {
		q.free()
	}
	for _, r := range slices.Collect(maps.Values(d.regions)) {
		c.freeRegion(r)
	}
	d.paths = nil
	d.pds = nil
}
