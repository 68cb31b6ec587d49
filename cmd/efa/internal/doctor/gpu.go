package doctor

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
)

const gpuCheck = "gpu"

// findGPUs returns the indexes of the GPUs whose share each device is in.
func (e *examination) findGPUs() map[string][]int {
	if e.NoGPU {
		return nil
	}
	c := Check{Name: gpuCheck}
	gpus, err := cuda.GPUs()
	if errors.Is(err, cuda.ErrNoDriver) || errors.Is(err, cuda.ErrNoGPU) {
		return nil
	}
	if err != nil {
		e.add(c.because(Warn, err))
	}
	served := map[string][]int{}
	for _, gpu := range gpus {
		share, err := efa.DevicesForGPU(gpu.PCIAddress)
		if err != nil {
			e.add(c.found(Warn, "GPU %d not checked: %s", gpu.Index, c.because(Warn, err).Detail))
		}
		for _, d := range share {
			served[d.Name] = append(served[d.Name], gpu.Index)
		}
	}
	return served
}

// checkGPUs follows moveData. It has the device read one buffer of each GPU and write another.
func (e *examination) checkGPUs(ctx context.Context, d inventory.Device, gpus []int) {
	if len(gpus) == 0 {
		return
	}
	c := Check{Name: gpuCheck, Device: d.Name}
	op, works := e.workingOp(d)
	if !works {
		e.add(c.found(Skip, "not tried, as nothing moves in host memory either"))
		return
	}
	for _, gpu := range gpus {
		_, err := e.move(ctx, perf.Config{Devices: []inventory.Device{d}, GPUs: []int{gpu}}, op)
		if err == nil {
			continue
		}
		status := Fail
		switch {
		case ctx.Err() != nil:
			e.add(c.found(Unfinished, "not finished within %v; raise --timeout, or give --no-gpu", e.Timeout))
			return
		case errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.ENOMEM), errors.Is(err, perf.ErrBusy):
			status = Warn // the instance type has no GPUDirect RDMA, or a job has taken what is needed
		}
		e.add(c.found(status, "with the memory of GPU %d: %s", gpu, c.because(status, err).Detail))
		return
	}
	e.add(c.found(OK, "moved and compared bytes to and from its GPU's memory"))
}

// workingOp returns the first of write, read and send that d has passed.
func (e *examination) workingOp(d inventory.Device) (perf.Op, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, op := range []perf.Op{perf.Write, perf.Read, perf.Send} {
		if slices.ContainsFunc(e.report.Checks, func(c Check) bool { return c.Device == d.Name && c.Name == string(op) && c.Status == OK }) {
			return op, true
		}
	}
	return "", false
}
