/* The tests' own records, with the members that Go has no field for. */
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>

enum efadv_tilt { EFADV_TILT_LEFT = -1, EFADV_TILT_RIGHT = 1 };

struct efadv_bits {
	uint8_t before;
	uint32_t one : 1;
	int32_t small : 5;
	uint32_t reserved : 3;
	uint32_t crossing : 20;
	uint8_t between;
	bool yes : 1;
	enum ibv_colour colour : 3;
	enum efadv_tilt tilt : 2;
	uint32_t : 0;
	int lone : 1;
	uint16_t : 4;
	int64_t wide : 41;
	uint64_t full : 64;
	int8_t tiny : 7;
	uint8_t after;
};

struct efadv_only_bits {
	uint64_t flag : 1;
};

struct efadv_after_lock {
	pthread_mutex_t lock;
	int16_t level : 9;
	uint8_t count;
	uint8_t tail[];
};

struct efadv_list {
	uint8_t count;
	uint64_t items[];
};

struct efadv_old_list {
	uint32_t count;
	struct efadv_item {
		uint16_t key;
	} items[0];
};

struct efadv_nested {
	uint8_t first;
	struct {
		uint8_t inner;
		uint32_t middle;
		uint8_t padded;
	};
	uint8_t next;
	union {
		struct {
			uint16_t low;
			int16_t nibble : 4;
			union {
				uint32_t high;
				uint8_t octet;
			};
		};
		uint64_t whole;
		int8_t sign : 2;
	};
};

struct efadv_peer {
	uint8_t kind;
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_storage storage;
		struct efadv_item item;
	};
};
