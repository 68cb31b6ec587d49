//go:build linux

package model

import (
	"os"
	"slices"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// VendorID is Amazon's PCI vendor id.
const VendorID = 0x1d0f

// Limits that no profile changes.
const (
	onlyPort    = 1
	maxRecvSGE  = 3
	maxContexts = 4096
	maxCounters = 512
	compVectors = 4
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
	lastKey  uint32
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
		if i = len(*t); i >= limit {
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

// when returns bits if cond holds, and else none.
func when[T any](cond bool, bits T) (none T) {
	if cond {
		return bits
	}
	return none
}

func (d *device) caps() uint32 {
	return uint32(abi.CapRNRRetry | abi.CapSenderGID | abi.CapExternalCQ |
		when(d.RDMARead, abi.CapRDMARead) |
		when(d.RDMAWrite, abi.CapRDMAWrite) |
		when(d.UnsolicitedWriteRecv, abi.CapUnsolicited) |
		when(d.Notifications, abi.CapNotifications) |
		when(d.DataInOrder, abi.CapDataInOrder) |
		when(d.Counters, abi.CapCounters) |
		when(d.RequestID64, abi.CapRequestID64))
}

func (d *device) maxInline() uint16 {
	return max(ring.MaxInline, when[uint16](d.WideRequests, ring.MaxWideInline))
}

func (d *device) maxSQBytes() uint32 { return uint32(d.MaxSQDepth * ring.RequestSize) }

func (d *device) vectors() uint32 { return max(1, when[uint32](d.Notifications, compVectors)) }

func (d *device) attributes() abi.DeviceResp {
	const pageSizes = 0xfffff000
	return abi.DeviceResp{
		NodeGUID: [8]byte(d.gid[8:]), VendorID: when[uint32](!d.NotEFA, VendorID), PartID: uint32(d.PartID), HWVersion: uint32(d.PartID),
		MaxMRSize: uint64(d.MaxMRSize), PageSizes: pageSizes,
		MaxQP: uint32(d.MaxQP), MaxQPWR: uint32(min(d.MaxSQDepth, d.MaxRQDepth)),
		MaxSGE: min(ring.MaxSendSGE, maxRecvSGE), MaxRDMASGE: when[uint32](d.RDMARead || d.RDMAWrite, ring.MaxRDMASGE),
		MaxCQ: uint32(d.MaxCQ), MaxCQE: uint32(d.MaxCQE), MaxMR: uint32(d.MaxMR), MaxPD: uint32(d.MaxPD), MaxAH: uint32(d.MaxAH),
		MaxPKeys: 1, Ports: 1,
	}
}

func (c *command) queryDevice() error {
	if c.Len(abi.AttrCoreIn) == 0 {
		return syscall.ENOSPC // how libibverbs learns that commands can travel in ioctls
	}
	c.Out(abi.AttrCoreOut, c.dev.attributes())
	return nil
}

func (c *command) queryDeviceEx() error {
	d := c.dev
	c.Out(abi.AttrCoreOut, abi.DeviceExResp{DeviceResp: d.attributes(), Length: uint32(c.Len(abi.AttrCoreOut))})
	c.Out(abi.AttrDriverOut, abi.EFADeviceResp{
		MaxSQDepth: uint32(d.MaxSQDepth), MaxRQDepth: uint32(d.MaxRQDepth),
		MaxSendSGE: ring.MaxSendSGE, MaxRecvSGE: maxRecvSGE,
		MaxRDMASize: when(d.RDMARead || d.RDMAWrite, uint32(d.MaxRDMASize)), Caps: d.caps(),
	})
	return nil
}

// linkRates gives the InfiniBand width and speed codes by which the driver
// reports a link of at least so many Gbit/s.
var linkRates = []struct {
	gbps         int
	width, speed uint8
}{{400, 4, 64}, {200, 2, 64}, {120, 8, 8}, {100, 2, 32}, {60, 8, 2}, {50, 1, 64}, {40, 2, 8}, {30, 8, 1}, {0, 1, 32}}

func (c *command) queryPort() error {
	const linkUp = 5
	var req abi.QueryPort
	if err := c.request(&req); err != nil {
		return err
	}
	if req.Port != onlyPort {
		return syscall.EINVAL
	}
	mtu := verbs.MTU4096
	for size := 4096; size > c.dev.MaxMsgSize && mtu > verbs.MTU256; size /= 2 {
		mtu--
	}
	resp := abi.PortResp{
		MaxMsgSize: uint32(c.dev.MaxMsgSize), GIDs: 1, PKeys: 1, LMC: 1, MaxVL: 1,
		State: uint8(verbs.PortActive), PhysState: linkUp, MaxMTU: uint8(mtu), ActiveMTU: uint8(mtu),
	}
	for _, rate := range linkRates {
		if c.dev.LinkGbps >= rate.gbps {
			resp.Width, resp.Speed = rate.width, rate.speed
			break
		}
	}
	c.Out(abi.AttrCoreOut, resp)
	return nil
}
