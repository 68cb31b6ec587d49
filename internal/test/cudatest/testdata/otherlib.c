// Plays another CUDA library in the process, which owns memory and contexts of its own.
// It uses only the driver's API, so it runs on a real GPU as on the stand-in.
#include "driver.h"

#define TRY(call) do { CUresult result = (call); if (result) return result; } while (0)

enum kind { DEVICE, MANAGED, HOST, SEGMENTS };
enum { MAPPED = 2, RESERVED = 3 }; // segments

// otherlib_enter retains a GPU's primary context until otherlib_release, and makes it current
// until otherlib_pop.
CUresult otherlib_enter(int gpu) {
	CUdevice dev;
	CUcontext ctx;
	TRY(cuInit(0));
	TRY(cuDeviceGet(&dev, gpu));
	TRY(cuDevicePrimaryCtxRetain(&ctx, dev));
	return cuCtxPushCurrent(ctx);
}

CUresult otherlib_release(int gpu) {
	CUdevice dev;
	TRY(cuDeviceGet(&dev, gpu));
	return cuDevicePrimaryCtxRelease(dev);
}

CUresult otherlib_pop(void) {
	CUcontext ctx;
	return cuCtxPopCurrent(&ctx);
}

CUresult otherlib_current(CUcontext *ctx) { return cuCtxGetCurrent(ctx); }

CUresult otherlib_read(void *host, CUdeviceptr ptr, size_t size) { return cuMemcpyDtoH(host, ptr, size); }

CUresult otherlib_sync_memops(CUdeviceptr ptr, unsigned *on) {
	return cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_SYNC_MEMOPS}, (void *[]){on}, ptr);
}

// map_segments maps two segments of the least size at the start of a larger reservation.
static CUresult map_segments(int gpu, CUdeviceptr *ptr, size_t *size) {
	CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
	prop.location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu};
	prop.allocFlags.gpuDirectRDMACapable = 1;
	size_t each;
	TRY(cuMemGetAllocationGranularity(&each, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	TRY(cuMemAddressReserve(ptr, RESERVED * each, 0, 0, 0));
	for (*size = 0; *size < MAPPED * each; *size += each) {
		CUmemGenericAllocationHandle segment;
		TRY(cuMemCreate(&segment, each, &prop, 0));
		TRY(cuMemMap(*ptr + *size, each, 0, segment, 0));
		TRY(cuMemRelease(segment));
	}
	return cuMemSetAccess(*ptr, *size, &(CUmemAccessDesc){prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
}

CUresult otherlib_alloc(enum kind kind, int gpu, CUdeviceptr *ptr, size_t *size) {
	switch (kind) {
	case DEVICE: return cuMemAlloc(ptr, *size);
	case MANAGED: return cuMemAllocManaged(ptr, *size, CU_MEM_ATTACH_GLOBAL);
	case HOST: return cuMemAllocHost((void **)ptr, *size);
	default: return map_segments(gpu, ptr, size);
	}
}

CUresult otherlib_free(enum kind kind, CUdeviceptr ptr, size_t size) {
	if (kind != SEGMENTS)
		return kind == HOST ? cuMemFreeHost((void *)ptr) : cuMemFree(ptr);
	TRY(cuMemUnmap(ptr, size));
	return cuMemAddressFree(ptr, size / MAPPED * RESERVED);
}
