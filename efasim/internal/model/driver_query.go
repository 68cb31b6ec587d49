//go:build linux

package model

import (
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

// linkRates gives the InfiniBand width and speed codes by which the driver
// reports a link of at least so many Gbit/s.
var linkRates = []struct {
	gbps         int
	width, speed uint8
}{{400, 4, 64}, {200, 2, 64}, {120, 8, 8}, {100, 2, 32}, {60, 8, 2}, {50, 1, 64}, {40, 2, 8}, {30, 8, 1}, {0, 1, 32}}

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
	port := c.port()
	c.Out(abi.AttrPortResp, abi.PortExResp{PortResp: port, Speed: uint32(port.Speed)})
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
	return resp
}
