package efasim

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/efa-go/verbs/efasim/internal/spec"
	"github.com/efa-go/verbs/internal/cudasim"
	"github.com/efa-go/verbs/internal/dl"
)

const envLibraryPath = "LD_LIBRARY_PATH"

// HoldGPUWrites sets how long data that a device writes to GPU memory stays out of CUDA's
// sight, unless it is flushed. The default is 10 ms, and the limit a year. It applies to data
// already held, so 0 shows it all. Only the last 4096 writes are held, each 256 KiB at most.
//
// A flush has two steps. The data leaves the device when that device reads the GPU's memory,
// as for helpers.Region.Flush, or completes a receive or a read into that memory. Then
// cuda.FlushWrites, or a copy of package cuda, shows it to CUDA. Closing the MR does both.
func (f *Fabric) HoldGPUWrites(d time.Duration) error {
	if d < 0 || d > year {
		return fmt.Errorf("efasim: a hold of %v: it must be from 0 to a year", d)
	}
	return f.inject(spec.Request{Op: spec.OpHoldGPU, Delay: d})
}

// libcudaPath is where a fabric that has GPUs keeps its driver library.
func libcudaPath(dir string) string { return filepath.Join(dir, "lib", cudasim.Library.Soname) }

// installGPUs puts the stand-in for libcuda in a fabric's folder, with the list of GPUs that it shows.
func installGPUs(dir string, gpus []spec.PCIPlace) error {
	if len(gpus) == 0 {
		return nil
	}
	if strings.ContainsAny(dir, ":;") {
		return fmt.Errorf("%s cannot name %q: set TMPDIR to a path with no colon or semicolon", envLibraryPath, dir)
	}
	library, err := cudasim.Library.Cached(dir)
	if err != nil {
		return err
	}
	var list []byte
	for _, gpu := range gpus {
		list = fmt.Appendln(list, strings.ToUpper(path.Base(gpu.Path))) // as CUDA spells it
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, cudasim.GPUList), list, 0o600),
		os.Mkdir(filepath.Dir(libcudaPath(dir)), 0o700),
		os.Symlink(library, libcudaPath(dir)))
}

func (f *Fabric) hasGPUs() bool {
	_, err := os.Stat(libcudaPath(f.dir))
	return err == nil
}

// loadLibcuda makes the stand-in this process's libcuda.so.1, unless it has loaded another.
// Changing the library path would not do, as the dynamic linker reads that only at the start.
func (f *Fabric) loadLibcuda() error {
	if !f.hasGPUs() {
		return nil
	}
	_, err := dl.Open(libcudaPath(f.dir))
	return wrap(err)
}
