// A stand-in for libcuda.so.1, with the fabric's GPUs and no kernels. It refuses what NVIDIA
// documents as wrong, and takes the least helpful reading of what it leaves open.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

// DRIVER is the CUDA release to play, as 1000 * major + 10 * minor.
#ifndef DRIVER
#define DRIVER 13000
#endif

// DEFAULT_GPUS lists the PCI addresses of the GPUs to show where no fabric has any.
#ifndef DEFAULT_GPUS
#define DEFAULT_GPUS ""
#endif

enum { MAX_GPUS = 64 };

struct CUctx_st {
	int gpu, retained;
};

// What the tests set and read through standin_set and standin_get.
struct state {
	long no_dmabuf, no_peer_memory, pcie_mapping, no_host_flush, ordering;
	long contexts, pushed, allocations, owner_flushes, all_flushes, flushed_gpu, pcie_exports;
};

#pragma GCC visibility push(hidden)
extern struct state state;
extern int gpus;
extern pthread_mutex_t lock;
CUresult enter(const char *function);
CUcontext current(void);
bool is_gpu(CUdevice dev);
int ordinal_of(CUdevice dev);
void free_all_in(CUcontext ctx);
void apply_peer_memory(void);
long live_exports(void);
#pragma GCC visibility pop

static inline void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

#define REQUIRE(condition, error) do { if (!(condition)) return CUDA_ERROR_##error; } while (0)
#define LOCK pthread_mutex_t *held __attribute__((cleanup(unlock))) = &lock; pthread_mutex_lock(held)

// ENTER starts a driver call, and ENTER_CONTEXT one that needs a current context.
#define ENTER LOCK; CUresult refused = enter(__func__); if (refused) return refused
#define ENTER_CONTEXT ENTER; REQUIRE(current(), INVALID_CONTEXT)
