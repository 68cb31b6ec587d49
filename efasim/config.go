package efasim

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// MaxDevices is the most devices that a fabric can have.
const MaxDevices = 32

const (
	envSwitch = "EFASIM"
	envSeed   = "EFASIM_SEED"
	envFlush  = "EFASIM_FLUSH"
	envQPN    = "EFASIM_QPN"
	envQKey   = "EFASIM_RDMA_QKEY"
	envAH     = "EFASIM_SECOND_AH"
)

// Config describes a fabric. The zero value is two p6 devices that shuffle. The
// struct may gain fields.
type Config struct {
	// Devices are named efa_0, efa_1 and so on. Each reaches every other, and itself.
	Devices []Profile

	// GPUs are where sysfs shows GPUs beside the devices. With any, the fabric's processes
	// get a stand-in for libcuda.so.1, on which package cuda works. It runs no kernels, and is
	// compiled with cc on first use; without cc there is a warning, and CUDA finds no driver.
	GPUs []PCIPlace

	// Seed decides how delivery and completions are shuffled. Zero takes it from
	// the environment variable EFASIM_SEED, or else at random.
	Seed uint64

	// InOrder turns shuffling off: a QP's requests to one peer then arrive and
	// complete in the order posted, which SRD does not promise.
	InOrder bool

	// FlushAtDestroy leaves a QP's work outstanding when it moves to ERR, and
	// flushes it only when the QP is destroyed. By default the work is flushed at
	// ERR, and a destroy drops it silently. Amazon's documents describe both.
	// EFASIM_FLUSH=destroy in the environment sets it too.
	FlushAtDestroy bool

	// NewQPNumbers stops a new QP from getting the number of the destroyed QP that it
	// replaces: only the low bits, which count up to MaxQP, are reused. By default the
	// whole number is.
	// A real card may do either. EFASIM_QPN=new in the environment sets it too.
	NewQPNumbers bool

	// RDMAIgnoresQKey lets a read or a write with the wrong qkey through. By default it
	// fails, as a send does. No source says which a real card does.
	// EFASIM_RDMA_QKEY=ignore in the environment sets it too.
	RDMAIgnoresQKey bool

	// RefuseSecondAH fails with EINVAL an AH for a GID that the PD already has one for, as
	// new cards do under a driver before 3.3. By default the two share a number.
	// EFASIM_SECOND_AH=refuse in the environment sets it too.
	RefuseSecondAH bool

	// LockedMemory is the most host memory, in bytes, that a process may register,
	// whatever its privileges. Zero is no limit.
	LockedMemory int

	// EnforceRLimit holds each process to its RLIMIT_MEMLOCK, as the kernel does,
	// unless it has CAP_IPC_LOCK. It is off by default because the usual limit of
	// 8 MiB is far below that of a host set up for EFA.
	EnforceRLimit bool

	// Trace receives a line for each command, request, completion and event.
	Trace io.Writer
}

// resolve checks the configuration and fills in its defaults.
func (c Config) resolve() (spec.Config, error) {
	atDestroy, badFlush := envChoice(envFlush, "err", "destroy")
	renumber, badQPN := envChoice(envQPN, "same", "new")
	ignoreQKey, badQKey := envChoice(envQKey, "check", "ignore")
	refuseAH, badAH := envChoice(envAH, "share", "refuse")
	cfg := spec.Config{
		Seed:            c.Seed,
		InOrder:         c.InOrder,
		FlushAtDestroy:  c.FlushAtDestroy || atDestroy,
		NewQPNumbers:    c.NewQPNumbers || renumber,
		RDMAIgnoresQKey: c.RDMAIgnoresQKey || ignoreQKey,
		RefuseSecondAH:  c.RefuseSecondAH || refuseAH,
		LockedMemory:    c.LockedMemory,
		EnforceRLimit:   c.EnforceRLimit,
		Trace:           c.Trace != nil,
	}
	if err := errors.Join(badFlush, badQPN, badQKey, badAH); err != nil {
		return cfg, err
	}
	if all := profiles(); len(c.Devices) == 0 {
		c.Devices = []Profile{all[len(all)-1], all[len(all)-1]}
	}
	if len(c.Devices) > MaxDevices {
		return cfg, fmt.Errorf("%d devices: a fabric has %d at most", len(c.Devices), MaxDevices)
	}
	if c.LockedMemory < 0 {
		return cfg, fmt.Errorf("LockedMemory is %d: give a number of bytes, or 0 for no limit", c.LockedMemory)
	}
	for i, p := range c.Devices {
		if err := p.check(); err != nil {
			return cfg, fmt.Errorf("device %s: %w", spec.DeviceName(i), err)
		}
		cfg.Devices = append(cfg.Devices, p.spec())
	}
	if err := c.place(&cfg); err != nil {
		return cfg, err
	}
	if text := strings.TrimSpace(os.Getenv(envSeed)); cfg.Seed == 0 && text != "" {
		var err error
		if cfg.Seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			return cfg, fmt.Errorf("%s is %.40q, and must be a decimal number", envSeed, text)
		}
	}
	if cfg.Seed == 0 {
		cfg.Seed = uint64(rand.Uint32()) + 1
	}
	return cfg, nil
}

// envChoice reports whether a variable names the other of two values, and not the usual one.
func envChoice(name, usual, other string) (bool, error) {
	text := strings.ToLower(strings.TrimSpace(os.Getenv(name)))
	if text != "" && text != usual && text != other {
		return false, fmt.Errorf("%s is %.40q: set it to %s or %s, or unset it", name, text, usual, other)
	}
	return text == other, nil
}

// switchedOff reports whether the environment asks for real hardware.
func switchedOff() (bool, error) {
	switch text := os.Getenv(envSwitch); strings.ToLower(strings.TrimSpace(text)) {
	case "off", "0", "false", "no":
		return true, nil
	case "", "on", "1", "true", "yes":
		return false, nil
	default:
		return false, fmt.Errorf("efasim: %s is %.40q: set it to off for real hardware, or unset it", envSwitch, text)
	}
}
