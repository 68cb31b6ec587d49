//go:build linux && cgo

// Package shim is the C code that diverts libibverbs from the kernel to the
// device process. Importing it links that code into the program.
package shim

/*
// Without -rdynamic the linker exports only the wrappers of functions that its own C library has,
// and the program finds no device under a newer one.
#cgo LDFLAGS: -rdynamic -ldl -lpthread
int efasim_scanned(void);
void efasim_detach(void);
*/
import "C"

import (
	"embed"

	"github.com/efa-go/verbs/internal/clib"
)

//go:embed shim.h shim.c files.c
var sources embed.FS

// Scanned reports whether libibverbs has looked for devices in this process,
// after which it never reads SYSFS_PATH again.
func Scanned() bool { return C.efasim_scanned() != 0 }

// Detach drops this process's connection, so that the device process can end
// without that counting as a loss.
func Detach() { C.efasim_detach() }

// Library is the shim as a library to preload.
var Library = clib.Library{Soname: "shim.so", Sources: sources, Args: []string{"shim.c", "files.c", "-ldl", "-lpthread"}}
