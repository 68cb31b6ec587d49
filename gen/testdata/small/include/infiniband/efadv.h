#include <infiniband/verbs.h>

#ifdef NEXT
enum {
	EFADV_CAN_CAPS_LID = 1 << 0,
	EFADV_CAN_CAPS_HANDLE = 1 << 1,
};

struct efadv_can_attr {
	uint8_t lid;
	uint64_t litres;
};

int efadv_query_can(struct ibv_brush *brush, struct efadv_can_attr *attr);
#endif
