//go:build !(linux && cgo && (amd64 || arm64))

package dl

import "syscall"

// Supported reports whether this build can call C.
const Supported = false

// Library is a loaded shared library, which this build never has.
type Library struct {
	// Path is the file that the dynamic linker chose.
	Path string
}

// Open returns [ErrPlatform].
func Open(string) (Library, error) { return Library{}, ErrPlatform }

// Symbol returns 0.
func (Library) Symbol(_, _ string) uintptr { return 0 }

// Call calls nothing, and returns -1 and ENOSYS.
func Call(uintptr, ...uintptr) (uintptr, syscall.Errno) { return ^uintptr(0), syscall.ENOSYS }

// CallNoEscape calls nothing, and returns -1 and ENOSYS.
func CallNoEscape(uintptr, ...Arg) (uintptr, syscall.Errno) { return Call(0) }
