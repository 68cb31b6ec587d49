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
