/* What shim.c and files.c share. */
#include <stdlib.h>

/* The device file that this thread opened last. libibverbs follows its open with an ioctl. */
struct efasim_opened {
	int fd, node;
};
extern __thread struct efasim_opened efasim_opened;

/* The fabric's folder, or NULL if this process is in none. */
static inline const char *fabric(void)
{
	const char *dir = getenv("EFASIM_FABRIC");
	return dir && *dir ? dir : NULL;
}
