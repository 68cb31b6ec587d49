//go:build linux && cgo && (amd64 || arm64)

package dl

// #include <dlfcn.h>
// #include <stdlib.h>
import "C"

import "unsafe"

// Lookup returns the address of a symbol that has no version, or 0.
func (l Library) Lookup(name string) uintptr {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return uintptr(C.dlsym(l.handle, cname))
}
