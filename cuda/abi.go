package cuda

// This file is all that the package knows of cuda.h. A test holds each constant to
// the name in its comment, and each symbol to what the header makes of the
// variable's name.

// result is a CUresult.
type result int32

const (
	success          result = 0   // CUDA_SUCCESS
	invalidValue     result = 1   // CUDA_ERROR_INVALID_VALUE
	outOfMemory      result = 2   // CUDA_ERROR_OUT_OF_MEMORY
	stubLibrary      result = 34  // CUDA_ERROR_STUB_LIBRARY
	needsNewerDriver result = 36  // CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER
	noDevice         result = 100 // CUDA_ERROR_NO_DEVICE
	notSupported     result = 801 // CUDA_ERROR_NOT_SUPPORTED
	systemNotReady   result = 802 // CUDA_ERROR_SYSTEM_NOT_READY
	driverMismatch   result = 803 // CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
)

// pointerAttribute is a CUpointer_attribute.
type pointerAttribute uint32

const (
	pointerContext    pointerAttribute = 1  // CU_POINTER_ATTRIBUTE_CONTEXT
	pointerMemoryType pointerAttribute = 2  // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
	pointerSyncMemops pointerAttribute = 6  // CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
	pointerIsManaged  pointerAttribute = 8  // CU_POINTER_ATTRIBUTE_IS_MANAGED
	pointerOrdinal    pointerAttribute = 9  // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
	pointerRangeStart pointerAttribute = 11 // CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
	pointerRangeSize  pointerAttribute = 12 // CU_POINTER_ATTRIBUTE_RANGE_SIZE
)

// deviceAttribute is a CUdevice_attribute.
type deviceAttribute uint32

const (
	deviceFlushOptions   deviceAttribute = 117 // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
	deviceWritesOrdering deviceAttribute = 118 // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING
	deviceHasDMABuf      deviceAttribute = 124 // CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED
)

const (
	memoryTypeDevice    = 2   // CU_MEMORYTYPE_DEVICE
	handleDMABuf        = 1   // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
	mapOverPCIe         = 1   // CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE
	flushFromHost       = 1   // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
	flushCurrentContext = 0   // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX
	flushToOwner        = 100 // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
	flushToAllDevices   = 200 // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
)

// baseline is the oldest CUDA whose driver the package takes.
const baseline = "11.0"

var (
	cuInit                        = declare("cuInit", baseline)
	cuGetErrorName                = declare("cuGetErrorName", baseline)
	cuGetErrorString              = declare("cuGetErrorString", baseline)
	cuDeviceGetCount              = declare("cuDeviceGetCount", baseline)
	cuDeviceGet                   = declare("cuDeviceGet", baseline)
	cuDeviceGetName               = declare("cuDeviceGetName", baseline)
	cuDeviceGetPCIBusId           = declare("cuDeviceGetPCIBusId", baseline) //nolint:revive // CUDA's spelling
	cuDeviceGetAttribute          = declare("cuDeviceGetAttribute", baseline)
	cuDevicePrimaryCtxRetain      = declare("cuDevicePrimaryCtxRetain", baseline)
	cuDevicePrimaryCtxRelease     = declare("cuDevicePrimaryCtxRelease_v2", baseline)
	cuCtxPushCurrent              = declare("cuCtxPushCurrent_v2", baseline)
	cuCtxPopCurrent               = declare("cuCtxPopCurrent_v2", baseline)
	cuPointerGetAttributes        = declare("cuPointerGetAttributes", baseline)
	cuPointerSetAttribute         = declare("cuPointerSetAttribute", baseline)
	cuMemAlloc                    = declare("cuMemAlloc_v2", baseline)
	cuMemFree                     = declare("cuMemFree_v2", baseline)
	cuMemsetD8                    = declare("cuMemsetD8_v2", baseline)
	cuMemcpyHtoD                  = declare("cuMemcpyHtoD_v2", baseline)
	cuMemcpyDtoH                  = declare("cuMemcpyDtoH_v2", baseline)
	cuStreamSynchronize           = declare("cuStreamSynchronize", baseline)
	cuFlushGPUDirectRDMAWrites    = declare("cuFlushGPUDirectRDMAWrites", "11.3")
	cuMemGetHandleForAddressRange = declare("cuMemGetHandleForAddressRange", "11.7")
)
