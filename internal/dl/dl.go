// Package dl loads shared libraries and calls C functions by address.
//
// It is all the cgo that package verbs needs. Both supported ABIs pass every
// integer and pointer in a word of its own, so one trampoline serves every
// function that takes and returns only those. On other platforms the package
// compiles, and [Supported] is false.
package dl

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// MaxArgs is the most arguments that [Call] takes.
const MaxArgs = 8

// ErrPlatform says that this build cannot call C.
var ErrPlatform = fmt.Errorf("%w: rdma-core needs Linux on amd64 or arm64 and CGO_ENABLED=1, and this %s/%s build lacks one of them",
	errors.ErrUnsupported, runtime.GOOS, runtime.GOARCH)

// Bool returns the argument word for a C bool.
func Bool(b bool) uintptr {
	if b {
		return 1
	}
	return 0
}

// Arg is an argument of [CallNoEscape]. It keeps a pointer typed, so that the
// pointer is updated if the stack moves before the call.
type Arg struct {
	pointer unsafe.Pointer
	word    uintptr
}

// Pointer returns the argument for a pointer.
func Pointer(p unsafe.Pointer) Arg { return Arg{pointer: p} }

// Word returns the argument for an integer.
func Word(w uintptr) Arg { return Arg{word: w} }

var escape struct {
	never bool
	to    unsafe.Pointer
}

// Escape makes the compiler put what p points to on the heap. It does nothing at run time.
func Escape(p unsafe.Pointer) {
	if escape.never {
		escape.to = p
	}
}
