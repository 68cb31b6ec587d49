package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

// GPU describes a GPU that this process may use. The struct may gain fields.
type GPU struct {
	// Index is what [Alloc] takes: CUDA's ordinal, which CUDA_VISIBLE_DEVICES affects.
	Index int
	// Name is the model's.
	Name string
	// PCIAddress is like 0000:53:00.0, as that of an efa.Device is.
	PCIAddress string
}

// String returns all three fields on one line.
func (g GPU) String() string { return fmt.Sprintf("GPU %d (%s, %s)", g.Index, g.Name, g.PCIAddress) }

// GPUs lists the GPUs, by index. With none, its error matches [ErrNoGPU].
func GPUs() ([]GPU, error) {
	const op = "list GPUs"
	count, err := countGPUs()
	if err != nil {
		return nil, failed(op, err)
	}
	gpus := make([]GPU, count)
	for i := range gpus {
		if gpus[i], err = describeGPU(i); err != nil {
			return nil, failed(op, err)
		}
	}
	return gpus, nil
}

func countGPUs() (int, error) {
	if err := load(); err != nil {
		return 0, err
	}
	var count int32
	if err := cuDeviceGetCount.call(uintptr(unsafe.Pointer(&count))); err != nil {
		return 0, err
	}
	if count == 0 {
		return 0, refuse(ErrNoGPU, "%s", diagnoses[noDevice].text)
	}
	return int(count), nil
}

func describeGPU(index int) (GPU, error) {
	dev, err := deviceAt(index)
	if err != nil {
		return GPU{}, err
	}
	name, err := dev.text(cuDeviceGetName)
	if err != nil {
		return GPU{}, err
	}
	address, err := dev.text(cuDeviceGetPCIBusId)
	return GPU{Index: index, Name: name, PCIAddress: strings.ToLower(address)}, err
}

// device is a CUdevice.
type device int32

func deviceAt(index int) (dev device, err error) {
	err = cuDeviceGet.call(uintptr(unsafe.Pointer(&dev)), uintptr(index))
	return dev, err
}

func (d device) text(f *function) (string, error) {
	var buf [256]byte
	err := f.call(uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)), uintptr(d))
	text, _, _ := strings.Cut(string(buf[:]), "\x00")
	return text, err
}

func (d device) attribute(which deviceAttribute) (value int32, err error) {
	err = cuDeviceGetAttribute.call(uintptr(unsafe.Pointer(&value)), uintptr(which), uintptr(d))
	return value, err
}

// retain returns the primary context, which the CUDA runtime uses too. It lives until
// each retain has had its release.
func (d device) retain() (ctx gpuContext, err error) {
	err = cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&ctx)), uintptr(d))
	return ctx, err
}

func (d device) release() error { return cuDevicePrimaryCtxRelease.call(uintptr(d)) }

// gpuContext is a CUcontext.
type gpuContext uintptr

// run calls f with c current, and then restores the thread's own context.
func (c gpuContext) run(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cuCtxPushCurrent.call(uintptr(c)); err != nil {
		return err
	}
	err := f()
	return errors.Join(err, cuCtxPopCurrent.call(uintptr(unsafe.Pointer(&c))))
}
