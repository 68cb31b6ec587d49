//go:build linux

package model

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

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

func (d *device) vectors() uint32 { return max(1, when[uint32](d.Notifications, CompVectors)) }

func (c *command) attributes() abi.DeviceResp {
	d := c.dev
	return abi.DeviceResp{
		NodeGUID: [8]byte(d.gid[8:]), VendorID: when[uint32](!d.NotEFA, VendorID), PartID: uint32(d.PartID), HWVersion: uint32(d.PartID),
		MaxMRSize: uint64(d.MaxMRSize), PageSizes: PageSizes,
		MaxQP: uint32(d.MaxQP), MaxQPWR: uint32(min(d.MaxSQDepth, d.MaxRQDepth)),
		MaxSGE: min(ring.MaxSendSGE, ring.MaxRecvSGE), MaxRDMASGE: uint32(c.MaxRDMASGE()),
		MaxCQ: uint32(d.MaxCQ), MaxCQE: uint32(d.MaxCQE), MaxMR: uint32(d.MaxMR), MaxPD: uint32(d.MaxPD), MaxAH: uint32(d.MaxAH),
		MaxPKeys: 1, Ports: 1,
	}
}

func (c *command) queryDevice() error {
	if c.Len(abi.AttrCoreIn) == 0 {
		return syscall.ENOSPC // how libibverbs learns that commands can travel in ioctls
	}
	c.Out(abi.AttrCoreOut, c.attributes())
	return nil
}

func (c *command) queryDeviceEx() error {
	d := c.dev
	c.Out(abi.AttrCoreOut, abi.DeviceExResp{DeviceResp: c.attributes(), Length: uint32(c.Len(abi.AttrCoreOut))})
	c.Out(abi.AttrDriverOut, abi.EFADeviceResp{
		MaxSQDepth: uint32(d.MaxSQDepth), MaxRQDepth: uint32(d.MaxRQDepth),
		MaxSendSGE: ring.MaxSendSGE, MaxRecvSGE: ring.MaxRecvSGE,
		MaxRDMASize: c.MaxRDMASize(), Caps: d.caps(),
	})
	return nil
}

// linkRate is the InfiniBand width and speed by which the driver reports a link.
type linkRate struct {
	gbps  int
	width uint8
	speed uint32
	text  string
}

const speedNDR = 128 // the most that the port's older, 8-bit field reports

var linkRates = []linkRate{
	{1600, 4, 256, "8X XDR"}, {800, 4, speedNDR, "8X NDR"}, {400, 4, 64, "8X HDR"}, {200, 2, 64, "4X HDR"},
	{120, 8, 8, "12X FDR10"}, {100, 2, 32, "4X EDR"}, {60, 8, 2, "12X DDR"}, {50, 1, 64, "1X HDR"},
	{40, 2, 8, "4X FDR10"}, {30, 8, 1, "12X SDR"}, {25, 1, 32, "1X EDR"},
}

// rateOf rounds a link's speed down to one that the driver can report.
func rateOf(gbps int) linkRate {
	const unknown = 100 // for a card that gives none
	for _, rate := range linkRates {
		if cmp.Or(gbps, unknown) >= rate.gbps {
			return rate
		}
	}
	return linkRates[len(linkRates)-1]
}

// RateText is a link's speed as sysfs shows it.
func RateText(gbps int) string {
	rate := rateOf(gbps)
	return fmt.Sprintf("%d Gb/sec (%s)", rate.gbps, rate.text)
}

func (c *command) queryPort() error {
	var req abi.QueryPort
	if err := c.request(&req); err != nil {
		return err
	}
	if req.Port != onlyPort {
		return syscall.EINVAL
	}
	c.Out(abi.AttrCoreOut, c.port())
	return nil
}

func (c *command) queryPortEx() error {
	if c.Value(abi.AttrPortNum) != onlyPort {
		return syscall.EINVAL
	}
	c.Out(abi.AttrPortResp, abi.PortExResp{PortResp: c.port(), Speed: rateOf(c.dev.LinkGbps).speed})
	return nil
}

func (c *command) queryGID() error {
	if c.Value(abi.AttrGIDPort) != onlyPort || c.Value(abi.AttrGIDIndex) != 0 || c.Value(abi.AttrGIDFlags) != 0 {
		return syscall.EINVAL
	}
	c.Out(abi.AttrGIDResp, abi.GIDResp{GID: c.GID(), Port: onlyPort})
	return nil
}

func (c *command) port() abi.PortResp {
	const linkUp = 5
	mtu := verbs.MTU4096
	for size := 4096; size > c.dev.MaxMsgSize && mtu > verbs.MTU256; size /= 2 {
		mtu--
	}
	rate := rateOf(c.dev.LinkGbps)
	return abi.PortResp{
		MaxMsgSize: uint32(c.dev.MaxMsgSize), GIDs: 1, PKeys: 1, LMC: 1, MaxVL: 1,
		State: uint8(verbs.PortActive), PhysState: linkUp, MaxMTU: uint8(mtu), ActiveMTU: uint8(mtu),
		Width: rate.width, Speed: uint8(min(rate.speed, speedNDR)),
	}
}
