package abi

// What a library says that it understands, in CmdGetContext's driver input.
const (
	KnowsMaxBatch = 1 << iota
	KnowsMinSQDepth
)

// EFAContextResp is the driver's answer to CmdGetContext.
type EFAContextResp struct {
	_, DriverData                     uint32
	SubCQs, Inline                    uint16
	MaxSQBytes                        uint32
	MaxBatch, MinSQDepth, InlineEx, _ uint16
}

// DriverDataAll says that the device query and AH creation have driver output.
const DriverDataAll = 3

// EFADeviceResp is the driver's answer to CmdQueryDeviceEx.
type EFADeviceResp struct {
	_, MaxSQDepth, MaxRQDepth uint32
	MaxSendSGE, MaxRecvSGE    uint16
	MaxRDMASize, Caps         uint32
}

// Bits of EFADeviceResp.Caps. These are not efadv.h's: libefa translates them.
const (
	CapRDMARead = 1 << iota
	CapRNRRetry
	CapNotifications
	CapSenderGID
	CapDataInOrder
	CapRDMAWrite
	CapUnsolicited
	CapExternalCQ
	CapCounters
	CapRequestID64
)

// EFANumberResp gives the device's number for a new PD or AH.
type EFANumberResp struct {
	_      uint32
	Num, _ uint16
}

// EFACreateCQ is the driver's input to MethodCreateCQ.
type EFACreateCQ struct {
	Mask, EntrySize uint32
	SubCQs          uint16
	Flags           uint8
	Reserved        [5]uint8
}

// EFACreateCQMin is how much of EFACreateCQ every library sends.
const EFACreateCQMin = 10

// Bits of EFACreateCQ.Flags.
const (
	CQWithChannel = 1 << iota
	CQWithSenderGID
)

// EFACreateCQResp is the driver's answer to MethodCreateCQ. A key is an offset
// at which to map the device file.
type EFACreateCQResp struct {
	HasDoorbell, _    uint32
	RingKey, RingSize uint64
	Num, _            uint16
	DoorbellOffset    uint32
	DoorbellKey       uint64
}

// EFACreateQP is the driver's input to CmdCreateQP.
type EFACreateQP struct {
	Mask, RQBytes, SQBytes, Type uint32
	Flags                        uint16
	_                            uint8 // service level
	Reserved                     [5]uint8
}

// EFACreateQPMin is how much of EFACreateQP every library sends.
const EFACreateQPMin = 16

// Bits of EFACreateQP.Flags.
const (
	QPWithUnsolicited = 1 << iota
	QPWithRequestID64
)

// EFACreateQPResp is the driver's answer to CmdCreateQP.
type EFACreateQPResp struct {
	_, RQDoorbellOffset, SQDoorbellOffset, _           uint32
	RQKey, RQSize, RQDoorbellKey, SQDoorbellKey, SQKey uint64
	SendSubCQ, RecvSubCQ                               uint16
	_                                                  uint32
}

// Bits of AttrQueryMRValidity.
const (
	ValidRecvID = 1 << iota
	ValidReadID
	ValidRDMARecvID
)
