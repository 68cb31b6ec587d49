// The provider path: each function does a whole batch in one call from Go.
// libefa's objects arrive as integers, which spares cgo its pointer checks.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The records of internal/work, as C sees them.

enum hand_kind {
	HAND_SEND = 0,
	HAND_READ = 1,
	HAND_WRITE = 2,
	HAND_IMM = 1 << 4,
	HAND_INLINE = 1 << 5,
	HAND_KIND_MASK = 0x3f,
};

struct hand_buffer {
	uint32_t length, key;
	uint64_t addr;
};

// The first three words of a descriptor.
struct hand_head {
	uint16_t request_id;
	uint8_t kind, phase;
	uint16_t qpn, count;
	uint32_t imm;
	uint16_t ahn;
	uint8_t hints;
	uint32_t qkey, reserved;
};

struct hand_send {
	uint64_t id;
	uintptr_t ah;
	struct hand_head head;
	uint64_t wide_request_id;
	struct hand_buffer buffers[6]; // inline bytes overlay these
};

struct hand_header {
	uintptr_t ah;
	struct hand_head head;
	uint32_t imm_mask;
};

struct hand_request {
	uint64_t id;
	uint32_t unread_op, imm;
	uint64_t unread_route[6];
	uint64_t remote_addr, unread_len;
	uint32_t rkey;
	uint64_t unread_count;
	uint64_t addr;
	uint32_t length, lkey;
	uint64_t unread_sges[4];
};

struct hand_segment {
	int64_t local, remote, len;
};

struct hand_origins {
	uint64_t local, remote, lkey, rkey; // the keys are in the upper halves
};

struct hand_recv {
	uint64_t id;
	uint32_t count;
	uint64_t sges[6]; // three struct ibv_sge
};

struct hand_completion {
	uint64_t id;
	uint32_t status, opcode, flags, vendor_err, byte_len, imm, qpn, src_qpn;
	uint16_t src_ahn;
	uint8_t sgid[16];
	bool has_sgid, unsolicited;
};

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
