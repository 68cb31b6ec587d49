package efa

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"github.com/efa-go/verbs"
)

// DeviceAttr is what any RDMA device says of itself (struct ibv_device_attr). The
// limits on objects are shared by all processes.
type DeviceAttr struct {
	FWVersion     string
	HWVersion     uint32 `format:"%#x"`
	NodeGUID      uint64 `format:"%#016x"`
	SysImageGUID  uint64 `format:"%#016x"`
	VendorID      uint32 `format:"%#x"`
	VendorPartID  uint32 `format:"%#x"`
	MaxAH         int
	MaxCQ         int
	MaxCQE        int
	MaxMR         int
	MaxMRSize     uint64
	MaxPD         int
	MaxPKeys      int
	MaxQP         int
	MaxQPWR       int
	MaxSGE        int
	PhysPortCount int
}

// EFADeviceAttr is what only an EFA device says (struct efadv_device_attr).
type EFADeviceAttr struct { //nolint:revive // DeviceAttr is the one that every device has
	// Caps holds what both the device and the loaded rdma-core have.
	Caps Caps
	// InlineBufSize is the most inline bytes of a 64-byte request, and InlineBufSizeEx
	// of any request. The second is zero before rdma-core 63.
	InlineBufSize, InlineBufSizeEx int
	// MaxRDMASize is the most bytes of one RDMA read or write.
	MaxRDMASize int
	// MaxSQWR is the deepest send queue. MaxRQWR is the most buffers in a receive
	// queue, so its depth times its SGEs.
	MaxSQWR, MaxRQWR   int
	MaxSQSGE, MaxRQSGE int
}

// PortAttr describes a port (struct ibv_port_attr).
type PortAttr struct {
	// State is always active on EFA, so it shows nothing of the device's health.
	State             PortState
	MaxMTU, ActiveMTU MTU
	// LinkGbps is the link's rate in Gbit/s, or 0 if it is unknown. The driver rounds it down to
	// one of InfiniBand's rates. Before rdma-core 49, 1,600 reads as 800.
	LinkGbps float64
	// ActiveSpeed and ActiveWidth are InfiniBand's codes for the speed of a lane and their number.
	ActiveSpeed, ActiveWidth  uint8
	GIDTableLen, PKeyTableLen int
	LID                       uint16
	LinkLayer                 LinkLayer
	// MaxMsgSize is the most bytes of one send, whatever the MTU says.
	MaxMsgSize int
	CapFlags   PortCapFlags
}

func (d Device) String() string        { return describe(d) }
func (a DeviceAttr) String() string    { return describe(a) }
func (a EFADeviceAttr) String() string { return describe(a) }
func (a PortAttr) String() string      { return describe(a) }

// describe prints a struct's fields with their names, in the format that a
// field's tag gives.
func describe[T any](attr T) string {
	var fields []string
	for field, value := range reflect.ValueOf(attr).Fields() {
		fields = append(fields, fmt.Sprintf("%s:"+cmp.Or(field.Tag.Get("format"), "%v"), field.Name, value))
	}
	return "{" + strings.Join(fields, " ") + "}"
}

// QueryDevice asks the device for its attributes (ibv_query_device).
func (c *Context) QueryDevice() (DeviceAttr, error) {
	c = orClosed(c)
	return query(&c.res, "query device", func() (DeviceAttr, error) { return queryDevice(c.raw) })
}

// QueryEFADevice returns EFA's own attributes (efadv_query_device). On another kind
// of device its error matches [errors.ErrUnsupported].
func (c *Context) QueryEFADevice() (EFADeviceAttr, error) {
	const op = "query EFA device"
	c = orClosed(c)
	return query(&c.res, op, func() (EFADeviceAttr, error) { return c.efa, c.requireAll(op) })
}

// QueryPort describes a port (ibv_query_port). EFA has only port 1.
func (c *Context) QueryPort(port int) (PortAttr, error) {
	const op = "query port"
	c = orClosed(c)
	return query(&c.res, op, func() (PortAttr, error) {
		if err := within(op, bound{"the port", port, 1, c.attr.PhysPortCount}); err != nil {
			return PortAttr{}, err
		}
		return queryPort(c.raw, uint8(port))
	})
}

// QueryGID returns an address of a port (ibv_query_gid). EFA has only the one at
// port 1, index 0.
func (c *Context) QueryGID(port, index int) (GID, error) {
	const op = "query GID"
	attr, err := c.QueryPort(port)
	if err != nil {
		return GID{}, err
	}
	if err := within(op, bound{"the index", index, 0, attr.GIDTableLen - 1}); err != nil {
		return GID{}, err
	}
	return query(&c.res, op, func() (GID, error) {
		var gid verbs.GID
		err := verbs.QueryGID(c.raw, uint8(port), int32(index), &gid)
		return *gid.Raw(), err
	})
}

func queryDevice(raw *verbs.Context) (DeviceAttr, error) {
	var a verbs.DeviceAttr
	err := verbs.QueryDevice(raw, &a)
	return DeviceAttr{
		FWVersion:     a.FWVerString(),
		HWVersion:     a.HWVer,
		NodeGUID:      a.HostNodeGUID(),
		SysImageGUID:  a.HostSysImageGUID(),
		VendorID:      a.VendorID,
		VendorPartID:  a.VendorPartID,
		MaxAH:         int(a.MaxAH),
		MaxCQ:         int(a.MaxCQ),
		MaxCQE:        int(a.MaxCQE),
		MaxMR:         int(a.MaxMR),
		MaxMRSize:     a.MaxMRSize,
		MaxPD:         int(a.MaxPD),
		MaxPKeys:      int(a.MaxPKeys),
		MaxQP:         int(a.MaxQP),
		MaxQPWR:       int(a.MaxQPWR),
		MaxSGE:        int(a.MaxSGE),
		PhysPortCount: int(a.PhysPortCnt),
	}, err
}

func queryEFADevice(raw *verbs.Context) (EFADeviceAttr, error) {
	var a verbs.EFADeviceAttr
	err := verbs.EFAQueryDevice(raw, &a, sizeOf(&a))
	return EFADeviceAttr{
		Caps:            a.DeviceCaps,
		InlineBufSize:   int(a.InlineBufSize),
		InlineBufSizeEx: int(a.InlineBufSizeEx),
		MaxRDMASize:     int(a.MaxRDMASize),
		MaxSQWR:         int(a.MaxSQWR),
		MaxRQWR:         int(a.MaxRQWR),
		MaxSQSGE:        int(a.MaxSQSGE),
		MaxRQSGE:        int(a.MaxRQSGE),
	}, err
}

func queryPort(raw *verbs.Context, port uint8) (PortAttr, error) {
	var a verbs.PortAttr
	err := verbs.QueryPort(raw, port, &a)
	return PortAttr{
		State:        a.State,
		MaxMTU:       a.MaxMTU,
		ActiveMTU:    a.ActiveMTU,
		LinkGbps:     linkGbps(&a),
		ActiveSpeed:  a.ActiveSpeed,
		ActiveWidth:  a.ActiveWidth,
		GIDTableLen:  int(a.GIDTblLen),
		PKeyTableLen: int(a.PKeyTblLen),
		LID:          a.LID,
		LinkLayer:    a.LinkLayer,
		MaxMsgSize:   int(a.MaxMsgSz),
		CapFlags:     a.PortCapFlags,
	}, err
}

// sizeOf is the inlen argument that libefa takes beside each of its structs.
func sizeOf[T any](attr *T) uint32 { return uint32(unsafe.Sizeof(*attr)) }
