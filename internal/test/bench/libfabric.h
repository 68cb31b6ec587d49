#include <stdbool.h>
#include <stdint.h>

#include "loop.h"

struct endpoint;

// Functions that can fail return a message, or null. The message lasts until the next call.
const char *libfabric_load(const char *path);
uint32_t libfabric_version(void);

// Opens an endpoint of the efa provider whose only peer is itself.
const char *endpoint_open(struct endpoint **out, const char *fabric, const char *domain, struct workload w, const struct offsets *scattered);
// Gets a first write one step further, and reports whether it has completed.
bool endpoint_warm_up(struct endpoint *e);
// Reports whether the endpoint has the card's queues, and has never posted or polled through libefa.
bool endpoint_bypasses_libefa(struct endpoint *e);
// These return nanoseconds, or -1 if a request failed.
int64_t endpoint_post(struct endpoint *e);
int64_t endpoint_reap(struct endpoint *e);
const char *endpoint_close(struct endpoint *e);
