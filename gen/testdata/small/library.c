// Both libraries of the small release.
#include <errno.h>
#include <infiniband/efadv.h>

static int paint(struct ibv_brush *brush, uint32_t coats) { return coats ? 0 : EINVAL; }

static struct ibv_brush the_brush = {.paint = paint};

#ifdef NEXT
static uint32_t mix(uint8_t parts, struct ibv_brush *brush, bool twice) { return (parts + brush->width) << twice; }

int efadv_query_can(struct ibv_brush *brush, struct efadv_can_attr *attr) {
	attr->litres = 1000 + brush->colour;
	return 0;
}
#endif

struct ibv_brush *ibv_open_brush(enum ibv_colour colour) {
	the_brush.colour = colour;
#ifdef NEXT
	the_brush.width = 12;
	the_brush.mix = mix;
#endif
	return &the_brush;
}
