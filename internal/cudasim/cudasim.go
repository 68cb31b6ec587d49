// Package cudasim is the stand-in for NVIDIA's driver library, which gives a fabric's GPUs memory
// that the emulated cards can reach. It has only the calls that package cuda and its tests make.
package cudasim

import (
	"embed"

	"github.com/efa-go/verbs/internal/clib"
)

// What the stand-in and the emulator agree on. The C sources spell them too.
const (
	// GPUList is the file in a fabric's folder that gives its GPUs' PCI addresses, one on a line.
	GPUList = "gpus"

	// MemoryName is how /proc shows a memfd that holds a GPU's memory. It has the GPU's ordinal,
	// and the device address of the file's first byte.
	MemoryName = "/memfd:efasim-gpu-%d-%x"
)

//go:embed c
var sources embed.FS

// Library is the stand-in.
var Library = clib.Library{Soname: "libcuda.so.1", Sources: sources, Args: []string{"c/device.c", "c/memory.c", "-pthread"}}
