package abi

// The kernel's numbers for drivers.
const (
	DriverRXE = 14
	DriverEFA = 17
)

// Method is an ioctl's object id (high half) and method id (low half).
type Method uint32

const (
	objectDevice  Method = 0 << 16
	objectCQ      Method = 3 << 16
	objectQP      Method = 4 << 16
	objectMR      Method = 7 << 16
	objectCounter Method = 19 << 16

	driverSpace = 1 << 12 // where a driver's own methods and attributes start
)

// The methods that have no older command to fall back on, or none that says as much.
const (
	MethodInvokeWrite    = objectDevice + 0
	MethodQueryPort      = objectDevice + 2
	MethodQueryGID       = objectDevice + 6
	MethodCounterCaps    = objectDevice + 8
	MethodCreateCQ       = objectCQ + 0
	MethodAttachCounter  = objectQP + 2
	MethodRegDMABuf      = objectMR + 4
	MethodQueryMR        = objectMR + driverSpace
	MethodCreateCounter  = objectCounter + 0
	MethodDestroyCounter = objectCounter + 1
	MethodModifyCounter  = objectCounter + 2
)

// Attr names an argument or a result within one method.
type Attr uint16

// The driver's own input and output, in any method that has them.
const (
	AttrDriverIn Attr = driverSpace + iota
	AttrDriverOut
)

// Attributes of MethodInvokeWrite.
const (
	AttrCoreIn Attr = iota
	AttrCoreOut
	AttrCommand
)

// Attributes of MethodQueryPort.
const (
	AttrPortNum Attr = iota
	AttrPortResp
)

// PortExResp answers MethodQueryPort.
type PortExResp struct {
	PortResp
	_     uint32
	Speed uint32
}

// Attributes of MethodQueryGID.
const (
	AttrGIDPort Attr = iota
	AttrGIDIndex
	AttrGIDFlags
	AttrGIDResp
)

// GIDResp answers MethodQueryGID.
type GIDResp struct {
	GID           [16]byte
	_, Port, _, _ uint32
}

// Attributes of MethodCounterCaps.
const (
	AttrCapsMaxCounters Attr = iota
	AttrCapsMaxValue
	AttrCapsOps
)

// Attributes of MethodCreateCQ.
const (
	AttrCQHandle Attr = iota
	AttrCQEntries
	AttrCQUserHandle
	AttrCQChannel
	AttrCQVector
	AttrCQFlags
	AttrCQGranted
	_ // the async event file, of which a context has one
	AttrCQBufferAddr
	AttrCQBufferLength
	AttrCQBufferFD
	AttrCQBufferOffset
)

// Attributes of MethodAttachCounter.
const (
	AttrAttachQP Attr = iota
	AttrAttachCounter
	AttrAttachOps
)

// Attributes of MethodRegDMABuf.
const (
	AttrDMABufHandle Attr = iota
	AttrDMABufPD
	AttrDMABufOffset
	AttrDMABufLength
	AttrDMABufIOVA
	AttrDMABufFD
	AttrDMABufAccess
	AttrDMABufLKey
	AttrDMABufRKey
)

// Attributes of MethodQueryMR. Three interconnect ids follow the validity mask.
const (
	AttrQueryMRHandle Attr = driverSpace + iota
	AttrQueryMRValidity
	AttrQueryMRRecvID
	AttrQueryMRReadID
	AttrQueryMRRDMARecvID
)

// Attributes of the counter methods.
const (
	AttrCounterHandle Attr = iota
	AttrCounterEntry
	AttrCounterOp
	AttrCounterValue

	AttrCounterBuffers Attr = driverSpace // successes, then errors
)

// Values of AttrCounterOp.
const (
	CounterSet = iota
	CounterAdd
)

// CounterOp is a kind of work that a counter can count, as a bit number in
// AttrAttachOps.
type CounterOp uint8

// The kinds of counted work.
const (
	CountSend CounterOp = iota
	CountRecv
	CountRead
	CountRemoteRead
	CountWrite
	CountRemoteWrite
	NumCounterOps
)

// Buffer locates a counter's value: in a dma-buf, or at an address.
type Buffer struct {
	Type   uint32
	FD     int32
	Flags  uint32
	_      uint32
	Addr   uint64
	Length uint64
}

// Values of Buffer.Type.
const (
	BufferDMABuf = iota
	BufferAddress
)
