//go:build linux && cgo && (amd64 || arm64)

package hand

/*
#cgo CFLAGS: -O2 -fno-strict-aliasing
#cgo noescape hand_post_send
#cgo nocallback hand_post_send
#cgo noescape hand_post_recv
#cgo nocallback hand_post_recv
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

// These fail to compile if a record's two declarations drift apart.
var (
	_ [unsafe.Sizeof(work.Send{})]byte                 = [C.sizeof_struct_hand_send]byte{}
	_ [unsafe.Sizeof(work.Recv{})]byte                 = [C.sizeof_struct_hand_recv]byte{}
	_ [unsafe.Sizeof(work.Completion{})]byte           = [C.sizeof_struct_hand_completion]byte{}
	_ [unsafe.Offsetof(work.Completion{}.HasSGID)]byte = [unsafe.Offsetof(C.struct_hand_completion{}.has_sgid)]byte{}
	_ [work.KindRead | work.KindImm]byte               = [C.HAND_READ | C.HAND_IMM]byte{}
	_ [work.KindWrite | work.KindInline]byte           = [C.HAND_WRITE | C.HAND_INLINE]byte{}
)

// providerQP posts through libefa.
type providerQP struct{ c C.struct_hand_qp }

func newProviderQP(cfg *work.QP) providerQP {
	return providerQP{C.struct_hand_qp{qp: address(cfg.Raw), qp_ex: address(cfg.Ex), efa_qp: address(cfg.EFA)}}
}

func (p *providerQP) postSend(batch []work.Send) syscall.Errno {
	C.hand_post_send(&p.c, (*C.struct_hand_send)(unsafe.Pointer(unsafe.SliceData(batch))), C.size_t(len(batch)))
	return syscall.Errno(p.c.result)
}

func (p *providerQP) postRecv(batch []work.Recv) syscall.Errno {
	C.hand_post_recv(&p.c, (*C.struct_hand_recv)(unsafe.Pointer(unsafe.SliceData(batch))), C.size_t(len(batch)))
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
