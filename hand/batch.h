// The provider path: each function does a whole batch in one call from Go.
// libefa's objects arrive as integers, which spares cgo its pointer checks.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "zz_generated_records.h"

// A queue pair. efa_qp is set only if it takes hints.
struct hand_qp {
	uintptr_t qp, qp_ex, efa_qp;
	int result; // of the last post: 0 or an errno
};

// A completion queue. cq_ex is set only if it is extended, and the rest says which of
// its optional readers exist. The others are null.
struct hand_cq {
	uintptr_t cq, cq_ex, efa_cq;
	uint64_t fields;
	bool sgid, unsolicited;
	ptrdiff_t result; // of the last poll: a count of completions, or a negated errno
};

// These leave their results in the queue, since cgo spends two more calls on a function
// that returns one.
void hand_post_records(struct hand_qp *queue, struct hand_send *batch, size_t n);
void hand_post_requests(struct hand_qp *queue, struct hand_header *header, struct hand_request *batch, size_t n);
void hand_post_segments(struct hand_qp *queue, struct hand_header *header, struct hand_origins *from, uint64_t id,
			struct hand_segment *batch, size_t n);
void hand_post_recvs(struct hand_qp *queue, struct hand_recv *batch, size_t n);
void hand_poll(struct hand_cq *queue, struct hand_completion *dst, size_t n);
