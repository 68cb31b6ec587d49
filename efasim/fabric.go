package efasim

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Fabric is a set of emulated devices, served by a process of its own. That
// process ends, and leaves nothing behind, on Close or when the process that
// started it ends. All methods are safe for concurrent use. On a nil or zero
// Fabric they do nothing, and all that have an error result return one, except Close.
type Fabric struct {
	_       [0]sync.Mutex // so that go vet flags a copy
	dir     string
	connect func() (controller, error)
	end     func() error // nil for an inherited fabric
}

// controller is a connection to a device process.
type controller interface {
	Call(spec.Request) (spec.Reply, error)
	Close() error
}

// process records which fabric this process has joined.
var process struct {
	sync.Mutex
	started *Fabric
	dir     string // of every fabric that Start makes, since libibverbs keeps the first path
}

var inherited = inherit(os.Getenv(spec.EnvFabric))

func inherit(dir string) *Fabric {
	if dir == "" {
		return nil
	}
	return &Fabric{dir: dir, connect: sync.OnceValues(func() (controller, error) { return dial(dir) })}
}

// Current returns the fabric that this process started with [Start] or [Main],
// or else the one that it inherited from its parent. It returns nil if there is
// neither, as on real hardware; EFASIM=off hides an inherited one.
func Current() *Fabric {
	process.Lock()
	defer process.Unlock()
	if off, _ := switchedOff(); process.started != nil || off {
		return process.started
	}
	return inherited
}

// Start starts a fabric, and makes its devices the only RDMA devices that this
// process and its children see. Call it before the process first lists devices.
// A process has one such fabric at a time, and may start another after Close.
func Start(cfg Config) (*Fabric, error) { return start(cfg, false) }

func start(cfg Config, announceSeed bool) (*Fabric, error) {
	process.Lock()
	defer process.Unlock()
	switch {
	case process.started != nil:
		return nil, errors.New("efasim: this process already has a fabric: use Current, or Close it first")
	case process.dir == "" && devicesListed():
		return nil, errors.New("efasim: libibverbs has already listed this process's devices: call Start before any other RDMA call")
	case process.dir == "":
		process.dir = newFolderName()
	}
	f, err := launch(cfg, process.dir, announceSeed)
	if err != nil {
		return nil, err
	}
	if err := f.loadLibcuda(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	restore, end := setenv(f.variables()), f.end
	f.end = sync.OnceValue(func() error {
		process.Lock()
		defer process.Unlock()
		process.started = nil
		restore()
		detach()
		return end()
	})
	process.started = f
	return f, nil
}

// StartDetached starts a fabric that this process controls but does not join.
// Programs join it through [Fabric.Environ]. Any number can run side by side.
func StartDetached(cfg Config) (*Fabric, error) { return launch(cfg, newFolderName(), false) }

func newFolderName() string {
	dir, _ := filepath.Abs(os.TempDir()) // on failure, making the folder says why
	return filepath.Join(dir, spec.FolderPrefix+strings.ToLower(rand.Text()[:12]))
}

func launch(cfg Config, dir string, announceSeed bool) (*Fabric, error) {
	resolved, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("efasim: %w", err)
	}
	resolved.Dir = dir
	if announceSeed {
		resolved.CrashMessage = seedAdvice(resolved.Seed)
	}
	c, err := spawn(resolved, cfg.Trace)
	if err != nil {
		return nil, fmt.Errorf("efasim: starting the device process: %w", err)
	}
	if err := installGPUs(dir, resolved.GPUs); err != nil {
		// A program that only reads the PCI tree needs no compiler.
		fmt.Fprintln(os.Stderr, "efasim: warning: the GPUs are in sysfs, but have no driver:", err)
	}
	return &Fabric{dir: dir, connect: func() (controller, error) { return c, nil }, end: sync.OnceValue(c.Close)}, nil
}

func (f *Fabric) variables() map[string]string {
	variables := map[string]string{spec.EnvFabric: f.dir, spec.EnvSysfs: filepath.Join(f.dir, spec.SysfsDir)}
	if f.hasGPUs() {
		variables[envLibraryPath] = prepended(filepath.Dir(libcudaPath(f.dir)), envLibraryPath)
	}
	return variables
}

// prepended is the list in an environment variable, with another entry in front.
func prepended(entry, variable string) string {
	return strings.TrimSuffix(entry+":"+os.Getenv(variable), ":")
}

// setenv sets variables, and returns a function that puts back what was there.
func setenv(variables map[string]string) (restore func()) {
	before := map[string]string{}
	for name, value := range variables {
		if old, ok := os.LookupEnv(name); ok {
			before[name] = old
		}
		_ = os.Setenv(name, value) // fails only on a NUL, which no path has
	}
	return func() {
		for name := range variables {
			if old, ok := before[name]; ok {
				_ = os.Setenv(name, old)
			} else {
				_ = os.Unsetenv(name)
			}
		}
	}
}

// Environ returns this process's environment, changed so that any dynamically
// linked program run with it uses the fabric:
//
//	cmd := exec.Command("ibv_devinfo")
//	cmd.Env, err = fabric.Environ()
//
// It preloads a small library, which it compiles with cc on first use and keeps
// in the user's cache folder.
func (f *Fabric) Environ() ([]string, error) {
	const envPreload = "LD_PRELOAD"
	if f.isZero() {
		return nil, errNoFabric
	}
	library, err := preloadLibrary(f.dir)
	if err != nil {
		return nil, fmt.Errorf("efasim: %w", err)
	}
	variables := f.variables()
	variables[envPreload] = prepended(library, envPreload)
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return variables[name] != ""
	})
	for name, value := range variables {
		env = append(env, name+"="+value)
	}
	return env, nil
}

// Close ends the fabric, and returns an error if its device process had died.
// Commands on its devices then fail with EIO, and another process that still has
// queues two seconds later is ended. Closing an inherited fabric does nothing.
func (f *Fabric) Close() error {
	if f.isZero() || f.end == nil {
		return nil
	}
	return wrap(f.end())
}

// Seed returns the seed of the shuffle, or 0 if the fabric has ended.
func (f *Fabric) Seed() uint64 {
	reply, _ := f.call(spec.Request{Op: spec.OpSeed})
	return reply.Value
}

var errNoFabric = errors.New("efasim: there is no fabric: get one from Start or Current, and on real hardware skip the test when Current returns nil")

func (f *Fabric) isZero() bool { return f == nil || f.connect == nil }

func (f *Fabric) call(req spec.Request) (spec.Reply, error) {
	if f.isZero() {
		return spec.Reply{}, errNoFabric
	}
	c, err := f.connect()
	if err != nil {
		return spec.Reply{}, fmt.Errorf("efasim: the fabric named by %s has ended: %w", spec.EnvFabric, err)
	}
	reply, err := c.Call(req)
	return reply, wrap(err)
}

func wrap(err error) error {
	if err != nil {
		return fmt.Errorf("efasim: %w", err)
	}
	return nil
}
