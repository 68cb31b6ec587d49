// Preloaded under the emulator, this refuses the device file as a container does that has
// no /dev/char and may not use the device.
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int openat(int dir, const char *path, int flags, int mode)
{
	if (strcmp(path, "/dev/null")) // the emulator's stand-in for the device file
		return syscall(SYS_openat, dir, path, flags, mode);
	errno = EACCES;
	return -1;
}

int inotify_add_watch(int fd, const char *path, unsigned mask)
{
	errno = ENOENT;
	return -1;
}
