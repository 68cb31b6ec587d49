// Package cudatest lets tests of GPU code run with no GPU. It builds a stand-in for
// NVIDIA's libcuda.so.1, with two GPUs whose memory the EFA emulator can reach.
//
// A test of another program gives it [Environ]. A test in this process calls [Load]
// before the first use of package cuda.
package cudatest

import (
	"cmp"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Soname is the driver library's name.
const Soname = "libcuda.so.1"

//go:embed testdata
var sources embed.FS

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
	if err := os.CopyFS(dir, sources); err != nil {
		return err
	}
	return compile(dir, Soname, flags, "testdata/device.c", "testdata/memory.c", "-pthread")
}

func compile(dir, library string, flags []string, inputs ...string) error {
	cc := strings.Fields(cmp.Or(os.Getenv("CC"), "cc"))
	cmd := exec.Command(cc[0], slices.Concat(cc[1:], flags,
		[]string{"-shared", "-fPIC", "-Wl,-soname," + library, "-o", filepath.Join(dir, library)}, inputs)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("compile %s: %w\n%s", library, err, out)
	}
	return nil
}
