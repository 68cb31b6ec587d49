// The stand-in's memory. It lies in memfds, which the emulator takes as dma-bufs, and
// knows by their names as a GPU's.
//
// Each block is mapped twice: at its device address, which the emulator reaches only
// while peer memory is on, and at a shadow address for the driver's own copies.
//
// A dma-buf starts at the exported address, and a memfd cannot be a view of another. So
// an export moves its pages into a memfd of their own, and a range that overlaps a
// dma-buf still in use is refused unless it is a prefix of that one. A real GPU has no
// such limit.
#include "standin.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())
#define CAPACITY ((size_t)16 << 30)
#define GRANULE ((size_t)2 << 20)
#define MISALIGNMENT 512 // cuMemAlloc promises no page
#define GARBAGE 0xa5     // nor zeroes

enum kind { DEVICE, MANAGED, HOST, RESERVED };

struct export {
	struct export *next;
	CUdeviceptr start;
	size_t size;
	int fd;
};

struct block {
	struct block *next;
	enum kind kind;
	CUcontext ctx; // none if RESERVED
	int gpu;
	CUdeviceptr base, start; // of the mapping, and of the allocation within it
	size_t length, size;     // likewise
	size_t mapped, usable;   // bytes from start on that have memory, and access too
	char *shadow;
	bool sync_memops;
	struct export *exports;
};

// A write to a block lands only when the stream is synchronized or a block is read or
// freed, unless the block has SYNC_MEMOPS.
struct write {
	struct write *next;
	char *to, *bytes;
	size_t size;
	unsigned char fill; // if there are no bytes
};

struct segment {
	size_t size;
	int gpu;
};

static struct block *blocks;
static struct write *pending;

static void land(struct write *w) {
	if (!w)
		return;
	land(w->next); // the older ones
	if (w->bytes)
		memcpy(w->to, w->bytes, w->size);
	else
		memset(w->to, w->fill, w->size);
	free(w->bytes);
	free(w);
}

static void land_all(void) {
	land(pending);
	pending = NULL;
}

static int protection(const struct block *b) {
	return b->kind == HOST || b->kind == MANAGED || !state.no_peer_memory ? PROT_READ | PROT_WRITE : PROT_NONE;
}

void apply_peer_memory(void) {
	for (struct block *b = blocks; b; b = b->next)
		mprotect((void *)b->base, b->kind == RESERVED ? b->mapped : b->length, protection(b));
}

// back puts a new memfd with the given contents, or none, under a range, and returns it.
static int back(struct block *b, CUdeviceptr start, size_t size, const char *contents) {
	char name[64] = "stand-in-host";
	if (b->kind == DEVICE || b->kind == RESERVED)
		snprintf(name, sizeof name, "efasim-gpu-%d-%llx", b->gpu, start);
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd < 0)
		return -1;
	bool ok = !ftruncate(fd, size);
	for (ssize_t done = 0, n = 0; ok && contents && (size_t)done < size; done += n)
		ok = (n = pwrite(fd, contents + done, size - done, done)) > 0;
	if (ok && mmap((void *)start, size, protection(b), MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED &&
	    mmap(b->shadow + (start - b->base), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED)
		return fd;
	close(fd);
	return -1;
}

static struct block *reserve(enum kind kind, size_t size, size_t padding) {
	size_t length = (padding + size + PAGE - 1) / PAGE * PAGE;
	char *base = mmap(NULL, 2 * length + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (base == MAP_FAILED)
		return NULL;
	struct block *b = malloc(sizeof *b);
	*b = (struct block){.next = blocks, .kind = kind, .base = (CUdeviceptr)base, .start = (CUdeviceptr)base + padding,
		.length = length, .size = size, .shadow = base + length + PAGE};
	state.allocations++;
	return blocks = b;
}

static void drop_export(struct export **link) {
	struct export *e = *link;
	*link = e->next;
	close(e->fd);
	free(e);
}

static void destroy(struct block *b) {
	struct block **link = &blocks;
	while (*link != b)
		link = &(*link)->next;
	*link = b->next;
	land_all();
	while (b->exports)
		drop_export(&b->exports);
	munmap((void *)b->base, 2 * b->length + PAGE);
	free(b);
}

// These blocks stay in the count of allocations, as nobody freed them.
void free_all_in(CUcontext ctx) {
	for (struct block *b = blocks, *next; b; b = next) {
		next = b->next;
		if (b->ctx == ctx)
			destroy(b);
	}
}

static struct block *find(CUdeviceptr ptr) {
	struct block *b = blocks;
	while (b && ptr - b->start >= b->size)
		b = b->next;
	return b;
}

// reach finds the block that has all of a range, for the current context's GPU.
static CUresult reach(struct block **out, CUdeviceptr ptr, size_t size) {
	struct block *b = *out = find(ptr);
	REQUIRE(b && size && ptr - b->start < b->usable && size <= b->usable - (ptr - b->start), INVALID_VALUE);
	REQUIRE(b->gpu == current()->gpu, INVALID_CONTEXT);
	return CUDA_SUCCESS;
}

#define REACH(b, ptr, size) struct block *b; if ((refused = reach(&b, ptr, size))) return refused

static CUresult allocate(CUdeviceptr *ptr, size_t size, enum kind kind) {
	REQUIRE(size, INVALID_VALUE);
	REQUIRE(size <= CAPACITY, OUT_OF_MEMORY);
	struct block *b = reserve(kind, size, MISALIGNMENT);
	REQUIRE(b, OUT_OF_MEMORY);
	b->gpu = current()->gpu;
	int fd = back(b, b->base, b->length, NULL);
	if (fd < 0) {
		destroy(b);
		state.allocations--;
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	close(fd);
	memset(b->shadow, GARBAGE, b->length);
	b->ctx = current();
	b->mapped = b->usable = size;
	*ptr = b->start;
	return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr ptr, enum kind kind, enum kind other) {
	struct block *b = find(ptr);
	REQUIRE(b && b->start == ptr && (b->kind == kind || b->kind == other), INVALID_VALUE);
	destroy(b);
	state.allocations--;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *ptr, size_t size) {
	ENTER_CONTEXT;
	return allocate(ptr, size, DEVICE);
}

CUresult cuMemAllocManaged(CUdeviceptr *ptr, size_t size, unsigned flags) {
	ENTER_CONTEXT;
	REQUIRE(flags == CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
	return allocate(ptr, size, MANAGED);
}

CUresult cuMemAllocHost(void **host, size_t size) {
	ENTER_CONTEXT;
	CUdeviceptr ptr = 0;
	CUresult result = allocate(&ptr, size, HOST);
	*host = (void *)ptr;
	return result;
}

CUresult cuMemFree(CUdeviceptr ptr) {
	ENTER_CONTEXT;
	return release(ptr, DEVICE, MANAGED);
}

CUresult cuMemFreeHost(void *host) {
	ENTER_CONTEXT;
	return release((CUdeviceptr)host, HOST, HOST);
}

static bool on_gpu(CUmemLocation at) { return at.type == CU_MEM_LOCATION_TYPE_DEVICE && at.id >= 0 && at.id < gpus; }

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags flags) {
	ENTER;
	REQUIRE(on_gpu(prop->location) && flags == CU_MEM_ALLOC_GRANULARITY_MINIMUM, INVALID_VALUE);
	*size = GRANULE;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
	ENTER;
	REQUIRE(size && size % GRANULE == 0 && !alignment && !hint && !flags, INVALID_VALUE);
	struct block *b = reserve(RESERVED, size, 0);
	REQUIRE(b, OUT_OF_MEMORY);
	*ptr = b->start;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
	ENTER;
	struct block *b = find(ptr);
	REQUIRE(b && b->size == size && !b->mapped, INVALID_VALUE);
	return release(ptr, RESERVED, RESERVED);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop, unsigned long long flags) {
	ENTER;
	REQUIRE(size && size % GRANULE == 0 && !flags && on_gpu(prop->location), INVALID_VALUE);
	REQUIRE(prop->type == CU_MEM_ALLOCATION_TYPE_PINNED && prop->allocFlags.gpuDirectRDMACapable, NOT_SUPPORTED);
	struct segment *s = malloc(sizeof *s);
	*s = (struct segment){size, prop->location.id};
	*handle = (CUmemGenericAllocationHandle)s;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
	ENTER;
	free((struct segment *)handle);
	return CUDA_SUCCESS;
}

// Segments are mapped in ascending order, and unmapped all at once.
CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
	ENTER;
	struct segment *s = (struct segment *)handle;
	struct block *b = find(ptr);
	REQUIRE(b && b->kind == RESERVED && size == s->size && size <= b->size - b->mapped && !offset && !flags, INVALID_VALUE);
	REQUIRE(ptr == b->start + b->mapped && (!b->mapped || b->gpu == s->gpu), NOT_SUPPORTED);
	b->gpu = s->gpu;
	int fd = back(b, ptr, size, NULL);
	REQUIRE(fd >= 0, OUT_OF_MEMORY);
	close(fd);
	b->mapped += size;
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *access, size_t count) {
	ENTER;
	struct block *b = find(ptr);
	REQUIRE(b && b->start == ptr && size == b->mapped && count == 1 && on_gpu(access->location), INVALID_VALUE);
	REQUIRE(access->location.id == b->gpu && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, NOT_SUPPORTED);
	b->usable = size;
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
	ENTER;
	struct block *b = find(ptr);
	REQUIRE(b && b->kind == RESERVED && b->start == ptr && size == b->mapped, INVALID_VALUE);
	b->mapped = b->usable = 0;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **out, CUdeviceptr ptr) {
	ENTER;
	struct block none = {0}, *b = find(ptr);
	if (!b || ptr - b->start >= b->mapped)
		b = &none;
	unsigned type = b == &none ? 0 : b->kind == HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
	for (unsigned i = 0; i < count; i++) {
		switch ((int)which[i]) {
		case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)out[i] = b->ctx; break;
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)out[i] = type; break;
		case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: *(unsigned *)out[i] = b->sync_memops; break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)out[i] = b->kind == MANAGED; break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)out[i] = b->gpu; break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)out[i] = b->start; break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)out[i] = b->size; break;
		default: return CUDA_ERROR_INVALID_VALUE;
		}
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute which, CUdeviceptr ptr) {
	ENTER_CONTEXT;
	REQUIRE(which == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE);
	REACH(b, ptr, 1);
	REQUIRE(b->kind != RESERVED, NOT_SUPPORTED);
	land_all();
	b->sync_memops = *(const unsigned *)value;
	return CUDA_SUCCESS;
}

static void queue(struct block *b, CUdeviceptr ptr, size_t size, const void *bytes, unsigned char fill) {
	struct write *w = malloc(sizeof *w);
	*w = (struct write){pending, b->shadow + (ptr - b->base), bytes ? memcpy(malloc(size), bytes, size) : NULL, size, fill};
	pending = w;
	if (b->sync_memops)
		land_all();
}

CUresult cuMemsetD8(CUdeviceptr ptr, unsigned char value, size_t size) {
	ENTER_CONTEXT;
	REACH(b, ptr, size);
	queue(b, ptr, size, NULL, value);
	return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr ptr, const void *host, size_t size) {
	ENTER_CONTEXT;
	REACH(b, ptr, size);
	queue(b, ptr, size, host, 0);
	return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *host, CUdeviceptr ptr, size_t size) {
	ENTER_CONTEXT;
	REACH(b, ptr, size);
	land_all();
	memcpy(host, b->shadow + (ptr - b->base), size);
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
	ENTER_CONTEXT;
	REQUIRE(!stream, INVALID_VALUE);
	land_all();
	return CUDA_SUCCESS;
}

// Each descriptor handed out holds a shared lock, which lasts as long as any copy of it,
// the emulator's included.
static bool in_use(const struct export *e) { return flock(e->fd, LOCK_EX | LOCK_NB) || flock(e->fd, LOCK_UN); }

long live_exports(void) {
	long count = 0;
	for (struct block *b = blocks; b; b = b->next)
		for (struct export *e = b->exports; e; e = e->next)
			count += in_use(e);
	return count;
}

#if DRIVER >= 11070
static CUresult hand_out(const struct export *e, int *fd) {
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", e->fd);
	REQUIRE((*fd = open(path, O_RDWR | O_CLOEXEC)) >= 0 && !flock(*fd, LOCK_SH), OPERATING_SYSTEM);
	return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr ptr, size_t size, CUmemRangeHandleType type, unsigned long long flags) {
	ENTER_CONTEXT;
	REQUIRE(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && ptr % PAGE == 0 && size % PAGE == 0, INVALID_VALUE);
	REQUIRE(!flags || flags == CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, INVALID_VALUE);
	REQUIRE(!state.no_dmabuf && (!flags || state.pcie_mapping), NOT_SUPPORTED);
	REACH(b, ptr, size);
	REQUIRE(b->kind == DEVICE || b->kind == RESERVED, INVALID_VALUE);
	state.pcie_exports += !!flags;
	for (struct export **link = &b->exports, *e; (e = *link);) {
		if (e->start + e->size <= ptr || ptr + size <= e->start) {
			link = &e->next;
		} else if (in_use(e)) {
			REQUIRE(e->start == ptr && size <= e->size, NOT_SUPPORTED);
			return hand_out(e, fd);
		} else {
			drop_export(link);
		}
	}
	int own = back(b, ptr, size, b->shadow + (ptr - b->base));
	REQUIRE(own >= 0, OPERATING_SYSTEM);
	struct export *e = malloc(sizeof *e);
	*e = (struct export){b->exports, ptr, size, own};
	return hand_out(b->exports = e, fd);
}
#endif
