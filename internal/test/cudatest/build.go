// Package cudatest builds the stand-in for NVIDIA's libcuda.so.1 in ways that efasim does not:
// as an old driver, with faults, and with two GPUs on a fabric that has none.
//
// A test of another program gives it [Environ]. A test in this process calls [Load]
// before the first use of package cuda.
package cudatest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/cudasim"
)

// Soname is the driver library's name.
var Soname = cudasim.Library.Soname

// Build compiles the stand-in, and returns the folder to put in LD_LIBRARY_PATH. The
// flags go to the compiler: -DDRIVER=11020 plays the driver of CUDA 11.2.
func Build(t testing.TB, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, buildStandIn(dir, flags))
	return dir
}

// Environ returns env, changed so that a program finds its libcuda.so.1 in dir first.
func Environ(env []string, dir string) []string {
	const key = "LD_LIBRARY_PATH="
	path := dir
	for _, entry := range env {
		if rest, ok := strings.CutPrefix(entry, key); ok && rest != "" {
			path = dir + ":" + rest
		}
	}
	return append(slices.Clip(env), key+path) // os/exec takes the last of a name
}

func buildStandIn(dir string, flags []string) error {
	return cudasim.Library.Build(dir, append(slices.Clip(flags), `-DDEFAULT_GPUS="0000:CA:00.0 0000:CB:00.0"`)...)
}
