package verbs

import "structs"

// The C library's types that rdma-core's structs hold. The layout tests check
// them on both architectures, through those structs.

type (
	pthreadMutex [pthreadMutexWords]uint64
	pthreadCond  [6]uint64
)

// Timespec is struct timespec.
type Timespec struct {
	_    structs.HostLayout
	Sec  int64 // tv_sec
	Nsec int64 // tv_nsec
}
