#ifndef SMALL_VERBS_H
#define SMALL_VERBS_H
#include <infiniband/verbs_api.h>

#define __VERBS_ABI_IS_EXTENDED ((void *)-1)

enum ibv_colour {
	IBV_COLOUR_RED,
	IBV_COLOUR_GREEN = 5,
#ifdef NEXT
	IBV_COLOUR_BLUE,
#endif
};

struct ibv_context {
	void *abi_compat;
};

struct verbs_context {
	size_t sz;
	struct ibv_context context;
};

struct ibv_brush {
	int (*paint)(struct ibv_brush *brush, uint32_t coats);
	enum ibv_colour colour;
	uint8_t reserved[2];
#ifdef NEXT
	uint16_t width;
	uint32_t (*mix)(uint8_t parts, struct ibv_brush *brush, bool twice);
#endif
};

struct ibv_brush *ibv_open_brush(enum ibv_colour colour);

static inline int ibv_paint(struct ibv_brush *brush, uint32_t coats)
{
	return brush->paint(brush, coats);
}

#ifdef NEXT
static inline uint32_t ibv_mix(struct ibv_brush *brush, bool twice, uint8_t parts)
{
	return brush->mix(parts, brush, twice);
}
#endif

#endif
