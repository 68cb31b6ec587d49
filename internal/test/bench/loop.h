#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum { MAX_BATCH = 32, MAX_PER_QP = 2048 };

enum op { OP_WRITE, OP_READ, OP_SEND_RECV, OP_INLINE, OP_EMPTY_POLL };

struct offsets {
	uint32_t source, target;
};

struct workload {
	enum op op;
	int batch, qps, depth, per_qp, cq_entries, buffer_size, message_size, inline_size;
	uint32_t qkey;
	bool thread_domain;
};

static inline int64_t now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

struct loop;

// scattered has the offsets of each of a round's ids. Returns null with errno set.
struct loop *loop_open(const char *device, struct workload w, const struct offsets *scattered);
// These return nanoseconds, or -1 if a request failed.
int64_t loop_post(struct loop *l);
int64_t loop_reap(struct loop *l);
void loop_close(struct loop *l);
