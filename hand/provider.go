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
#cgo noescape hand_poll_ex
#cgo nocallback hand_poll_ex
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
type providerQP struct{ raw, ex, efa C.uintptr_t }

func newProviderQP(cfg *work.QP) providerQP {
	return providerQP{raw: address(cfg.Raw), ex: address(cfg.Ex), efa: address(cfg.EFA)}
}

func (p *providerQP) postSend(batch []work.Send) syscall.Errno {
	first := (*C.struct_hand_send)(unsafe.Pointer(unsafe.SliceData(batch)))
	return syscall.Errno(C.hand_post_send(p.ex, p.efa, first, C.size_t(len(batch))))
}

func (p *providerQP) postRecv(batch []work.Recv) syscall.Errno {
	first := (*C.struct_hand_recv)(unsafe.Pointer(unsafe.SliceData(batch)))
	return syscall.Errno(C.hand_post_recv(p.raw, first, C.size_t(len(batch))))
}

// providerCQ polls through libefa.
type providerCQ struct {
	raw     C.uintptr_t
	readers C.struct_hand_readers
}

func newProviderCQ(cfg *work.CQ) providerCQ {
	return providerCQ{raw: address(cfg.Raw), readers: C.struct_hand_readers{
		cq_ex:       address(cfg.Ex),
		efa_cq:      address(cfg.EFA),
		fields:      C.uint64_t(cfg.Fields),
		sgid:        C.bool(cfg.SGID),
		unsolicited: C.bool(cfg.Unsolicited),
	}}
}

// poll returns a count of completions, or a negated errno.
func (p *providerCQ) poll(dst []work.Completion) int {
	first := (*C.struct_hand_completion)(unsafe.Pointer(unsafe.SliceData(dst)))
	if p.readers.cq_ex != 0 {
		return int(C.hand_poll_ex(&p.readers, first, C.size_t(len(dst))))
	}
	return int(C.hand_poll(p.raw, first, C.size_t(len(dst))))
}

// address is for objects that libibverbs allocated, which never move.
func address[T any](object *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(object))) }
