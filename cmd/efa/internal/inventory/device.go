// Package inventory describes this host: its EFA devices and its software.
package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/devnames"
	"github.com/efa-go/verbs/internal/sysfs"
)

// All is the name that selects every EFA device.
const All = "all"

// Device is what the command reports of a device. Its JSON form is promised.
type Device struct {
	Name          string   `json:"name"`
	GID           efa.GID  `json:"gid"`
	GUID          string   `json:"guid"`
	PCIAddress    string   `json:"pci_address"`
	NUMANode      int      `json:"numa_node"`
	PartID        string   `json:"part_id"`
	LinkGbps      float64  `json:"link_gbps"`
	Firmware      string   `json:"firmware"`
	Driver        string   `json:"driver"`
	DriverVersion string   `json:"driver_version"`
	Capabilities  []string `json:"capabilities"`
	Limits        Limits   `json:"limits"`

	Caps efa.Caps `json:"-"`
}

// LinkRate is LinkGbps for a person.
func (d Device) LinkRate() string {
	if d.LinkGbps == 0 {
		return "unknown"
	}
	return fmt.Sprint(d.LinkGbps, " Gbit/s")
}

// Limits are a device's, and those on objects hold for all processes together.
type Limits struct {
	SendBytes   size.Bytes `json:"send_bytes"`
	RDMABytes   size.Bytes `json:"rdma_bytes"`
	InlineBytes size.Bytes `json:"inline_bytes"`
	MRBytes     uint64     `json:"mr_bytes"`
	SendDepth   int        `json:"send_depth"`
	RecvDepth   int        `json:"recv_depth"`
	CQEntries   int        `json:"cq_entries"`
	MaxQP       int        `json:"qps"`
	MaxCQ       int        `json:"cqs"`
	MaxPD       int        `json:"pds"`
	MaxAH       int        `json:"ahs"`
	MaxMR       int        `json:"mrs"`
}

// SelectsAll reports whether asked holds All.
func SelectsAll(asked []string) bool {
	return slices.ContainsFunc(asked, func(name string) bool { return strings.EqualFold(name, All) })
}

// Resolve names the devices that asked selects, which are asked's own unless it
// holds All. With no EFA device, the error says why there is none.
func Resolve(asked []string) ([]string, error) {
	if !SelectsAll(asked) {
		return asked, nil
	}
	return devnames.All()
}

// Select describes the devices that asked selects. An empty name is the first device.
func Select(asked []string) ([]Device, error) {
	names, err := Resolve(asked)
	if err != nil {
		return nil, err
	}
	devices := make([]Device, len(names))
	for i, name := range names {
		if devices[i], err = Describe(name); err != nil {
			return nil, err
		}
	}
	return devices, nil
}

// Describe opens a device for as long as it takes to query it.
func Describe(name string) (d Device, err error) {
	c, err := efa.Open(name)
	if err != nil {
		return d, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	own, err := c.QueryEFADevice()
	if err != nil {
		return d, err
	}
	attr, attrErr := c.QueryDevice()
	port, portErr := c.QueryPort(1)
	gid, gidErr := c.QueryGID(1, 0)
	listed := c.Device()
	d = Device{
		Name: listed.Name, GID: gid, GUID: fmt.Sprintf("%#016x", listed.GUID), PCIAddress: listed.PCIAddress, NUMANode: listed.NUMANode,
		PartID: fmt.Sprintf("%#x", attr.VendorPartID), LinkGbps: port.LinkGbps, Firmware: attr.FWVersion,
		Caps: own.Caps, Capabilities: capabilityNames(own.Caps),
		Limits: Limits{
			SendBytes: size.Bytes(port.MaxMsgSize), RDMABytes: size.Bytes(own.MaxRDMASize),
			InlineBytes: size.Bytes(max(own.InlineBufSize, own.InlineBufSizeEx)), MRBytes: attr.MaxMRSize,
			SendDepth: own.MaxSQWR, RecvDepth: own.MaxRQWR, CQEntries: attr.MaxCQE,
			MaxQP: attr.MaxQP, MaxCQ: attr.MaxCQ, MaxPD: attr.MaxPD, MaxAH: attr.MaxAH, MaxMR: attr.MaxMR,
		},
	}
	kernel := sysfs.Root().RDMADevice(d.Name)
	d.Driver = kernel.Driver
	d.DriverVersion = kernel.DriverVersion
	return d, errors.Join(attrErr, portErr, gidErr)
}

// Names returns the name of each device.
func Names(devices []Device) []string {
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = d.Name
	}
	return names
}

var capabilities = map[efa.Caps]string{
	efa.CapRDMARead:             "read",
	efa.CapRDMAWrite:            "write",
	efa.CapRNRRetry:             "rnr-retry",
	efa.CapCQWithSGID:           "sender-gid",
	efa.CapUnsolicitedWriteRecv: "unsolicited",
	efa.CapCQWithExtMemDMABuf:   "dmabuf-cq",
	efa.CapCompCntr:             "counters",
}

// capabilityNames gives a bit that has no name here the library's.
func capabilityNames(caps efa.Caps) []string {
	names := []string{}
	for bit := efa.Caps(1); bit != 0; bit <<= 1 {
		if caps&bit != 0 {
			names = append(names, cmp.Or(capabilities[bit], bit.String()))
		}
	}
	return names
}
