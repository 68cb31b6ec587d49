package cuda

import (
	"errors"
	"fmt"
)

// FlushScope says who is to see the data after [FlushWrites].
type FlushScope uint8

const (
	// FlushOwner is the GPU that holds the buffer (CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER).
	FlushOwner FlushScope = iota
	// FlushAllDevices is every GPU, for a buffer that another one reads over NVLink or PCIe
	// (CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES).
	FlushAllDevices
)

var scopes = [...]struct {
	name  string
	value int32
}{
	FlushOwner:      {"owner", flushToOwner},
	FlushAllDevices: {"all devices", flushToAllDevices},
}

// String returns "owner" or "all devices".
func (s FlushScope) String() string {
	if int(s) >= len(scopes) {
		return fmt.Sprintf("FlushScope(%d)", uint8(s))
	}
	return scopes[s].name
}

// FlushWrites makes what an EFA device has written to buf visible to the CUDA work that
// starts afterwards (cuFlushGPUDirectRDMAWrites). Call it once the data is known to have
// arrived: it does not wait for a request in flight. One call covers every buffer of
// the same CUDA context.
//
// It flushes nothing, and succeeds, on a GPU whose attributes say that it orders such
// writes for scope by itself. It needs a driver for CUDA 11.3 or later.
func FlushWrites(buf Buffer, scope FlushScope) error {
	const op = "flush writes"
	if int(scope) >= len(scopes) {
		return failed(op, invalid("%v is not a scope; use FlushOwner or FlushAllDevices", scope))
	}
	return failed(op, use(buf, func(s span) error { return s.flush(scope) }))
}

func (h home) flush(scope FlushScope) error {
	if needed, err := h.device.needsFlush(scope); err != nil || !needed {
		return err
	}
	return h.run(func() error {
		return cuFlushGPUDirectRDMAWrites.call(flushCurrentContext, uintptr(scopes[scope].value))
	})
}

// Flush is the flush that a helpers.Transport makes. It cannot know which GPU will read the
// data, so it takes the widest scope that this one offers.
func (h home) Flush() error {
	err := h.flush(FlushAllDevices)
	if errors.Is(err, errors.ErrUnsupported) {
		err = h.flush(FlushOwner)
	}
	return failed("flush writes", err)
}

// needsFlush fails if the GPU needs a flush that the host cannot make.
func (d device) needsFlush(scope FlushScope) (bool, error) {
	if err := cuFlushGPUDirectRDMAWrites.available(); err != nil { // a driver that lacks it lacks the attributes too
		return false, err
	}
	ordered, err := d.attribute(deviceWritesOrdering)
	if err != nil || ordered >= scopes[scope].value { // CUDA numbers the two enums alike
		return false, err
	}
	options, err := d.attribute(deviceFlushOptions)
	if err == nil && options&flushFromHost == 0 {
		err = refuse(errors.ErrUnsupported, "this GPU neither orders a device's writes for scope %q nor lets the host flush them; "+
			"receive into host memory, and use CopyToGPU", scope)
	}
	return true, err
}
