package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

const (
	oldestRelease = 28

	// lockProbe is twice the limit that most systems start with, which real work outgrows.
	lockProbe = 16 * size.MiB

	// A message of rdmaSize takes several packets.
	rdmaSize = 32 * size.KiB
	messages = 4
)

func checkLibrary() Check {
	c := Check{Name: "library"}
	if err := verbs.Load(); err != nil {
		return c.because(Fail, err)
	}
	switch release, err := verbs.LoadedRelease(); {
	case err != nil:
		return c.found(Warn, "rdma-core is loaded, but its release is unknown (%v); keep the libraries' own file names", err)
	case release.Major < oldestRelease:
		return c.found(Fail, "rdma-core %v is too old; install %d or later", release, oldestRelease)
	default:
		return c.found(OK, "rdma-core %v", release)
	}
}

// checkAccess returns the devices that opened.
func checkAccess(asked []string) (devices []inventory.Device, checks []Check) {
	c := Check{Name: "access"}
	names, err := inventory.Names(asked)
	if err != nil {
		return nil, []Check{c.because(Fail, err)}
	}
	var opened []string
	for _, name := range names {
		d, err := inventory.Describe(name)
		if err != nil {
			checks = append(checks, c.because(Fail, err))
			continue
		}
		if !slices.Contains(opened, d.Name) {
			devices, opened = append(devices, d), append(opened, d.Name)
		}
	}
	if len(opened) > 0 {
		checks = append(checks, c.found(OK, "opened %s", strings.Join(opened, ", ")))
	}
	if len(opened) > 0 && inventory.SelectsAll(asked) {
		checks = append(checks, passedOver(c, opened)...)
	}
	return devices, checks
}

// passedOver warns of the devices that would not open. They may be another container's.
func passedOver(c Check, opened []string) (checks []Check) {
	listed, _ := efa.AllDevices() // it has just worked
	for _, d := range listed {
		if slices.Contains(opened, d.Name) {
			continue
		}
		if _, err := inventory.Describe(d.Name); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			checks = append(checks, c.found(Warn, "%s is not checked: %v", d.Name, err))
		}
	}
	return checks
}

// checkDriver has little left to find: with no driver, no device would have opened.
func checkDriver(d inventory.Device) Check {
	c := Check{Name: "driver"}
	if d.Driver == "" {
		return c.found(Warn, "sysfs names no driver for %s; mount all of /sys, which other EFA software needs", d.Name)
	}
	return c.found(OK, "%s, version %s, on part %s", d.Driver, cmp.Or(d.DriverVersion, "not stated"), d.PartID)
}

// checkLockedMemory tries the limit, since a process with CAP_IPC_LOCK is not held to it.
func checkLockedMemory(d inventory.Device, limit *uint64) Check {
	c := Check{Name: "locked-memory"}
	switch err := register(d.Name, lockProbe); {
	case errors.Is(err, perf.ErrBusy):
		return c.because(Warn, err)
	case err != nil:
		return c.found(Fail, "cannot register %v: %s", lockProbe, c.because(Fail, err).Detail)
	case limit == nil:
		return c.found(OK, "no limit")
	case *limit < uint64(lockProbe):
		return c.found(OK, "registered %v, so the limit of %s does not bind this process", lockProbe, humanize.IBytes(*limit))
	}
	return c.found(Warn, "without CAP_IPC_LOCK a process can register only %s; raise that with ulimit -l unlimited", humanize.IBytes(*limit))
}

func register(device string, length size.Bytes) (err error) {
	c, err := efa.Open(device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	pd, err := c.AllocPD()
	if err != nil {
		return perf.MarkBusy(err)
	}
	defer func() { err = errors.Join(err, pd.Close()) }()
	buf, err := helpers.Alloc(pd, int(length), efa.AccessLocalWrite)
	if err != nil {
		return err
	}
	return buf.Close()
}

// moveData tries each operation on each path. It stops at a check that runs out of time.
func (e *examination) moveData(ctx context.Context, d inventory.Device) {
	paths := []bool{false}
	if e.Direct {
		paths = append(paths, true)
	}
	for _, direct := range paths {
		for _, op := range perf.Ops {
			c := e.move(ctx, d, op, direct)
			if e.add(c); c.Status == Fail && ctx.Err() != nil {
				return
			}
		}
	}
}

// move sends from one QP of d to another, and compares every byte.
func (e *examination) move(ctx context.Context, d inventory.Device, op perf.Op, direct bool) Check {
	c := Check{Name: string(op), Device: d.Name, Direct: direct}
	length := rdmaSize
	if op == perf.Send || op == perf.SendImm {
		length = d.Limits.SendBytes
	}
	err := perf.Local(ctx, perf.Config{
		Settings: perf.Settings{Test: perf.Bandwidth, Op: op, Sizes: []size.Bytes{length}, Depth: messages, Verify: true},
		Devices:  []inventory.Device{d}, Direct: direct, Timeout: e.Timeout,
	}, perf.Quiet{})
	switch {
	case err == nil:
		return c.found(OK, "moved and compared %d messages of %v", messages, length)
	case errors.Is(err, errors.ErrUnsupported) && !op.In(d.Caps):
		return c.because(Skip, err)
	case errors.Is(err, perf.ErrBusy):
		return c.found(Warn, "not tried, as the device is busy: %s", c.because(Warn, err).Detail)
	}
	return c.because(Fail, err)
}
