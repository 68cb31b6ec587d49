// Package spec holds what package efasim and the device process say to each
// other. The types that efasim mirrors are documented there.
package spec

import (
	"fmt"
	"time"
)

// The environment through which a process finds its fabric.
const (
	EnvFabric = "EFASIM_FABRIC" // the fabric's folder; the shim reads it too
	EnvSysfs  = "SYSFS_PATH"    // read by libibverbs
	SysfsDir  = "sys"

	FolderPrefix = "efasim-" // of a fabric's folder, under TMPDIR
)

// AnyQP stands for every QP of a device.
const AnyQP = ^uint32(0)

// DeviceName is the name of a fabric's i-th device, if that is an EFA.
func DeviceName(i int) string { return fmt.Sprintf("efa_%d", i) }

// DeviceName is the name of a fabric's i-th device, which has this profile.
func (p *Profile) DeviceName(i int) string {
	if p.NotEFA {
		return fmt.Sprintf("rxe_%d", i) // libibverbs picks that provider by the name
	}
	return DeviceName(i)
}

// IsEFA reports whether the efa driver has the device.
func (p *Profile) IsEFA() bool { return !p.NotEFA && !p.NoDriver }

// PCIPlace converts from efasim.PCIPlace. Its Path is never empty.
type PCIPlace struct {
	Path     string
	NUMANode int
}

// Profile mirrors efasim.Profile.
type Profile struct {
	Name, Zone                                   string
	PartID                                       uint16
	RDMARead, RDMAWrite, UnsolicitedWriteRecv    bool
	Notifications, WideRequests, RequestID64     bool
	Counters, DataInOrder                        bool
	LinkGbps, SubCQs                             int
	MaxQP, MaxCQ, MaxPD, MaxAH, MaxMR, MaxCQE    int
	MinSQDepth, MaxSQDepth, MaxRQDepth, MaxBatch int
	MaxMsgSize, MaxRDMASize, MaxMRSize, MaxPages int
	NotEFA, Inaccessible, NoDriver, OpenFails    bool
	Place                                        PCIPlace
}

// Config is the first message to a device process.
type Config struct {
	Dir                                           string
	Devices                                       []Profile
	GPUs                                          []PCIPlace
	Seed                                          uint64
	NewQPNumbers, RDMAIgnoresQKey, RefuseSecondAH bool
	InOrder, FlushAtDestroy, Trace, EnforceRLimit bool
	LockedMemory                                  int
	CrashMessage                                  string // printed if the owner exits without an OpEnd
}

// Op is a control operation.
type Op uint8

// The control operations.
const (
	OpSeed Op = iota
	OpEnd
	OpPause
	OpResume
	OpDrain
	OpCut
	OpHeal
	OpDelay
	OpFailNext
	OpDropUD
	OpRaise
	OpObjects
	OpChanged
	OpSilence
	OpKeepLate
	OpLandLate
	OpLimit
	OpRetransmit
	OpOverflows
	OpHoldGPU
)

// Request is a control operation with its arguments.
type Request struct {
	Op     Op
	Device string
	QP     uint32
	Value  int // a count, a rate, a vendor error, an event type, or a process (0 for all)
	Delay  time.Duration
}

// Reply answers a Config or a Request.
type Reply struct {
	Err       string
	Value     uint64
	Objects   []Object
	Changed   []ChangedSource
	Overflows []Overflow
}

// Object is an open verbs object.
type Object struct {
	Kind, Device string
	Num          uint32
	PID          int
}

// ChangedSource converts to efasim.ChangedSource.
type ChangedSource struct {
	Device       string
	QPN          uint32
	PID          int
	Addr, Length uint64
}

// Overflow converts to efasim.Overflow.
type Overflow struct {
	Device string
	CQ     uint32
	PID    int
	Depth  int
}

// The values of Object.Kind.
const (
	KindContext = "context"
	KindChannel = "channel"
	KindPD      = "PD"
	KindMR      = "MR"
	KindAH      = "AH"
	KindCQ      = "CQ"
	KindQP      = "QP"
	KindCounter = "counter"
)
