//go:build linux && cgo && (amd64 || arm64)

package hand

/*
#cgo CFLAGS: -O2 -fno-strict-aliasing
#cgo noescape hand_post_records
#cgo nocallback hand_post_records
#cgo noescape hand_post_requests
#cgo nocallback hand_post_requests
#cgo noescape hand_post_segments
#cgo nocallback hand_post_segments
#cgo noescape hand_post_recvs
#cgo nocallback hand_post_recvs
#cgo noescape hand_poll
#cgo nocallback hand_poll
#include "batch.h"
*/
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// providerQP posts through libefa.
type providerQP struct{ c C.struct_hand_qp }

func newProviderQP(cfg *work.QP) providerQP {
	return providerQP{C.struct_hand_qp{qp: address(cfg.Raw), qp_ex: address(cfg.Ex), efa_qp: address(cfg.EFA)}}
}

func (p *providerQP) postRecords(batch []work.Send) syscall.Errno {
	C.hand_post_records(&p.c, (*C.struct_hand_send)(unsafe.Pointer(unsafe.SliceData(batch))), C.size_t(len(batch)))
	return syscall.Errno(p.c.result)
}

// The program's requests hold Go pointers, which C declares as integers and never reads.
func (p *providerQP) postRequests(h *work.Header, batch []work.Request) syscall.Errno {
	C.hand_post_requests(&p.c, (*C.struct_hand_header)(unsafe.Pointer(h)),
		(*C.struct_hand_request)(unsafe.Pointer(unsafe.SliceData(batch))), C.size_t(len(batch)))
	return syscall.Errno(p.c.result)
}

func (p *providerQP) postSegments(h *work.Header, from *work.Origins, firstID uint64, batch []work.Segment) syscall.Errno {
	C.hand_post_segments(&p.c, (*C.struct_hand_header)(unsafe.Pointer(h)), (*C.struct_hand_origins)(unsafe.Pointer(from)),
		C.uint64_t(firstID), (*C.struct_hand_segment)(unsafe.Pointer(unsafe.SliceData(batch))), C.size_t(len(batch)))
	return syscall.Errno(p.c.result)
}

func (p *providerQP) postRecvs(batch []work.Recv) syscall.Errno {
	C.hand_post_recvs(&p.c, (*C.struct_hand_recv)(unsafe.Pointer(unsafe.SliceData(batch))), C.size_t(len(batch)))
	return syscall.Errno(p.c.result)
}

// providerCQ polls through libefa.
type providerCQ struct{ c C.struct_hand_cq }

func newProviderCQ(cfg *work.CQ) providerCQ {
	return providerCQ{C.struct_hand_cq{
		cq:          address(cfg.Raw),
		cq_ex:       address(cfg.Ex),
		efa_cq:      address(cfg.EFA),
		fields:      C.uint64_t(cfg.Fields),
		sgid:        C.bool(cfg.SGID),
		unsolicited: C.bool(cfg.Unsolicited),
	}}
}

// poll returns a count of completions, or a negated errno.
func (p *providerCQ) poll(dst []work.Completion) int {
	C.hand_poll(&p.c, (*C.struct_hand_completion)(unsafe.Pointer(unsafe.SliceData(dst))), C.size_t(len(dst)))
	return int(p.c.result)
}

// address is for objects that libibverbs allocated, which never move.
func address[T any](object *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(object))) }
