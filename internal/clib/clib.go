// Package clib compiles the shared libraries whose C sources the emulator embeds.
package clib

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Library is a shared library, as source.
type Library struct {
	Soname  string
	Sources fs.FS
	Args    []string // the files to compile, and further flags
}

// Cached returns the path of the library in the user's cache, or in spare if no cache can serve.
// It compiles the library if it is not there. The path has no space or colon, so LD_PRELOAD can name it.
func (l Library) Cached(spare string) (string, error) {
	if cache, err := os.UserCacheDir(); err == nil {
		if path, err := l.cachedIn(filepath.Join(cache, "efasim")); err == nil {
			return path, nil
		}
	}
	return l.cachedIn(spare)
}

func (l Library) cachedIn(dir string) (string, error) {
	if strings.ContainsAny(dir, " :") {
		return "", fmt.Errorf("LD_PRELOAD cannot name a file in %q: set TMPDIR to a path with no space or colon", dir)
	}
	path := filepath.Join(dir, fmt.Sprintf("%s-%x-%s", runtime.GOARCH, l.digest()[:8], l.Soname))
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
	if err := l.Build(work, "-O2"); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(work, l.Soname), path)
}

func (l Library) digest() []byte {
	hash := sha256.New()
	fmt.Fprintln(hash, l.Args)
	_ = fs.WalkDir(l.Sources, ".", func(name string, _ fs.DirEntry, _ error) error {
		source, _ := fs.ReadFile(l.Sources, name) // it is embedded; a folder has no text
		hash.Write(source)
		return nil
	})
	return hash.Sum(nil)
}

// Build copies the sources into dir, and compiles them there to a file named by the soname.
func (l Library) Build(dir string, flags ...string) error {
	if err := os.CopyFS(dir, l.Sources); err != nil {
		return err
	}
	cc := exec.Command("cc", slices.Concat(flags, []string{"-shared", "-fPIC", "-Wl,-soname," + l.Soname, "-o", l.Soname}, l.Args)...)
	cc.Dir = dir
	if out, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s needs a working C compiler named cc (install gcc): %w\n%s", l.Soname, err, out)
	}
	return nil
}
