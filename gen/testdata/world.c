// Recording objects, for the test that compares each Go call with C's own.
// Every slot and every extern writes down its name and arguments. The test
// generates recorders.h, which holds those functions, one object of each struct,
// and for each verb a caller that uses the real header.
#include <infiniband/efadv.h>
#include <stdarg.h>

static char transcript[4096], scratch[8][256];

static void note(const char *format, ...) {
	size_t used = strlen(transcript);
	va_list args;
	va_start(args, format);
	vsnprintf(transcript + used, sizeof transcript - used, format, args);
	va_end(args);
}

// What the recorders return. A pointer is null unless this is 0.
static int64_t outcome;

// The numbers that calls are given: small ones, or ones that fill every byte.
static uint64_t base;

#include "recorders.h"

static const char *const scenarios[] = {
	"success", "wide arguments", "count", "positive errno", "negative errno", "minus one", "unsupported",
	"short context", "plain context", "classic attributes", "typed attributes", "bad input", "foreign region", "no slots",
};

const char *scenario_name(size_t i) { return i < sizeof scenarios / sizeof *scenarios ? scenarios[i] : NULL; }

static void arrange(const char *s) {
#define IS(name) (strcmp(s, name) == 0)
	outcome = IS("count") ? 0x1234567887654321 : IS("positive errno") ? EINVAL : IS("negative errno") ? -ENOENT :
		  IS("minus one") ? -1 : IS("unsupported") ? EOPNOTSUPP : 0;
	base = IS("wide arguments") ? 0xf1e2d3c4b5a697f8 : 1;

	world.ibv_context->abi_compat = IS("plain context") ? NULL : __VERBS_ABI_IS_EXTENDED;
	world.verbs_context->sz = sizeof(struct verbs_context);
	if (IS("short context")) // it ends exactly with this slot
		world.verbs_context->sz -= offsetof(struct verbs_context, create_cq_ex);

	if (IS("classic attributes") || IS("typed attributes")) {
		world.ibv_qp_init_attr_ex->comp_mask = IBV_QP_INIT_ATTR_PD;
		world.ibv_srq_init_attr_ex->comp_mask = IBV_SRQ_INIT_ATTR_PD;
	}
	if (IS("typed attributes") || IS("bad input")) {
		world.ibv_qp_init_attr_ex->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		world.ibv_srq_init_attr_ex->comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE;
	}
	world.ibv_mw->type = IS("typed attributes") ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
	if (IS("bad input")) {
		world.ibv_srq_init_attr_ex->srq_type = IBV_SRQT_XRC;
		world.ibv_query_device_ex_input->comp_mask = 1;
		world.ibv_mw_bind->bind_info.length = 1;
	}
	if (IS("foreign region")) {
		world.ibv_mw_bind->bind_info.mr = world.ibv_mr;
		world.ibv_mr->pd = NULL;
	}

	// What some inlines must overwrite. Given the slot, Go clears more than C does.
	if (IS("plain context")) {
		world.ibv_port_attr->active_speed_ex = 7;
		world.ibv_device_attr_ex->max_dm_size = 7;
	}
	world.ibv_wq_init_attr->wq_context = scratch;
	world.ibv_wq->events_completed = 7;
	memset(&world.ibv_wq->mutex, 7, sizeof world.ibv_wq->mutex);
	memset(&world.ibv_wq->cond, 7, sizeof world.ibv_wq->cond);
#undef IS
}

void reset(size_t scenario) {
	transcript[0] = 0;
	memset(scratch, 0, sizeof scratch);
	memset(&storage, 0, sizeof storage);
	link_objects();
	if (strcmp(scenarios[scenario], "no slots"))
		fill_slots();
	arrange(scenarios[scenario]);
}

static uint64_t digest(const void *memory, size_t size) {
	uint64_t sum = 0;
	for (const unsigned char *p = memory; size--; p++)
		sum = sum * 1000003 + *p;
	return sum;
}

// finish returns the calls since reset, and a digest of all that they could write to.
const char *finish(void) {
	note("memory %lx %lx", digest(&storage, sizeof storage), digest(scratch, sizeof scratch));
	return transcript;
}
