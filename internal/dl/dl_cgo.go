//go:build linux && cgo && (amd64 || arm64)

package dl

/*
#cgo LDFLAGS: -ldl
#cgo noescape call_noescape
#cgo nocallback call_noescape
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uintptr_t word;
struct outcome { word value; int err; };
struct opened { void *handle; const char *path; char *failure; };

// dlerror belongs to the thread, so it is read in the same call.
static struct opened open_library(const char *name) {
	struct link_map *map;
	void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map))
		return (struct opened){.failure = strdup(dlerror())};
	return (struct opened){.handle = handle, .path = map->l_name};
}

static word find_symbol(void *handle, const char *name, const char *version) {
#ifdef __GLIBC__
	return (word)dlvsym(handle, name, version);
#else
	return (word)dlsym(handle, name); // musl binds the default version, and has no dlvsym
#endif
}

static struct outcome call(word fn, word a, word b, word c, word d, word e, word f, word g, word h) {
	errno = 0;
	word value = ((word (*)(word, word, word, word, word, word, word, word))fn)(a, b, c, d, e, f, g, h);
	return (struct outcome){value, errno};
}

// args holds n of Go's Arg: two words, of which at most one is not zero. It is a
// char pointer so that cgo does not search the arguments for Go pointers.
static struct outcome call_noescape(word fn, const char *args, size_t n) {
	const word *pairs = (const word *)args;
#define ARG(i) (i < n ? pairs[2 * i] | pairs[2 * i + 1] : 0)
	return call(fn, ARG(0), ARG(1), ARG(2), ARG(3), ARG(4), ARG(5), ARG(6), ARG(7));
}
*/
import "C"

import (
	"errors"
	"syscall"
	"unsafe"
)

// Supported reports whether this build can call C.
const Supported = true

// Library is a loaded shared library. It stays loaded until the process ends.
type Library struct {
	// Path is the file that the dynamic linker chose.
	Path   string
	handle unsafe.Pointer
}

// Open loads a library by the dynamic linker's usual search.
func Open(name string) (Library, error) {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	lib := C.open_library(cname)
	if lib.handle == nil {
		defer C.free(unsafe.Pointer(lib.failure))
		return Library{}, errors.New(C.GoString(lib.failure))
	}
	return Library{Path: C.GoString(lib.path), handle: lib.handle}, nil
}

// Symbol returns the address of one version of a symbol, or 0.
func (l Library) Symbol(name, version string) uintptr {
	cname := C.CString(name)
	cversion := C.CString(version)
	defer C.free(unsafe.Pointer(cname))
	defer C.free(unsafe.Pointer(cversion))
	return uintptr(C.find_symbol(l.handle, cname, cversion))
}

// Call calls the C function at fn, and returns its result register and the
// errno that it set, if any. Only as many low bits of the result as its C type
// has are meaningful. A pointer converted to uintptr in the argument list
// itself stays alive and in place until Call returns.
//
//go:uintptrescapes
func Call(fn uintptr, args ...uintptr) (uintptr, syscall.Errno) {
	var w [MaxArgs]C.word
	for i, arg := range args {
		w[i] = C.word(arg)
	}
	out := C.call(C.word(fn), w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
	return uintptr(out.value), syscall.Errno(out.err)
}

// CallNoEscape is [Call] with no allocation: the arguments may point into the
// stack. The function must not keep or store them, nor call back into Go.
func CallNoEscape(fn uintptr, args ...Arg) (uintptr, syscall.Errno) {
	out := C.call_noescape(C.word(fn), (*C.char)(unsafe.Pointer(unsafe.SliceData(args))), C.size_t(len(args)))
	return uintptr(out.value), syscall.Errno(out.err)
}
