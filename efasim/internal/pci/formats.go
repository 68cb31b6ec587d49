//go:build linux

package pci

// The admin queue's commands and answers. None has padding, so an address of 64
// bits may lie at any multiple of four.

type opcode uint8

const (
	opCreateQP opcode = 1 + iota
	opModifyQP
	opQueryQP
	opDestroyQP
	opCreateAH
	opDestroyAH
	opRegMR
	opDeregMR
	opCreateCQ
	opDestroyCQ
	opGetFeature
	opSetFeature
	opGetStats
	opAllocPD
	opFreePD
	opAllocUAR
	opFreeUAR
	opCreateEQ
	opDestroyEQ
)

type status uint8

const (
	statusOK          status = 0
	statusExhausted   status = 1
	statusUnsupported status = 3
	statusIllegal     status = 5
	statusBusy        status = 7
)

type commandHeader struct {
	ID    uint16
	Op    opcode
	Flags uint8
}

const (
	commandIDMask = 1<<12 - 1

	flagBuffer  = 1 << 1 // the command points to more data
	flagChained = 1 << 2 // through a chain of lists of pages
)

type answerHeader struct {
	ID       uint16
	Status   status
	Phase    bool
	_, Taken uint16
}

// buffer is contiguous guest memory.
type buffer struct {
	Length uint32
	Addr   uint64
}

// numberCommand names a PD, a UAR, a CQ or an event queue.
type numberCommand struct {
	Header commandHeader
	Num    uint16
}

// handleCommand names a QP by its handle, or an MR by its key.
type handleCommand struct {
	Header commandHeader
	Handle uint32
}

type createQPCommand struct {
	Header           commandHeader
	PD               uint16
	Type, Flags      uint8
	_, RQAddr        uint64
	SendCQ, RecvCQ   uint32
	_, _             uint32
	SQBytes, SQDepth uint32
	RQBytes, RQDepth uint32
	UAR              uint16
}

const (
	typeUD, typeSRD = 1, 2
	qpUnsolicited   = 1 << 2
)

type createQPAnswer struct {
	Handle                         uint32
	Num, _, SendSubCQ, RecvSubCQ   uint16
	SQDoorbell, RQDoorbell, SQRing uint32 // offsets in their BARs
}

type modifyQPCommand struct {
	Header                                   commandHeader
	Mask, Handle, State, CurState, QKey, PSN uint32
	_, RNRRetry                              uint8
}

type queryQPAnswer struct {
	State, QKey, PSN uint32
	Draining         bool
	RNRRetry         uint8
}

type createAHCommand struct {
	Header commandHeader
	GID    [16]byte
	PD     uint16
}

type destroyAHCommand struct {
	Header  commandHeader
	Num, PD uint16
}

type regMRCommand struct {
	Header            commandHeader
	PD, _             uint16
	Pages             [32]byte // four addresses, or a buffer
	Length            uint64
	PageShift, Access uint8
	_                 [6]byte // with a count of pages, which the driver leaves zero
	IOVA              uint64
}

type regMRAnswer struct{ LKey, RKey uint32 }

type createCQCommand struct {
	Header               commandHeader
	Mode, Entry          uint8
	Depth, EventQueue, _ uint16
	Addr                 uint64
	_                    uint32
	SubCQs, UAR          uint16
}

const (
	modeInterrupts = 1 << 5
	entryWordsMask = 1<<5 - 1
	entrySenderGID = 1 << 5
)

type createCQAnswer struct {
	Num, Depth  uint16
	Doorbell    uint32
	HasDoorbell bool
}

type createEQCommand struct {
	Header             commandHeader
	Depth              uint16
	Vector, EntryWords uint8
	Addr               uint64
	Events             uint32
}

const completionEvents = 1

type statsCommand struct {
	Header       commandHeader
	_            buffer
	Group, Scope uint8
}

type feature uint8

const (
	featureDevice feature = 1 + iota
	featureAsyncEvents
	featureNetwork
	featureQueues
	featureHints
	_ // the host's description
	featureEventQueues
	_
	featureWideInline
)

type featureCommand struct {
	Header  commandHeader
	_       buffer
	_       uint8
	Feature feature
}

type deviceFeature struct {
	Features, PageSizes         uint64
	_, APIVersion, _            uint32
	DoorbellBAR                 uint16
	PhysicalWidth, VirtualWidth uint8
	Caps, MaxRDMASize           uint32
	GUID                        [8]byte
	LinkGbps                    uint16
}

type queuesFeature struct {
	MaxQP, MaxSQDepth, MaxInline, MaxRQDepth, MaxCQ, MaxCQE uint32
	SubCQs, MinSQDepth, MaxSendSGE, MaxRecvSGE              uint16
	MaxMR, MaxMRPages, MaxPD, MaxAH, MaxSQBytes             uint32
	MaxRDMASGE, MaxBatch                                    uint16
}

type networkFeature struct {
	GID [16]byte
	MTU uint32
}

type eventQueuesFeature struct{ MaxQueues, MaxDepth, Events uint32 }
