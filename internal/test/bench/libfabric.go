//go:build bench

package main

/*
#cgo LDFLAGS: -ldl -rdynamic
#include <stdlib.h>
#include "libfabric.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/efa-go/verbs/efasim"
)

// libfabricSettings apply where the environment has no other value.
var libfabricSettings = map[string]string{
	"FI_PROVIDER":                "efa",
	"FI_EFA_ENABLE_SHM_TRANSFER": "0", // or writes within a host never reach the card
	"FI_EFA_USE_DEVICE_RDMA":     "1",
	"FI_EFA_USE_HUGE_PAGE":       "0",
	"FI_MR_CACHE_MONITOR":        "disabled", // it would patch the allocator under all contenders
}

var errThroughLibefa = errors.New("it went through libefa, and not its own direct path")

// loadLibfabric returns the library's contenders.
func loadLibfabric(path string) ([]contender, error) {
	for name, value := range libfabricSettings {
		if os.Getenv(name) != "" {
			continue
		}
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	if err := errorFrom(C.libfabric_load(cPath)); err != nil {
		return nil, err
	}
	version := C.libfabric_version()
	name := fmt.Sprintf("libfabric %d.%d, ", version>>16, version&0xffff)
	return []contender{
		{name: name + "efa-direct", open: openLibfabric("efa-direct", false)},
		{name: name + "efa-direct, thread domain", open: openLibfabric("efa-direct", true)},
		{name: name + "efa", open: openLibfabric("efa", false)},
	}, nil
}

// libfabricLoop does RDMA writes on one QP. Like cLoop, it is timed inside C.
type libfabricLoop struct{ raw *C.struct_endpoint }

func openLibfabric(fabric string, threadDomain bool) func(string, workload) (loop, error) {
	return func(device string, w workload) (loop, error) {
		cFabric := C.CString(fabric)
		defer C.free(unsafe.Pointer(cFabric))
		domain := C.CString(device + "-rdm")
		defer C.free(unsafe.Pointer(domain))
		raw := new(*C.struct_endpoint)
		if err := errorFrom(C.endpoint_open(raw, cFabric, domain, w.inC(threadDomain), scatteredInC())); err != nil {
			return nil, err
		}
		l := libfabricLoop{*raw}
		return l, l.warmUp()
	}
}

// warmUp gets past the handshake that the efa fabric makes at its first write.
func (l libfabricLoop) warmUp() error {
	const steps = 100
	for range steps {
		written := C.endpoint_warm_up(l.raw)
		idle := efasim.Current().Drain() == 0
		if bool(written) && idle {
			return nil
		}
	}
	return errors.New("its first write did not complete")
}

func (l libfabricLoop) post() (time.Duration, error) { return elapsed(C.endpoint_post(l.raw)) }

func (l libfabricLoop) reap() (time.Duration, error) {
	took, err := elapsed(C.endpoint_reap(l.raw))
	if err == nil && !C.endpoint_bypasses_libefa(l.raw) {
		return 0, errThroughLibefa
	}
	return took, err
}

func (l libfabricLoop) close() error { return errorFrom(C.endpoint_close(l.raw)) }

func errorFrom(message *C.char) error {
	if message == nil {
		return nil
	}
	return errors.New(C.GoString(message))
}
