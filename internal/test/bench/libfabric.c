//go:build bench

// The libfabric contenders: RDMA writes through its efa provider.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libfabric.h"

// The library is loaded on request, as it cannot start on the old rdma-core that pyverbs needs.
// Its other calls are inline, and go through each object's table.
static struct {
	typeof(fi_version) *version;
	typeof(fi_strerror) *strerror;
	typeof(fi_dupinfo) *dupinfo;
	typeof(fi_freeinfo) *freeinfo;
	typeof(fi_getinfo) *getinfo;
	typeof(fi_fabric) *fabric;
} lib;

const char *libfabric_load(const char *path)
{
	void *handle = dlopen(path, RTLD_NOW);

	if (!handle)
		return dlerror();
	lib.version = dlsym(handle, "fi_version");
	lib.strerror = dlsym(handle, "fi_strerror");
	lib.dupinfo = dlsym(handle, "fi_dupinfo");
	lib.freeinfo = dlsym(handle, "fi_freeinfo");
	lib.getinfo = dlsym(handle, "fi_getinfo");
	lib.fabric = dlsym(handle, "fi_fabric");
	return dlerror();
}

uint32_t libfabric_version(void)
{
	return lib.version();
}

// libfabric asks libefa for a QP's rings only to drive them itself. The loader binds that call
// to the function below, which puts tripwires on libefa's own ways to post to the QP and poll it.
static int qps_taken_over, calls_into_libefa;
static void (*libefa_wr_start)(struct ibv_qp_ex *);
static int (*libefa_start_poll)(struct ibv_cq_ex *, struct ibv_poll_cq_attr *);

static void wr_start_tripwire(struct ibv_qp_ex *qp)
{
	calls_into_libefa++;
	libefa_wr_start(qp);
}

static int start_poll_tripwire(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	calls_into_libefa++;
	return libefa_start_poll(cq, attr);
}

int efadv_query_qp_wqs(struct ibv_qp *qp, struct efadv_wq_attr *sq, struct efadv_wq_attr *rq, uint32_t size)
{
	typeof(efadv_query_qp_wqs) *query = dlsym(RTLD_NEXT, "efadv_query_qp_wqs");
	struct ibv_qp_ex *poster = ibv_qp_to_qp_ex(qp);
	struct ibv_cq_ex *poller = (struct ibv_cq_ex *)qp->send_cq;

	qps_taken_over++;
	if (poster->wr_start != wr_start_tripwire) {
		libefa_wr_start = poster->wr_start;
		poster->wr_start = wr_start_tripwire;
	}
	if (poller->start_poll != start_poll_tripwire) {
		libefa_start_poll = poller->start_poll;
		poller->start_poll = start_poll_tripwire;
	}
	return query(qp, sq, rq, size);
}

struct endpoint {
	struct workload w;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	fi_addr_t peer;
	bool has_rings, first_posted, first_done;
	struct offsets scattered[MAX_PER_QP];
	struct fi_context2 contexts[MAX_PER_QP]; // a request's id is its place here
	char buffer[];
};

static const char *failure(const char *call, int result)
{
	static char message[256];

	snprintf(message, sizeof(message), "%.*s: %s", (int)strcspn(call, "("), call, lib.strerror(-result));
	return message;
}

#define TRY(call)                                      \
	do {                                           \
		int result = (call);                   \
		if (result < 0)                        \
			return failure(#call, result); \
	} while (0)

static struct fi_info *make_hints(const char *fabric, const char *domain, struct workload w)
{
	struct fi_info *hints = lib.dupinfo(NULL);

	hints->fabric_attr->prov_name = strdup("efa");
	hints->fabric_attr->name = strdup(fabric);
	hints->domain_attr->name = strdup(domain);
	hints->domain_attr->threading = w.thread_domain ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_LOCAL | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_RMA | FI_MSG;
	hints->mode = FI_CONTEXT2 | FI_CONTEXT;
	hints->tx_attr->size = w.depth;
	hints->rx_attr->size = w.depth;
	return hints;
}

// A failure leaks, as the program then ends.
const char *endpoint_open(struct endpoint **out, const char *fabric, const char *domain, struct workload w, const struct offsets *scattered)
{
	struct endpoint *e = calloc(1, sizeof(*e) + w.buffer_size);
	struct fi_info *hints = make_hints(fabric, domain, w), *info;
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .size = 2 * w.cq_entries};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	const int taken_before = qps_taken_over;
	char name[FI_NAME_MAX];
	size_t name_size = sizeof(name);

	e->w = w;
	memcpy(e->scattered, scattered, w.per_qp * sizeof(*scattered));
	TRY(lib.getinfo(lib.version(), NULL, NULL, 0, hints, &info));
	if (strcmp(info->fabric_attr->name, fabric) || info->domain_attr->threading != hints->domain_attr->threading)
		return "libfabric offers another fabric, or other locking, than was asked for";
	TRY(lib.fabric(info->fabric_attr, &e->fabric, NULL));
	TRY(fi_domain(e->fabric, info, &e->domain, NULL));
	TRY(fi_av_open(e->domain, &av_attr, &e->av, NULL));
	TRY(fi_cq_open(e->domain, &cq_attr, &e->cq, NULL));
	TRY(fi_mr_reg(e->domain, e->buffer, w.buffer_size, FI_WRITE | FI_REMOTE_WRITE, 0, 0, 0, &e->mr, NULL));
	TRY(fi_endpoint(e->domain, info, &e->ep, NULL));
	TRY(fi_ep_bind(e->ep, &e->av->fid, 0));
	TRY(fi_ep_bind(e->ep, &e->cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(e->ep));
	TRY(fi_getname(&e->ep->fid, name, &name_size));
	TRY(fi_av_insert(e->av, name, 1, &e->peer, 0, NULL));
	e->has_rings = qps_taken_over > taken_before;
	lib.freeinfo(info);
	lib.freeinfo(hints);
	*out = e;
	return NULL;
}

bool endpoint_bypasses_libefa(struct endpoint *e)
{
	return e->has_rings && calls_into_libefa == 0;
}

// Posts count writes, and has libfabric ring the doorbell only at the end of each batch.
static bool post_writes(struct endpoint *e, int count, int batch)
{
	void *descriptor = fi_mr_desc(e->mr);
	struct iovec source = {.iov_len = e->w.message_size};
	struct fi_rma_iov target = {.len = e->w.message_size, .key = fi_mr_key(e->mr)};
	struct fi_msg_rma request = {
		.msg_iov = &source, .desc = &descriptor, .iov_count = 1,
		.addr = e->peer, .rma_iov = &target, .rma_iov_count = 1,
	};

	for (int id = 0; id < count;) {
		for (int left = batch; left > 0; left--, id++) {
			source.iov_base = e->buffer + e->scattered[id].source;
			target.addr = (uintptr_t)e->buffer + e->scattered[id].target;
			request.context = &e->contexts[id];
			if (fi_writemsg(e->ep, &request, left > 1 ? FI_COMPLETION | FI_MORE : FI_COMPLETION))
				return false;
		}
	}
	return true;
}

bool endpoint_warm_up(struct endpoint *e)
{
	struct fi_cq_entry entry;

	if (!e->first_posted)
		e->first_posted = post_writes(e, 1, 1);
	if (fi_cq_read(e->cq, &entry, 1) == 1)
		e->first_done = true;
	return e->first_done;
}

int64_t endpoint_post(struct endpoint *e)
{
	int64_t start = now();

	return post_writes(e, e->w.per_qp, e->w.batch) ? now() - start : -1;
}

int64_t endpoint_reap(struct endpoint *e)
{
	const int total = e->w.per_qp;
	struct fi_cq_entry entries[MAX_BATCH];
	int64_t ids = 0, start = now();

	// A read can return less than a batch, though more is ready. A failed request makes it negative.
	for (int left = total; left > 0;) {
		ssize_t n = fi_cq_read(e->cq, entries, e->w.batch);

		if (n <= 0)
			return -1;
		for (int i = 0; i < n; i++)
			ids += (struct fi_context2 *)entries[i].op_context - e->contexts;
		left -= n;
	}
	return ids == total * (total - 1) / 2 ? now() - start : -1;
}

const char *endpoint_close(struct endpoint *e)
{
	struct fid *objects[] = {&e->ep->fid, &e->mr->fid, &e->cq->fid, &e->av->fid, &e->domain->fid, &e->fabric->fid};

	for (size_t i = 0; i < sizeof(objects) / sizeof(*objects); i++)
		TRY(fi_close(objects[i]));
	free(e);
	return NULL;
}
