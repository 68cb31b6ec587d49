//go:build bench

package main

/*
#cgo CFLAGS: -O2
#cgo LDFLAGS: -libverbs -lefa
#include <stdlib.h>
#include "loop.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"time"
	"unsafe"
)

var errWrongCompletions = errors.New("a request failed, or its completion is missing")

// cLoop runs each half of a round in one call, and is timed inside it.
type cLoop struct{ raw *C.struct_loop }

func openC(threadDomain bool) func(string, workload) (loop, error) {
	return func(device string, w workload) (loop, error) {
		name := C.CString(device)
		defer C.free(unsafe.Pointer(name))
		raw, err := C.loop_open(name, w.inC(threadDomain), scatteredInC())
		if raw == nil {
			return nil, fmt.Errorf("set up: %w", err)
		}
		return cLoop{raw}, nil
	}
}

func (w workload) inC(threadDomain bool) C.struct_workload {
	return C.struct_workload{
		op: uint32(w.op), batch: C.int(w.batch), qps: C.int(w.qps), depth: C.int(w.depth), per_qp: C.int(w.perQP),
		cq_entries: C.int(w.cqEntries()), buffer_size: bufferSize,
		message_size: messageSize, inline_size: inlineSize, qkey: qkey, thread_domain: C.bool(threadDomain),
	}
}

func scatteredInC() *C.struct_offsets { return (*C.struct_offsets)(unsafe.Pointer(&scattered)) }

func (l cLoop) post() (time.Duration, error) { return elapsed(C.loop_post(l.raw)) }
func (l cLoop) reap() (time.Duration, error) { return elapsed(C.loop_reap(l.raw)) }

func (l cLoop) close() error {
	C.loop_close(l.raw)
	return nil
}

func elapsed(ns C.int64_t) (time.Duration, error) {
	if ns < 0 {
		return 0, errWrongCompletions
	}
	return time.Duration(ns), nil
}
