#include <stdbool.h>
#include <stdint.h>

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

struct loop;

// scattered has the offsets of each of a round's ids. Returns null with errno set.
struct loop *loop_open(const char *device, struct workload w, const struct offsets *scattered);
// These return nanoseconds, or -1 if a request failed.
int64_t loop_post(struct loop *l);
int64_t loop_reap(struct loop *l);
void loop_close(struct loop *l);
