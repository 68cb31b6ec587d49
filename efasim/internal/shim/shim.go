//go:build linux && cgo

// Package shim is the C code that diverts libibverbs from the kernel to the
// device process. Importing it links that code into the program.
package shim

/*
#cgo LDFLAGS: -ldl -lpthread
int efasim_scanned(void);
void efasim_detach(void);
*/
import "C"

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

//go:embed shim.h shim.c files.c
var sources embed.FS

// Scanned reports whether libibverbs has looked for devices in this process,
// after which it never reads SYSFS_PATH again.
func Scanned() bool { return C.efasim_scanned() != 0 }

// Detach drops this process's connection, so that the device process can end
// without that counting as a loss.
func Detach() { C.efasim_detach() }

// Library returns the path of the shim as a library to preload. It is compiled
// into the user's cache, or into spare if no cache can serve.
func Library(spare string) (string, error) {
	if cache, err := os.UserCacheDir(); err == nil {
		if path, err := compile(filepath.Join(cache, "efasim")); err == nil {
			return path, nil
		}
	}
	return compile(spare)
}

func compile(dir string) (string, error) {
	if strings.ContainsAny(dir, " :") {
		return "", fmt.Errorf("LD_PRELOAD cannot name a file in %q: set TMPDIR to a path with no space or colon", dir)
	}
	hash := sha256.New()
	for _, name := range []string{"shim.h", "shim.c", "files.c"} {
		source, _ := sources.ReadFile(name) // it is embedded
		hash.Write(source)
	}
	sum := hash.Sum(nil)
	path := filepath.Join(dir, fmt.Sprintf("shim-%s-%x.so", runtime.GOARCH, sum[:8]))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(dir, "build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	if err := os.CopyFS(work, sources); err != nil {
		return "", err
	}
	built := filepath.Join(work, "shim.so")
	cc := exec.Command("cc", "-shared", "-fPIC", "-O2", "-o", built, "shim.c", "files.c", "-ldl", "-lpthread")
	cc.Dir = work
	if out, err := cc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the preload library needs a working C compiler named cc (install gcc): %w\n%s", err, out)
	}
	return path, os.Rename(built, path)
}
