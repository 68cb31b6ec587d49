package cuda

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/gpuflush"
	"github.com/efa-go/verbs/internal/sysfs"
)

// Register registers buf with pd. The region's Addr and Len are buf's own, which need
// no alignment, and its Bytes is nil. It keeps buf reachable, as its Owner, until Close.
//
// Register exports buf's pages as a dma-buf. If that fails it registers the bare
// pointer, which takes AWS's own EFA driver with its peer-memory support. If both fail,
// the error gives and matches both reasons. An empty buffer, a host pointer and managed
// memory are refused.
//
// The dma-buf is mapped over PCIe only if pd's device and the GPU share a PCI bridge, as
// the devices of [efa.DevicesForGPU] do on instances that have PCI switches.
//
// Where CUDA allows it, the allocation gets CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, so that
// a plain cudaMemcpy into it has finished when it returns.
func Register(pd *efa.PD, buf Buffer, access efa.AccessFlags) (mr *efa.MR, err error) {
	err = use(buf, func(s span) (err error) {
		if err = s.syncMemops(); err != nil {
			return err
		}
		if mr, err = s.register(pd, access, buf); err != nil {
			return err
		}
		gpuflush.Set(mr, s.home)
		if mem, ours := allocationOf(buf); ours {
			mem.addRegion(mr)
		}
		return nil
	})
	return mr, failed("register GPU memory", err)
}

func (s span) syncMemops() error {
	on := uint32(1)
	err := s.run(func() error {
		return cuPointerSetAttribute.call(uintptr(unsafe.Pointer(&on)), uintptr(pointerSyncMemops), s.ptr)
	})
	if s.context == 0 && isResult(err, notSupported, invalidValue) { // mapped segments have no such attribute
		return nil
	}
	return err
}

func (s span) register(pd *efa.PD, access efa.AccessFlags, owner Buffer) (*efa.MR, error) {
	mr, dmaBufErr := s.registerDMABuf(pd, access, owner)
	if dmaBufErr == nil {
		return mr, nil
	}
	mr, pointerErr := pd.RegMRAddr(s.ptr, int(s.length), access, owner)
	if pointerErr == nil || errors.Is(pointerErr, efa.ErrClosed) {
		return mr, pointerErr
	}
	err := fmt.Errorf("as a dma-buf: %w; as a bare pointer: %w", dmaBufErr, pointerErr)
	if errors.Is(pointerErr, syscall.EFAULT) { // any other refusal is not about GPUs, and has its own advice
		err = fmt.Errorf("%w; fix the first, or install the EFA driver from AWS's EFA installer, which takes bare GPU pointers", err)
	}
	return nil, err
}

func (s span) registerDMABuf(pd *efa.PD, access efa.AccessFlags, owner Buffer) (*efa.MR, error) {
	pages := s.pages()
	overPCIe, err := s.device.sharesBridge(pd.Context().Name())
	if err != nil {
		return nil, err
	}
	file, err := pages.export(overPCIe)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return pd.RegDMABufMR(int(file.Fd()), uint64(s.ptr-pages.ptr), int(s.length), uint64(s.ptr), access, owner)
}

// sharesBridge reports whether sysfs shows one PCI bridge above both d and an RDMA device.
// Where a GPU also has a link to the CPU, only such a device can use its PCIe mapping: any
// other registers it without an error, and then its transfers fail.
func (d device) sharesBridge(rdmaDevice string) (bool, error) {
	text, err := d.text(cuDeviceGetPCIBusId)
	if err != nil {
		return false, err
	}
	address, err := sysfs.ParseAddress(text)
	if err != nil {
		return false, err
	}
	gpu, found := sysfs.Root().Function(address)
	card := sysfs.Root().RDMADevice(rdmaDevice).PCI
	return found && card != nil && sysfs.ShareBridge(gpu, *card), nil
}

// DMABufFD exports length bytes of GPU memory at ptr as a dma-buf
// (cuMemGetHandleForAddressRange), whose offset 0 is ptr. Both must be multiples of
// the host's page size. The caller closes the file, and keeps the memory allocated
// while anything made from the file is open. [Register] does all that itself.
//
// It cannot know which device will use the file, and asks for the PCIe mapping where the
// GPU offers one. On such a GPU, register the file only with a device under the same PCI bridge.
func DMABufFD(ptr uintptr, length int) (*os.File, error) {
	const op = "export dma-buf"
	s, err := locate(ptr, length)
	if err != nil {
		return nil, failed(op, err)
	}
	if pages := s.pages(); pages != s {
		return nil, failed(op, invalid("%d bytes at %#x are not whole pages of %d; export %d bytes at %#x, or let Register do it",
			length, ptr, pageSize, pages.length, pages.ptr))
	}
	file, err := s.export(true)
	return file, failed(op, err)
}

// export makes a dma-buf of s, which is whole pages.
func (s span) export(overPCIe bool) (*os.File, error) {
	if err := s.device.canExport(); err != nil {
		return nil, err
	}
	var file *os.File
	err := s.run(func() (err error) {
		if overPCIe {
			file, err = s.handle(mapOverPCIe)
		}
		// A GPU whose only link is PCIe refuses the flag.
		if !overPCIe || isResult(err, invalidValue, notSupported) {
			file, err = s.handle(0)
		}
		if isResult(err, invalidValue, notSupported) {
			return fmt.Errorf("%w; the buffer's pages must lie within memory from cuda.Alloc, cudaMalloc or cuMemMap, all of it mapped", err)
		}
		return err
	})
	if err != nil {
		file.Close() // nil unless only restoring the context failed
		return nil, err
	}
	return file, nil
}

func (s span) handle(flags uintptr) (*os.File, error) {
	var fd int32
	if err := cuMemGetHandleForAddressRange.call(uintptr(unsafe.Pointer(&fd)), s.ptr, s.length, handleDMABuf, flags); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "dma-buf"), nil
}

func (d device) canExport() error {
	if err := cuMemGetHandleForAddressRange.available(); err != nil {
		return err
	}
	has, err := d.attribute(deviceHasDMABuf)
	if err == nil && has == 0 {
		return refuse(errors.ErrUnsupported,
			"this GPU exports no dma-buf; that takes a data-center GPU, NVIDIA's open kernel modules and Linux 5.16 or later")
	}
	return err
}
