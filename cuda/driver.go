package cuda

import (
	"errors"
	"strings"
	"sync"
	"unsafe"

	"github.com/efa-go/verbs/internal/dl"
)

// function is an entry point of libcuda.
type function struct {
	symbol string
	since  string  // a CUDA release whose driver has it
	addr   uintptr // set by load; 0 if the driver lacks it
}

var functions []*function

func declare(symbol, since string) *function {
	f := &function{symbol: symbol, since: since}
	functions = append(functions, f)
	return f
}

// load opens and starts the driver. No function may be called until it has succeeded.
var load = sync.OnceValue(func() error {
	if !dl.Supported {
		return dl.ErrPlatform
	}
	lib, err := dl.Open("libcuda.so.1")
	if err != nil {
		return refuse(ErrNoDriver, "no NVIDIA driver (%v); install it, and in a container pass the GPU in (docker run --gpus all)", err)
	}
	for _, f := range functions {
		f.addr = lib.Lookup(f.symbol)
		if err := f.available(); err != nil && f.since == baseline {
			return err
		}
	}
	return cuInit.call(0)
})

func (f *function) name() string { return strings.TrimSuffix(f.symbol, "_v2") }

func (f *function) available() error {
	if f.addr == 0 {
		return refuse(errors.ErrUnsupported, "the NVIDIA driver is too old for %s; install one for CUDA %s or later", f.name(), f.since)
	}
	return nil
}

// call calls f, and turns a failure into an [*Error].
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) error {
	if err := f.available(); err != nil {
		return err
	}
	word, _ := dl.Call(f.addr, args...)
	if r := result(word); r != success {
		return &Error{Call: f.name(), Code: int(r), Name: r.describe(cuGetErrorName), Text: r.describe(cuGetErrorString)}
	}
	return nil
}

// describe asks the driver for r's name or text. It is empty if the driver has none.
func (r result) describe(with *function) string {
	var start *byte
	if word, _ := dl.Call(with.addr, uintptr(r), uintptr(unsafe.Pointer(&start))); result(word) != success || start == nil {
		return ""
	}
	length := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(start), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(start, length))
}
