//go:build linux

package model

import (
	"os"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// VendorID is Amazon's PCI vendor id.
const VendorID = 0x1d0f

// Limits that no profile changes.
const (
	MaxContexts = 4096
	CompVectors = 4
	PageSizes   = 0xfffff000 // a bit for each that a region may have

	onlyPort    = 1
	maxCounters = 512
)

var pageSize = uint64(os.Getpagesize())

// GID is the address of a fabric's i-th device: link-local, and ending in its GUID.
func GID(i int) [16]byte {
	return [16]byte{0: 0xfe, 1: 0x80, 8: 0x02, 9: 0xef, 10: 0xa0, 11: 0xff, 12: 0xfe, 15: byte(i + 1)}
}

type device struct {
	spec.Profile
	index int
	name  string
	gid   [16]byte

	contexts table[context]
	pds      table[pd]
	cqs      table[cq]
	qps      table[qp]
	paths    table[path]
	counters table[counter]
	regions  map[uint32]*region
	keySlots keySlots
	pages    uint64

	qpUses []uint16 // how many QPs each slot has had

	link
	dropUD   int
	failures []ring.Status
	stats    stats
}

func newDevice(index int, p spec.Profile) *device {
	return &device{Profile: p, index: index, name: p.DeviceName(index), gid: GID(index), regions: map[uint32]*region{}}
}

// table numbers one kind of object on a device, lowest free number first.
type table[T any] []*T

func (t *table[T]) add(v *T, limit int) (uint16, error) {
	i := slices.Index(*t, nil)
	if i < 0 {
		i = len(*t)
		if i >= limit {
			return 0, syscall.ENOMEM
		}
		*t = append(*t, nil)
	}
	(*t)[i] = v
	return uint16(i), nil
}

func (t table[T]) get(num uint16) *T {
	if int(num) >= len(t) {
		return nil
	}
	return t[num]
}

func (t table[T]) all(yield func(*T) bool) {
	for _, v := range t {
		if v != nil && !yield(v) {
			return
		}
	}
}

func (t table[T]) count() (n int) {
	for range t.all {
		n++
	}
	return n
}

// when returns bits if cond holds, and else none.
func when[T any](cond bool, bits T) (none T) {
	if cond {
		return bits
	}
	return none
}

func (d *device) hasRDMA() bool { return d.RDMARead || d.RDMAWrite }
