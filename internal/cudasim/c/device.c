// The stand-in's GPUs, contexts and errors, and its controls.
#include "standin.h"

#include <limits.h>
#include <sys/ioctl.h>

#define FLUSH_GPU_IOCTL 0xefa51301u // which efasim's shim takes

struct state state;
int gpus;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool started;
static char addresses[MAX_GPUS][32];
static struct CUctx_st primary[MAX_GPUS];
static __thread CUcontext stack[16];
static __thread size_t depth;
static char failing[64];
static CUresult failure;

// A CUdevice is a handle, so here it differs from the ordinal.
enum { FIRST_HANDLE = 40 };
int ordinal_of(CUdevice dev) { return dev - FIRST_HANDLE; }
bool is_gpu(CUdevice dev) { return ordinal_of(dev) >= 0 && ordinal_of(dev) < gpus; }

CUcontext current(void) { return depth && stack[depth - 1]->retained ? stack[depth - 1] : NULL; }

CUresult enter(const char *function) {
	REQUIRE(started, NOT_INITIALIZED);
	if (strcmp(function, failing))
		return CUDA_SUCCESS;
	failing[0] = 0;
	return failure;
}

static long *field(const char *name) {
#define FIELD(f) if (!strcmp(name, #f)) return &state.f
	FIELD(no_dmabuf); FIELD(no_peer_memory); FIELD(pcie_mapping); FIELD(no_host_flush); FIELD(ordering);
	FIELD(contexts); FIELD(pushed); FIELD(allocations);
	FIELD(owner_flushes); FIELD(all_flushes); FIELD(flushed_gpu); FIELD(pcie_exports);
	fprintf(stderr, "stand-in libcuda: no field %s\n", name);
	abort();
}

long standin_get(const char *name) {
	LOCK;
	return strcmp(name, "exports") ? *field(name) : live_exports();
}

void standin_set(const char *name, long value) {
	LOCK;
	*field(name) = value;
	apply_peer_memory();
}

// standin_fail makes the next call of a symbol fail.
void standin_fail(const char *symbol, CUresult with) {
	LOCK;
	snprintf(failing, sizeof failing, "%s", symbol);
	failure = with;
}

static CUresult describe(CUresult code, const char **name, const char **text) {
	switch ((int)code) {
#define CASE(c, t) case CUDA_ERROR_##c: *name = "CUDA_ERROR_" #c; *text = t; return CUDA_SUCCESS
	CASE(INVALID_VALUE, "bad argument");
	CASE(OUT_OF_MEMORY, "memory is full");
	CASE(NOT_INITIALIZED, "not started");
	CASE(NO_DEVICE, "nothing is visible");
	CASE(INVALID_DEVICE, "bad device");
	CASE(INVALID_CONTEXT, "bad context");
	CASE(OPERATING_SYSTEM, "a system call failed");
	CASE(NOT_SUPPORTED, "not possible here");
	CASE(UNKNOWN, "no reason");
	}
	*name = *text = NULL;
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name) { return describe(code, name, &(const char *){0}); }
CUresult cuGetErrorString(CUresult code, const char **text) { return describe(code, &(const char *){0}, text); }

// open_gpu_list returns a file of PCI addresses, or NULL.
static FILE *open_gpu_list(void) {
	static char fallback[] = DEFAULT_GPUS " ";
	char path[PATH_MAX];
	const char *fabric = getenv("EFASIM_FABRIC");
	FILE *list = NULL;
	if (fabric && snprintf(path, sizeof path, "%s/gpus", fabric) < (int)sizeof path)
		list = fopen(path, "re");
	return list ? list : fmemopen(fallback, strlen(fallback), "r");
}

// find_gpus numbers the GPUs that CUDA_VISIBLE_DEVICES names, up to its first entry that is no GPU's index.
static void find_gpus(void) {
	char all[MAX_GPUS][sizeof *addresses];
	int count = 0;
	FILE *list = open_gpu_list();
	while (list && count < MAX_GPUS && fscanf(list, "%31s", all[count]) == 1)
		count++;
	if (list)
		fclose(list);
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	for (gpus = 0; gpus < count; gpus++) {
		long index = gpus;
		if (visible) {
			char *end;
			index = strtol(visible, &end, 10);
			if (end == visible || index < 0 || index >= count)
				break;
			visible = end + strspn(end, " ,");
		}
		strcpy(addresses[gpus], all[index]);
		primary[gpus].gpu = gpus;
	}
}

CUresult cuInit(unsigned flags) {
	LOCK;
	REQUIRE(!flags, INVALID_VALUE);
	find_gpus();
	REQUIRE(gpus, NO_DEVICE);
	started = true;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
	ENTER;
	find_gpus(); // the process may have started another fabric
	*count = gpus;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *dev, int ordinal) {
	ENTER;
	REQUIRE(ordinal >= 0 && ordinal < gpus, INVALID_DEVICE);
	*dev = FIRST_HANDLE + ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice dev) {
	ENTER;
	REQUIRE(is_gpu(dev), INVALID_DEVICE);
	snprintf(name, size, "Stand-in GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice dev) {
	ENTER;
	REQUIRE(is_gpu(dev), INVALID_DEVICE);
	snprintf(id, size, "%s", addresses[ordinal_of(dev)]);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice dev) {
	ENTER;
	REQUIRE(is_gpu(dev), INVALID_DEVICE);
	if (which == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED && DRIVER >= 11070)
		*value = !state.no_dmabuf;
	else if (which == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING && DRIVER >= 11030)
		*value = (int[]){CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
			CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES}[state.ordering];
	else if (which == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS && DRIVER >= 11030)
		*value = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_MEMOPS |
			(state.no_host_flush ? 0 : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
	else
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev) {
	ENTER;
	REQUIRE(is_gpu(dev), INVALID_DEVICE);
	*ctx = &primary[ordinal_of(dev)];
	(*ctx)->retained++;
	state.contexts++;
	return CUDA_SUCCESS;
}

#if DRIVER >= 11000
// The last release resets the context, and its memory goes with it.
CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
	ENTER;
	REQUIRE(is_gpu(dev), INVALID_DEVICE);
	CUcontext ctx = &primary[ordinal_of(dev)];
	REQUIRE(ctx->retained, INVALID_CONTEXT);
	state.contexts--;
	if (!--ctx->retained)
		free_all_in(ctx);
	return CUDA_SUCCESS;
}
#endif

CUresult cuCtxPushCurrent(CUcontext ctx) {
	ENTER;
	REQUIRE(ctx >= primary && ctx < primary + MAX_GPUS && ctx->retained, INVALID_CONTEXT);
	REQUIRE(depth < sizeof stack / sizeof *stack, OUT_OF_MEMORY);
	stack[depth++] = ctx;
	state.pushed++;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *ctx) {
	ENTER;
	REQUIRE(depth, INVALID_CONTEXT);
	*ctx = stack[--depth];
	state.pushed--;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *ctx) {
	ENTER;
	*ctx = depth ? stack[depth - 1] : NULL;
	return CUDA_SUCCESS;
}

#if DRIVER >= 11030
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) {
	ENTER_CONTEXT;
	REQUIRE(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, INVALID_VALUE);
	REQUIRE(!state.no_host_flush, NOT_SUPPORTED);
	if (scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER)
		state.owner_flushes++;
	else if (scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES)
		state.all_flushes++;
	else
		return CUDA_ERROR_INVALID_VALUE;
	state.flushed_gpu = current()->gpu;
	ioctl(-1, FLUSH_GPU_IOCTL, state.flushed_gpu); // fails only outside a fabric, where no write is held
	return CUDA_SUCCESS;
}
#endif
