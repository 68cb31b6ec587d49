package doctor

import (
	"cmp"
	"context"
	"errors"

	"github.com/dustin/go-humanize"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/sys"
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
	}
	return c.judgeLimit(limit, sys.MayLockAnyAmount())
}

// judgeLimit is for a process that has registered lockProbe. exempt is CAP_IPC_LOCK.
func (c Check) judgeLimit(limit *uint64, exempt bool) Check {
	switch {
	case limit == nil:
		return c.found(OK, "no limit")
	case exempt || *limit < uint64(lockProbe):
		return c.found(OK, "the limit of %s does not bind this process", humanize.IBytes(*limit))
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

// moveData tries each operation on each path. Once the device has stalled, it tries no more.
func (e *examination) moveData(ctx context.Context, d inventory.Device) {
	paths := []bool{false}
	if e.Direct {
		paths = append(paths, true)
	}
	stalled := false
	for _, direct := range paths {
		for _, op := range perf.Ops {
			c := Check{Name: string(op), Device: d.Name, Direct: direct}
			if stalled {
				e.add(c.found(Skip, "not tried, as the device does not answer"))
				continue
			}
			length, err := e.move(ctx, perf.Config{Devices: []inventory.Device{d}, Direct: direct}, op)
			stalled = errors.Is(err, perf.ErrStalled)
			switch {
			case err == nil:
				c = c.found(OK, "moved and compared %d messages of %v", messages, length)
			case stalled:
				c = c.found(Fail, "no answer within %v; check that the security group allows all traffic to and from itself, "+
					"and see the kernel's log", e.stall())
			case errors.Is(err, context.Cause(ctx)):
				c = c.because(Unfinished, context.Cause(ctx))
			case errors.Is(err, errors.ErrUnsupported) && !op.In(d.Caps):
				c = c.because(Skip, err)
			case errors.Is(err, perf.ErrBusy):
				c = c.found(Warn, "not tried, as the device is busy: %s", c.because(Warn, err).Detail)
			default:
				c = c.because(Fail, err)
			}
			e.add(c)
		}
	}
}

// move sends messages from one QP of the device to another, compares every byte, and returns their size.
func (e *examination) move(ctx context.Context, c perf.Config, op perf.Op) (size.Bytes, error) {
	length := rdmaSize
	if op == perf.Send || op == perf.SendImm {
		length = c.Devices[0].Limits.SendBytes
	}
	if ctx.Err() != nil {
		return length, context.Cause(ctx)
	}
	c.Settings = perf.Settings{Test: perf.Bandwidth, Op: op, Sizes: []size.Bytes{length}, Depth: messages, Verify: true}
	c.Timeout = e.stall()
	err := perf.Local(ctx, c, perf.Quiet{})
	if failed, ok := errors.AsType[*perf.PairsError](err); ok {
		return length, failed.Failures[0].Err
	}
	if err != nil && ctx.Err() != nil { // one end may only have heard that the other stopped
		return length, context.Cause(ctx)
	}
	return length, err
}
