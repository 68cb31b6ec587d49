package verbs

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/efa-go/verbs/internal/dl"
	"github.com/efa-go/verbs/internal/soname"
)

// ErrNoLibrary is matched by the error of any call made on a machine where
// rdma-core's libraries cannot be loaded.
var ErrNoLibrary = errors.New("rdma-core is not installed")

// Release is a release of rdma-core.
type Release struct{ Major, Minor int }

// String returns the release as rdma-core writes it, such as "44.0".
func (r Release) String() string { return fmt.Sprintf("%d.%d", r.Major, r.Minor) }

// library is one of the shared libraries that hold the externs.
type library int

const (
	libibverbs library = iota
	libefa
)

var libraryFiles = [...]string{libibverbs: "libibverbs.so.1", libefa: "libefa.so.1"}

var libraries = sync.OnceValues(func() (libs [len(libraryFiles)]dl.Library, err error) {
	if !dl.Supported {
		return libs, dl.ErrPlatform
	}
	for i, file := range libraryFiles {
		libs[i], err = dl.Open(file)
		if err != nil {
			return libs, fmt.Errorf("%w (%w): install libibverbs1 and ibverbs-providers on Debian or Ubuntu, "+
				"or libibverbs on Amazon Linux or Red Hat, or add their folder to LD_LIBRARY_PATH", ErrNoLibrary, err)
		}
	}
	return libs, nil
})

// Load loads libibverbs.so.1 and libefa.so.1 from wherever the dynamic linker
// finds them, so LD_LIBRARY_PATH can pick a release. The first call that needs
// them does the same: call Load only to learn the outcome early. The outcome
// holds for the life of the process. The error matches [ErrNoLibrary], or
// [errors.ErrUnsupported] in a build that cannot call C.
func Load() error {
	_, err := libraries()
	return err
}

var loadedRelease = sync.OnceValues(func() (r Release, err error) {
	libs, err := libraries()
	if err != nil {
		return r, err
	}
	r.Major, r.Minor, err = soname.Release(libs[libibverbs].Path)
	return r, err
})

// LoadedRelease returns the release of rdma-core that this process runs on,
// read from the name of libibverbs' file. It fails if [Load] does, or if that
// file was renamed.
func LoadedRelease() (Release, error) { return loadedRelease() }

// symbol is an extern function, looked up on first use.
type symbol struct {
	library       library
	name, version string
	since         int // the first major release that has this version
	found         atomic.Uintptr
}

func (s *symbol) address() (uintptr, error) {
	if fn := s.found.Load(); fn != 0 {
		return fn, nil
	}
	libs, err := libraries()
	if err != nil {
		return 0, err
	}
	fn := libs[s.library].Symbol(s.name, s.version)
	if fn == 0 {
		return 0, errTooOld(s.name+"@"+s.version, s.since)
	}
	s.found.Store(fn)
	return fn, nil
}

// errTooOld says that the loaded release lacks something.
func errTooOld(what string, since int) error {
	loaded := "of an unknown release"
	if r, err := loadedRelease(); err == nil {
		loaded = r.String()
	}
	return fmt.Errorf("%w: %s needs rdma-core %d or later, and the loaded one is %s", errors.ErrUnsupported, what, since, loaded)
}
