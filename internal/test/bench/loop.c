//go:build bench

// The C contender: what a careful C program does, with no checks of its own.

#include <infiniband/efadv.h>
#include <stdlib.h>
#include <string.h>

#include "loop.h"

enum { MAX_QPS = 256, INLINE_SPAN = 1024 };

struct loop {
	struct workload w;
	struct ibv_context *ctx;
	struct ibv_td *td;
	struct ibv_pd *pd, *domain;
	struct ibv_cq_ex *send_cq, *recv_cq;
	struct ibv_qp_ex *qps[MAX_QPS];
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	struct ibv_sge recv_sges[MAX_BATCH];
	struct ibv_recv_wr recvs[MAX_BATCH];
	struct offsets scattered[MAX_PER_QP];
	char buffer[];
};

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *ctx = NULL;

	for (struct ibv_device **d = list; d && *d; d++)
		if (!strcmp(ibv_get_device_name(*d), name))
			ctx = ibv_open_device(*d);
	ibv_free_device_list(list);
	return ctx;
}

static struct ibv_cq_ex *create_cq(struct loop *l)
{
	struct ibv_cq_init_attr_ex attr = {.cqe = l->w.cq_entries};

	if (l->td) {
		attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD;
		attr.parent_domain = l->domain;
	}
	return ibv_create_cq_ex(l->ctx, &attr);
}

static struct ibv_qp_ex *create_qp(struct loop *l)
{
	static const uint64_t ops[] = {IBV_QP_EX_WITH_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_READ};
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(l->send_cq),
		.recv_cq = ibv_cq_ex_to_cq(l->recv_cq),
		.cap = {l->w.depth, l->w.depth, 1, 1, l->w.inline_size},
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = l->domain,
		.send_ops_flags = l->w.op <= OP_READ ? ops[l->w.op] : IBV_QP_EX_WITH_SEND,
	};
	struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
	struct ibv_qp *qp = efadv_create_qp_ex(l->ctx, &attr, &efa, sizeof(efa));
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = l->w.qkey};
	struct ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR}, rts = {.qp_state = IBV_QPS_RTS};

	if (!qp || ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) ||
	    ibv_modify_qp(qp, &rtr, IBV_QP_STATE) || ibv_modify_qp(qp, &rts, IBV_QP_STATE | IBV_QP_SQ_PSN))
		return NULL;
	return ibv_qp_to_qp_ex(qp);
}

// A failure leaks, as the program then ends.
struct loop *loop_open(const char *device, struct workload w, const struct offsets *scattered)
{
	struct loop *l = calloc(1, sizeof(*l) + w.buffer_size);
	struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};

	if (!l || !(l->ctx = open_device(device)) || !(l->domain = l->pd = ibv_alloc_pd(l->ctx)))
		return NULL;
	l->w = w;
	memcpy(l->scattered, scattered, w.per_qp * sizeof(*scattered));
	if (w.thread_domain) {
		if (!(l->td = ibv_alloc_td(l->ctx, &(struct ibv_td_init_attr){})))
			return NULL;
		l->domain = ibv_alloc_parent_domain(l->ctx, &(struct ibv_parent_domain_init_attr){.pd = l->pd, .td = l->td});
	}
	if (!l->domain || !(l->send_cq = create_cq(l)) || !(l->recv_cq = create_cq(l)) ||
	    ibv_query_gid(l->ctx, 1, 0, &path.grh.dgid) || !(l->ah = ibv_create_ah(l->pd, &path)) ||
	    !(l->mr = ibv_reg_mr(l->pd, l->buffer, w.buffer_size,
				 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)))
		return NULL;
	for (int i = 0; i < w.qps; i++)
		if (!(l->qps[i] = create_qp(l)))
			return NULL;
	for (int i = 0; i < w.batch; i++)
		l->recvs[i] = (struct ibv_recv_wr){.next = i + 1 < w.batch ? &l->recvs[i + 1] : NULL, .sg_list = &l->recv_sges[i], .num_sge = 1};
	return l;
}

static int post_recvs(struct loop *l)
{
	struct ibv_recv_wr *bad;
	int err = 0;

	for (int id = 0; id < l->w.per_qp;) {
		for (int i = 0; i < l->w.batch; i++, id++) {
			l->recvs[i].wr_id = id;
			l->recv_sges[i] = (struct ibv_sge){(uintptr_t)l->buffer + l->scattered[id].target, l->w.message_size, l->mr->lkey};
		}
		err |= ibv_post_recv(&l->qps[0]->qp_base, l->recvs, &bad);
	}
	return err;
}

// Inlined for each op, so that the loop has no branch on it.
static inline __attribute__((always_inline)) int post_sends(struct loop *l, enum op op)
{
	const struct workload w = l->w;
	const uint64_t base = (uintptr_t)l->buffer;
	const uint32_t lkey = l->mr->lkey, rkey = l->mr->rkey;
	int err = 0;

	for (int q = 0; q < w.qps; q++) {
		struct ibv_qp_ex *qp = l->qps[q];
		const uint32_t qpn = qp->qp_base.qp_num;
		for (int id = 0; id < w.per_qp;) {
			ibv_wr_start(qp);
			qp->wr_flags = IBV_SEND_SIGNALED;
			for (int i = 0; i < w.batch; i++) {
				const struct offsets p = l->scattered[id];

				qp->wr_id = id++;
				if (op == OP_WRITE)
					ibv_wr_rdma_write(qp, rkey, base + p.target);
				else if (op == OP_READ)
					ibv_wr_rdma_read(qp, rkey, base + p.source);
				else
					ibv_wr_send(qp);
				if (op == OP_INLINE)
					ibv_wr_set_inline_data(qp, l->buffer + p.source % INLINE_SPAN, w.inline_size);
				else
					ibv_wr_set_sge(qp, lkey, base + (op == OP_READ ? p.target : p.source), w.message_size);
				ibv_wr_set_ud_addr(qp, l->ah, qpn, w.qkey);
			}
			err |= ibv_wr_complete(qp);
		}
	}
	return err;
}

int64_t loop_post(struct loop *l)
{
	int err = l->w.op == OP_INLINE ? post_recvs(l) : 0;
	int64_t start = now();

	switch (l->w.op) {
	case OP_WRITE:
		err |= post_sends(l, OP_WRITE);
		break;
	case OP_READ:
		err |= post_sends(l, OP_READ);
		break;
	case OP_SEND_RECV:
		err |= post_recvs(l);
		err |= post_sends(l, OP_SEND_RECV);
		break;
	case OP_INLINE:
		err |= post_sends(l, OP_INLINE);
		break;
	case OP_EMPTY_POLL:
		return 0;
	}
	return err ? -1 : now() - start;
}

// Returns how many of up to a batch of completions succeeded, and adds up their ids.
// In a thread domain only the extended calls go without a lock.
static inline int poll_batch(struct loop *l, struct ibv_cq_ex *cq, uint64_t *ids)
{
	struct ibv_wc wcs[MAX_BATCH];
	int n = 0, good = 0;

	if (!l->td) {
		n = ibv_poll_cq(ibv_cq_ex_to_cq(cq), l->w.batch, wcs);
		for (int i = 0; i < n; i++) {
			good += wcs[i].status == IBV_WC_SUCCESS;
			*ids += wcs[i].wr_id;
		}
	} else if (!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){})) {
		do {
			good += cq->status == IBV_WC_SUCCESS;
			*ids += cq->wr_id;
		} while (++n < l->w.batch && !ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	return good;
}

static bool reap(struct loop *l, struct ibv_cq_ex *cq)
{
	const int total = l->w.qps * l->w.per_qp;
	uint64_t ids = 0;
	int good = 0;

	for (int i = 0; i < total; i += l->w.batch)
		good += poll_batch(l, cq, &ids);
	if (l->w.op == OP_EMPTY_POLL)
		return good == 0;
	return good == total && ids == (uint64_t)total * (l->w.per_qp - 1) / 2;
}

int64_t loop_reap(struct loop *l)
{
	bool ok = l->w.op != OP_INLINE || reap(l, l->recv_cq);
	int64_t start = now();

	ok = ok && reap(l, l->send_cq) && (l->w.op != OP_SEND_RECV || reap(l, l->recv_cq));
	return ok ? now() - start : -1;
}

void loop_close(struct loop *l)
{
	for (int i = 0; i < l->w.qps; i++)
		ibv_destroy_qp(&l->qps[i]->qp_base);
	ibv_destroy_cq(ibv_cq_ex_to_cq(l->send_cq));
	ibv_destroy_cq(ibv_cq_ex_to_cq(l->recv_cq));
	ibv_destroy_ah(l->ah);
	ibv_dereg_mr(l->mr);
	if (l->td) {
		ibv_dealloc_pd(l->domain);
		ibv_dealloc_td(l->td);
	}
	ibv_dealloc_pd(l->pd);
	ibv_close_device(l->ctx);
	free(l);
}
