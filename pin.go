package verbs

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// pinners holds the *runtime.Pinner of each *MR that RegMRSlice made.
var pinners sync.Map

// RegMRSlice is [RegMR] for a slice, and the safe way to register Go memory. It keeps buf
// alive and in place until [DeregMR] succeeds, even if the program drops the slice. Memory
// outside the Go heap works too, and must stay mapped. An empty slice is EINVAL.
func RegMRSlice(pd *PD, buf []byte, access AccessFlags) (*MR, error) {
	if len(buf) == 0 {
		return nil, fmt.Errorf("ibv_reg_mr: the slice is empty, and a region needs at least one byte: %w", syscall.EINVAL)
	}
	pinner := new(runtime.Pinner)
	pinner.Pin(&buf[0])
	mr, err := RegMR(pd, uintptr(unsafe.Pointer(&buf[0])), uint64(len(buf)), access)
	if err != nil {
		pinner.Unpin()
		return nil, err
	}
	pinners.Store(mr, pinner)
	return mr, nil
}

// unpinAfter deregisters a region, and releases its memory if RegMRSlice pinned it.
// The entry goes first, since C may reuse the address of mr as soon as it is freed.
func unpinAfter(mr *MR, deregister func() error) error {
	pinner, pinned := pinners.LoadAndDelete(mr)
	err := deregister()
	switch {
	case pinned && err != nil:
		pinners.Store(mr, pinner)
	case pinned:
		pinner.(*runtime.Pinner).Unpin()
	}
	return err
}
