package abi

// Command is the number of a command carried by MethodInvokeWrite.
type Command uint32

// The commands that libefa sends.
const (
	CmdGetContext    Command = 0
	CmdQueryDevice   Command = 1
	CmdQueryPort     Command = 2
	CmdAllocPD       Command = 3
	CmdDeallocPD     Command = 4
	CmdCreateAH      Command = 5
	CmdDestroyAH     Command = 8
	CmdRegMR         Command = 9
	CmdDeregMR       Command = 13
	CmdCreateChannel Command = 17
	CmdDestroyCQ     Command = 20
	CmdCreateQP      Command = 24
	CmdQueryQP       Command = 25
	CmdModifyQP      Command = 26
	CmdDestroyQP     Command = 27
	CmdQueryDeviceEx         = CmdQueryDevice | 1<<31
)

// A request that has a response starts with a word for the response's address,
// which the ioctl makes redundant. It is the first blank field below.

// GetContextResp answers CmdGetContext.
type GetContextResp struct {
	AsyncFD     uint32
	CompVectors uint32
}

// DeviceResp answers CmdQueryDevice.
type DeviceResp struct {
	_                           uint64 // firmware version
	NodeGUID                    [8]byte
	_                           uint64
	MaxMRSize, PageSizes        uint64
	VendorID, PartID, HWVersion uint32
	MaxQP, MaxQPWR              uint32
	_                           uint32
	MaxSGE, MaxRDMASGE          uint32
	MaxCQ, MaxCQE, MaxMR, MaxPD uint32
	_                           [14]uint32 // atomics, RD, windows, multicast
	MaxAH                       uint32
	_                           [5]uint32 // FMRs, SRQs
	MaxPKeys                    uint16
	_, Ports, _, _, _, _        uint8
}

// DeviceExResp answers CmdQueryDeviceEx. EFA has none of the later fields.
type DeviceExResp struct {
	DeviceResp
	_      uint32
	Length uint32
}

// QueryPort is CmdQueryPort's request.
type QueryPort struct {
	_    uint64
	Port uint8
	_    [7]uint8
}

// PortResp answers CmdQueryPort.
type PortResp struct {
	_, MaxMsgSize, _, _, GIDs            uint32
	PKeys, _, _                          uint16
	State, MaxMTU, ActiveMTU, LMC, MaxVL uint8
	_                                    [3]uint8
	Width, Speed, PhysState              uint8
	_                                    [3]uint8
}

// CreateAH is CmdCreateAH's request.
type CreateAH struct {
	_, _         uint64
	PD, _        uint32
	GID          [16]byte
	_            uint32
	GIDIndex     uint8
	_            [8]uint8
	Global, Port uint8
	_            uint8
}

// RegMR is CmdRegMR's request.
type RegMR struct {
	_, Addr, Length, IOVA uint64
	PD, Access            uint32
}

// RegMRResp answers CmdRegMR.
type RegMRResp struct{ Handle, LKey, RKey uint32 }

// Target is the request of CmdDestroyCQ, CmdDestroyQP and CmdQueryQP.
type Target struct {
	_      uint64
	Handle uint32
	Mask   uint32 // CmdQueryQP only
}

// DestroyCQResp counts the events that the library must see acknowledged.
type DestroyCQResp struct{ CompEvents, AsyncEvents uint32 }

// QPCap is the size of a QP's queues.
type QPCap struct{ SendWR, RecvWR, SendSGE, RecvSGE, Inline uint32 }

// CreateQP is CmdCreateQP's request.
type CreateQP struct {
	_, UserHandle         uint64
	PD, SendCQ, RecvCQ, _ uint32
	Cap                   QPCap
	_, Type, HasSRQ, _    uint8
}

// CreateQPResp answers CmdCreateQP.
type CreateQPResp struct {
	Handle, Num uint32
	Cap         QPCap
	_           uint32
}

// QueryQPResp answers CmdQueryQP.
type QueryQPResp struct {
	_                     [64]byte // two paths
	Cap                   QPCap
	QKey, _, PSN, _, _, _ uint32
	State                 uint8
	_                     [3]uint8
	Draining              uint8
	_                     [3]uint8
	Port, _, _, RNRRetry  uint8
	_, _, SignalAll       uint8
	_                     [5]uint8
}

// Path is a connected QP's destination, which EFA has no use for.
type Path struct {
	_    [31]byte
	Port uint8
}

// ModifyQP is CmdModifyQP's request.
type ModifyQP struct {
	Path, _                          Path
	Handle, Mask, QKey, _, PSN, _, _ uint32
	PKeyIndex, _                     uint16
	State, CurState                  uint8
	_                                [6]uint8
	Port, _, _, RNRRetry             uint8
	_                                [4]uint8
}

// The sizes of the records read from event files. Each starts with the 64-bit
// user handle of its object; an async event's type follows that.
const (
	CompEventSize  = 8
	AsyncEventSize = 16
)
