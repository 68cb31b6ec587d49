//go:build linux && cgo

/*
 * Shows the fabric's device files in /dev/infiniband, to each of the C library's
 * ways to open or probe a file. Each opens as /dev/null, whose numbers the
 * emulated sysfs gives; shim.c swaps it for the real thing at the first ioctl.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

#define FOLDER "/dev/infiniband"
#define DEVICE_PREFIX FOLDER "/uverbs"

__thread struct efasim_opened efasim_opened = {.fd = -1};

static int starts(const char *path, const char *prefix)
{
	return path && !strncmp(path, prefix, strlen(prefix));
}

static int exists(const char *path)
{
	int saved = errno, found = !syscall(SYS_faccessat, AT_FDCWD, path, F_OK);

	errno = saved;
	return found;
}

/* Returns the path that stands for this one, which lasts until the thread's next call. */
static const char *divert(const char *path)
{
	static __thread char diverted[4096];

	if (!starts(path, FOLDER) || !fabric())
		return path;
	snprintf(diverted, sizeof diverted, "%s%s", fabric(), path);
	/* A fabric that is gone fails at the first command, which says more than ENOENT. */
	return starts(path, DEVICE_PREFIX) && (exists(diverted) || !exists(fabric())) ? "/dev/null" : diverted;
}

/*
 * Each wrapper is named through the assembler, since C libraries define some of
 * these inline, and calls the next function of its name.
 */
#define DEFINE(type, name, params) \
	type efasim_##name params __asm__(#name); \
	type efasim_##name params
#define WRAP(type, name, params, args) \
	DEFINE(type, name, params) \
	{ \
		static type (*next) params; \
		if (!next) \
			next = dlsym(RTLD_NEXT, #name); \
		return next args; \
	}

WRAP(int, access, (const char *path, int mode), (divert(path), mode))
WRAP(int, eaccess, (const char *path, int mode), (divert(path), mode))
WRAP(int, euidaccess, (const char *path, int mode), (divert(path), mode))
WRAP(int, faccessat, (int dir, const char *path, int mode, int flags), (dir, divert(path), mode, flags))
WRAP(void *, opendir, (const char *path), (divert(path)))
WRAP(void *, fopen, (const char *path, const char *mode), (divert(path), mode))
WRAP(void *, fopen64, (const char *path, const char *mode), (divert(path), mode))

/* Older C libraries have only the forms with a version, so these go to the kernel. */
#define STAT(name, params, dir, flags) \
	DEFINE(int, name, params) { return syscall(SYS_newfstatat, dir, divert(path), st, flags); }
#define STATS(suffix) \
	STAT(stat##suffix, (const char *path, void *st), AT_FDCWD, 0) \
	STAT(lstat##suffix, (const char *path, void *st), AT_FDCWD, AT_SYMLINK_NOFOLLOW) \
	STAT(fstatat##suffix, (int dir, const char *path, void *st, int flags), dir, flags) \
	STAT(__xstat##suffix, (int version, const char *path, void *st), AT_FDCWD, 0) \
	STAT(__lxstat##suffix, (int version, const char *path, void *st), AT_FDCWD, AT_SYMLINK_NOFOLLOW) \
	STAT(__fxstatat##suffix, (int version, int dir, const char *path, void *st, int flags), dir, flags)

STATS()
STATS(64)

/* Before glibc 2.28 there is no next statx, and a program that looks for it at run time finds this one. */
#ifdef SYS_statx
DEFINE(int, statx, (int dir, const char *path, int flags, unsigned mask, void *st))
{
	return syscall(SYS_statx, dir, divert(path), flags, mask, st);
}
#endif

static int open_path(int dir, const char *path, int flags, mode_t mode)
{
	static int (*next)(int, const char *, int, ...);

	if (!next)
		next = dlsym(RTLD_NEXT, "openat");
	if (!starts(path, DEVICE_PREFIX) || !fabric())
		return next(dir, divert(path), flags, mode);
	efasim_opened.node = atoi(path + strlen(DEVICE_PREFIX));
	return efasim_opened.fd = next(dir, divert(path), flags, mode);
}

#define OPEN(name, params, dir) \
	DEFINE(int, name, params) \
	{ \
		va_list args; \
		va_start(args, flags); \
		mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0; \
		va_end(args); \
		return open_path(dir, path, flags, mode); \
	}
#define OPENS(suffix) \
	OPEN(open##suffix, (const char *path, int flags, ...), AT_FDCWD) \
	OPEN(openat##suffix, (int dir, const char *path, int flags, ...), dir) \
	DEFINE(int, __open##suffix##_2, (const char *path, int flags)) { return open_path(AT_FDCWD, path, flags, 0); } \
	DEFINE(int, __openat##suffix##_2, (int dir, const char *path, int flags)) { return open_path(dir, path, flags, 0); }

OPENS()
OPENS(64)
