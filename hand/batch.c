//go:build linux && cgo && (amd64 || arm64)

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "batch.h"
#include "zz_generated_verbs.h"

// How many of libibverbs' own records are built on the stack at a time.
enum { CHUNK = 64 };

_Static_assert(sizeof(((struct hand_recv *)0)->sges) == 3 * sizeof(struct ibv_sge), "a receive holds three SGEs");

static inline struct ibv_qp_ex *start_batch(struct hand_qp *queue)
{
	struct ibv_qp_ex *qp = (struct ibv_qp_ex *)queue->qp_ex;

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static inline void begin_request(struct ibv_qp_ex *qp, uint8_t kind, uint64_t id, uint32_t imm, uint32_t rkey, uint64_t remote)
{
	qp->wr_id = id;
	switch (kind & HAND_KIND_MASK & ~HAND_INLINE) {
	case HAND_WRITE:
		ibv_wr_rdma_write(qp, rkey, remote);
		break;
	case HAND_WRITE | HAND_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, remote, htobe32(imm));
		break;
	case HAND_READ:
		ibv_wr_rdma_read(qp, rkey, remote);
		break;
	case HAND_SEND:
		ibv_wr_send(qp);
		break;
	default:
		ibv_wr_send_imm(qp, htobe32(imm));
		break;
	}
}

static inline void end_request(struct hand_qp *queue, struct ibv_qp_ex *qp, uintptr_t ah, const struct hand_head *head)
{
	ibv_wr_set_ud_addr(qp, (struct ibv_ah *)ah, head->qpn, head->qkey);
	if (head->hints)
		efadv_wr_set_processing_hints((struct efadv_qp *)queue->efa_qp, head->hints);
}

void hand_post_records(struct hand_qp *queue, struct hand_send *batch, size_t n)
{
	struct ibv_qp_ex *qp = start_batch(queue);

	for (struct hand_send *r = batch; r < batch + n; r++) {
		struct hand_buffer *b = r->buffers;

		begin_request(qp, r->head.kind, r->id, r->head.imm, b->key, b->addr);
		if (r->head.kind & (HAND_READ | HAND_WRITE))
			b++; // the first was the remote buffer
		if (r->head.kind & HAND_INLINE) {
			ibv_wr_set_inline_data(qp, b, r->head.count);
		} else if (r->head.count == 1) {
			ibv_wr_set_sge(qp, b->key, b->addr, b->length);
		} else {
			struct ibv_sge list[] = {
				{.addr = b[0].addr, .length = b[0].length, .lkey = b[0].key},
				{.addr = b[1].addr, .length = b[1].length, .lkey = b[1].key},
			};
			ibv_wr_set_sge_list(qp, r->head.count, list);
		}
		end_request(queue, qp, r->ah, &r->head);
	}
	queue->result = ibv_wr_complete(qp);
}

void hand_post_requests(struct hand_qp *queue, struct hand_header *header, struct hand_request *batch, size_t n)
{
	struct ibv_qp_ex *qp = start_batch(queue);

	for (struct hand_request *r = batch; r < batch + n; r++) {
		begin_request(qp, header->head.kind, r->id, r->imm, r->rkey, r->remote_addr);
		ibv_wr_set_sge(qp, r->lkey, r->addr, r->length);
		end_request(queue, qp, header->ah, &header->head);
	}
	queue->result = ibv_wr_complete(qp);
}

void hand_post_segments(struct hand_qp *queue, struct hand_header *header, struct hand_origins *from, uint64_t id,
			struct hand_segment *batch, size_t n)
{
	struct ibv_qp_ex *qp = start_batch(queue);

	for (struct hand_segment *s = batch; s < batch + n; s++) {
		begin_request(qp, header->head.kind, id++, 0, from->rkey >> 32, from->remote + s->remote);
		ibv_wr_set_sge(qp, from->lkey >> 32, from->local + s->local, s->len);
		end_request(queue, qp, header->ah, &header->head);
	}
	queue->result = ibv_wr_complete(qp);
}

// libefa keeps the receives before one that it refuses. Go has checked for each
// of its reasons, which is what makes the batch all or nothing.
void hand_post_recvs(struct hand_qp *queue, struct hand_recv *batch, size_t n)
{
	struct ibv_recv_wr wrs[CHUNK], *bad;
	int err = 0;

	while (n && !err) {
		size_t count = n < CHUNK ? n : CHUNK;
		for (size_t i = 0; i < count; i++, batch++)
			wrs[i] = (struct ibv_recv_wr){
				.wr_id = batch->id,
				.next = &wrs[i + 1],
				.sg_list = (struct ibv_sge *)batch->sges,
				.num_sge = batch->count,
			};
		wrs[count - 1].next = NULL;
		err = ibv_post_recv((struct ibv_qp *)queue->qp, wrs, &bad);
		n -= count;
	}
	queue->result = err;
}

// libefa sets only the fields that a completion has; the rest of wc is garbage.
static inline void convert(struct hand_completion *c, const struct ibv_wc *wc)
{
	*c = (struct hand_completion){
		.id = wc->wr_id,
		.status = wc->status,
		.opcode = wc->opcode,
		.flags = wc->wc_flags,
		.vendor_err = wc->vendor_err,
		.qpn = wc->qp_num,
	};
	if (!(wc->opcode & IBV_WC_RECV))
		return;
	c->byte_len = wc->byte_len;
	c->src_qpn = wc->src_qp;
	c->src_ahn = wc->slid;
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		c->imm = be32toh(wc->imm_data);
}

static inline ptrdiff_t poll_classic(struct ibv_cq *cq, struct hand_completion *dst, size_t n)
{
	struct ibv_wc wcs[CHUNK];
	size_t done = 0;
	int got;

	do {
		got = ibv_poll_cq(cq, n - done < CHUNK ? n - done : CHUNK, wcs);
		for (int i = 0; i < got; i++)
			convert(&dst[done++], &wcs[i]);
	} while (got == CHUNK && done < n);
	return done ? (ptrdiff_t)done : got;
}

static inline void read_arrival(const struct hand_cq *has, struct ibv_cq_ex *cq, struct hand_completion *c)
{
	struct efadv_cq *efa = (struct efadv_cq *)has->efa_cq;
	union ibv_gid gid;

	c->flags = ibv_wc_read_wc_flags(cq);
	if (c->flags & IBV_WC_WITH_IMM && has->fields & IBV_WC_EX_WITH_IMM)
		c->imm = be32toh(ibv_wc_read_imm_data(cq));
	if (has->fields & IBV_WC_EX_WITH_BYTE_LEN)
		c->byte_len = ibv_wc_read_byte_len(cq);
	if (has->fields & IBV_WC_EX_WITH_SRC_QP)
		c->src_qpn = ibv_wc_read_src_qp(cq);
	if (has->fields & IBV_WC_EX_WITH_SLID)
		c->src_ahn = ibv_wc_read_slid(cq);
	if (c->opcode != IBV_WC_RECV) {
		c->unsolicited = has->unsolicited && efadv_wc_is_unsolicited(efa);
	} else if (has->sgid && c->status == IBV_WC_SUCCESS && !efadv_wc_read_sgid(efa, &gid)) {
		memcpy(c->sgid, &gid, sizeof(c->sgid));
		c->has_sgid = true;
	}
}

static inline ptrdiff_t poll_extended(const struct hand_cq *queue, struct hand_completion *dst, size_t n)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)queue->cq_ex;
	struct ibv_poll_cq_attr attr = {0};
	size_t done = 0;
	int err = ibv_start_poll(cq, &attr);

	if (err)
		return err == ENOENT ? 0 : -err;
	do {
		struct hand_completion *c = &dst[done++];
		*c = (struct hand_completion){.id = cq->wr_id, .status = cq->status};
		c->opcode = ibv_wc_read_opcode(cq);
		c->qpn = ibv_wc_read_qp_num(cq);
		if (c->status != IBV_WC_SUCCESS)
			c->vendor_err = ibv_wc_read_vendor_err(cq);
		if (c->opcode & IBV_WC_RECV)
			read_arrival(queue, cq, c);
	} while (done < n && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	return done;
}

void hand_poll(struct hand_cq *queue, struct hand_completion *dst, size_t n)
{
	queue->result = queue->cq_ex ? poll_extended(queue, dst, n) : poll_classic((struct ibv_cq *)queue->cq, dst, n);
}
