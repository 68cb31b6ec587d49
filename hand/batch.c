//go:build linux && cgo && (amd64 || arm64)

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "batch.h"
#include "zz_generated_verbs.h"

// How many of libibverbs' own records are built on the stack at a time.
enum { CHUNK = 64 };

// The bits of a descriptor's first control byte that hold its enum hand_kind.
enum { KIND_MASK = 0x3f };

// The device's layout of the first three words of a descriptor, and of a buffer. See work.Send.
struct head {
	uint16_t request_id;
	uint8_t kind, phase;
	uint16_t qpn, count;
	uint32_t imm;
	uint16_t ahn;
	uint8_t hints;
	uint32_t qkey, reserved;
};

struct buffer {
	uint32_t length, key;
	uint64_t addr;
};

// The word of a descriptor at which its buffers, or its inline bytes, start.
enum { FIRST_BUFFER = 4 };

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
	switch (kind & KIND_MASK & ~KindInline) {
	case KindWrite:
		ibv_wr_rdma_write(qp, rkey, remote);
		break;
	case KindWrite | KindImm:
		ibv_wr_rdma_write_imm(qp, rkey, remote, htobe32(imm));
		break;
	case KindRead:
		ibv_wr_rdma_read(qp, rkey, remote);
		break;
	case KindSend:
		ibv_wr_send(qp);
		break;
	default:
		ibv_wr_send_imm(qp, htobe32(imm));
		break;
	}
}

static inline void end_request(struct hand_qp *queue, struct ibv_qp_ex *qp, uintptr_t ah, const struct head *head)
{
	ibv_wr_set_ud_addr(qp, (struct ibv_ah *)ah, head->qpn, head->qkey);
	if (head->hints)
		efadv_wr_set_processing_hints((struct efadv_qp *)queue->efa_qp, head->hints);
}

void hand_post_records(struct hand_qp *queue, struct hand_send *batch, size_t n)
{
	struct ibv_qp_ex *qp = start_batch(queue);

	for (struct hand_send *r = batch; r < batch + n; r++) {
		const struct head *head = (const struct head *)r->Desc;
		struct buffer *b = (struct buffer *)&r->Desc[FIRST_BUFFER];

		begin_request(qp, head->kind, r->ID, head->imm, b->key, b->addr);
		if (head->kind & (KindRead | KindWrite))
			b++; // the first was the remote buffer
		if (head->kind & KindInline) {
			ibv_wr_set_inline_data(qp, b, head->count);
		} else if (head->count == 1) {
			ibv_wr_set_sge(qp, b->key, b->addr, b->length);
		} else {
			struct ibv_sge list[] = {
				{.addr = b[0].addr, .length = b[0].length, .lkey = b[0].key},
				{.addr = b[1].addr, .length = b[1].length, .lkey = b[1].key},
			};
			ibv_wr_set_sge_list(qp, head->count, list);
		}
		end_request(queue, qp, r->AH, head);
	}
	queue->result = ibv_wr_complete(qp);
}

void hand_post_requests(struct hand_qp *queue, struct hand_header *header, struct hand_request *batch, size_t n)
{
	struct ibv_qp_ex *qp = start_batch(queue);
	const struct head *head = (const struct head *)header->Words;

	for (struct hand_request *r = batch; r < batch + n; r++) {
		const struct hand_sge *sge = &r->List.SGEs[0];

		begin_request(qp, head->kind, r->ID, r->Imm, r->Remote.RKey, r->Remote.Addr);
		ibv_wr_set_sge(qp, sge->LKey, sge->Addr, sge->Length);
		end_request(queue, qp, header->AH, head);
	}
	queue->result = ibv_wr_complete(qp);
}

void hand_post_segments(struct hand_qp *queue, struct hand_header *header, struct hand_origins *from, uint64_t id,
			struct hand_segment *batch, size_t n)
{
	struct ibv_qp_ex *qp = start_batch(queue);
	const struct head *head = (const struct head *)header->Words;

	for (struct hand_segment *s = batch; s < batch + n; s++) {
		begin_request(qp, head->kind, id++, 0, from->RKey >> 32, from->Remote + s->Remote);
		ibv_wr_set_sge(qp, from->LKey >> 32, from->Local + s->Local, s->Len);
		end_request(queue, qp, header->AH, head);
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
				.wr_id = batch->ID,
				.next = &wrs[i + 1],
				.sg_list = (struct ibv_sge *)batch->SGEs,
				.num_sge = batch->Count,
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
		.ID = wc->wr_id,
		.Status = wc->status,
		.Opcode = wc->opcode,
		.Flags = wc->wc_flags,
		.VendorErr = wc->vendor_err,
		.QPN = wc->qp_num,
	};
	if (!(wc->opcode & IBV_WC_RECV))
		return;
	c->ByteLen = wc->byte_len;
	c->SrcQPN = wc->src_qp;
	c->SrcAHN = wc->slid;
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		c->Imm = be32toh(wc->imm_data);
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

	c->Flags = ibv_wc_read_wc_flags(cq);
	if (c->Flags & IBV_WC_WITH_IMM && has->fields & IBV_WC_EX_WITH_IMM)
		c->Imm = be32toh(ibv_wc_read_imm_data(cq));
	if (has->fields & IBV_WC_EX_WITH_BYTE_LEN)
		c->ByteLen = ibv_wc_read_byte_len(cq);
	if (has->fields & IBV_WC_EX_WITH_SRC_QP)
		c->SrcQPN = ibv_wc_read_src_qp(cq);
	if (has->fields & IBV_WC_EX_WITH_SLID)
		c->SrcAHN = ibv_wc_read_slid(cq);
	if (c->Opcode != IBV_WC_RECV) {
		c->Unsolicited = has->unsolicited && efadv_wc_is_unsolicited(efa);
	} else if (has->sgid && c->Status == IBV_WC_SUCCESS && !efadv_wc_read_sgid(efa, &gid)) {
		memcpy(c->SGID, &gid, sizeof(c->SGID));
		c->HasSGID = true;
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
		*c = (struct hand_completion){.ID = cq->wr_id, .Status = cq->status};
		c->Opcode = ibv_wc_read_opcode(cq);
		c->QPN = ibv_wc_read_qp_num(cq);
		if (c->Status != IBV_WC_SUCCESS)
			c->VendorErr = ibv_wc_read_vendor_err(cq);
		if (c->Opcode & IBV_WC_RECV)
			read_arrival(queue, cq, c);
	} while (done < n && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	return done;
}

void hand_poll(struct hand_cq *queue, struct hand_completion *dst, size_t n)
{
	queue->result = queue->cq_ex ? poll_extended(queue, dst, n) : poll_classic((struct ibv_cq *)queue->cq, dst, n);
}
