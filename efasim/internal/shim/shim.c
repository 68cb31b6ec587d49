//go:build linux && cgo

/*
 * Stands where the kernel driver would: it passes the verbs ioctl to the device
 * process. files.c lets programs find and open the emulated device files.
 * Without EFASIM_FABRIC in the environment every call goes straight through.
 *
 * Both files are linked into Go programs that import efasim, and are compiled on
 * their own to be preloaded into any other program.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim.h"

#define VERBS_IOCTL 0xc0181b01u
#define FLUSH_GPU_IOCTL 0xefa51301u /* from the stand-in for libcuda, on no file */
#define MAX_FILES 2
#define GRACE_SECONDS 2

/* The protocol. wire.go describes it, and is its other end. */
enum { OP_HELLO, OP_OPEN, OP_IOCTL, OP_FLUSH_GPU };
struct request {
	uint32_t op, files;
	uint64_t target, addr, lock_limit;
	int32_t fds[MAX_FILES];
};
struct reply {
	int32_t err, needs_file, fd, unused;
	uint64_t store;
};
union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(MAX_FILES * sizeof(int))];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int conn = -1;  /* to the device process, under lock */
static unsigned epoch; /* counts efasim_detach, under lock */
static int scanned, joined;

/* Returns an errno. *file is the descriptor that came with the reply, or -1. */
static int exchange(int sock, struct request *req, struct reply *rep, int *file)
{
	union rights rights = {0};
	struct iovec iov = {req, sizeof *req};
	struct msghdr msg = {.msg_iov = &iov, .msg_iovlen = 1};
	size_t size = req->files * sizeof(int);
	ssize_t n;

	*file = -1;
	if (size) {
		rights.header = (struct cmsghdr){
			.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
		memcpy(CMSG_DATA(&rights.header), req->fds, size);
		msg.msg_control = &rights;
		msg.msg_controllen = CMSG_SPACE(size);
	}
	while ((n = sendmsg(sock, &msg, MSG_NOSIGNAL)) < 0 && errno == EINTR)
		;
	if (n < 0)
		return errno == EBADF ? EBADF : EIO;

	iov = (struct iovec){rep, sizeof *rep};
	msg.msg_control = &rights;
	msg.msg_controllen = sizeof rights;
	while ((n = recvmsg(sock, &msg, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR)
		;
	if (n != sizeof *rep)
		return EIO;
	if (msg.msg_flags & MSG_CTRUNC)
		return EMFILE;
	if (CMSG_FIRSTHDR(&msg))
		memcpy(file, CMSG_DATA(&rights.header), sizeof *file);
	return rep->err;
}

static int has_rings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[256];
	int found = 0;

	while (maps && !found && fgets(line, sizeof line, maps))
		found = strstr(line, "/memfd:efasim-rings") != NULL;
	if (maps)
		fclose(maps);
	return found;
}

/*
 * Waits for the device process to go. Commands and event files then fail, but
 * nothing can interrupt a loop that polls a ring: so a program that still has
 * queues after a grace period is ended.
 */
static void *watch(void *arg)
{
	struct pollfd hangup = {.fd = (int)(intptr_t)arg, .events = POLLRDHUP};

	while (poll(&hangup, 1, -1) < 0 && errno == EINTR)
		;
	if (hangup.revents & POLLNVAL)
		return NULL;
	pthread_mutex_lock(&lock);
	unsigned before = epoch;
	int lost = conn == hangup.fd;
	if (lost)
		conn = -1;
	close(hangup.fd);
	pthread_mutex_unlock(&lock);
	if (!lost)
		return NULL;

	sleep(GRACE_SECONDS);
	pthread_mutex_lock(&lock);
	if (epoch == before && has_rings()) {
		dprintf(STDERR_FILENO, "efasim: the device process is gone; ending process %d, "
			"whose queues would never complete\n", (int)getpid());
		_exit(1);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static int start_watch(int sock)
{
	sigset_t all, old;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int err = pthread_create(&thread, NULL, watch, (void *)(intptr_t)sock);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return err ? err : pthread_detach(thread);
}

/* Hands this process's memory to the device, which is how it does DMA. */
static int say_hello(int sock)
{
	struct request req = {.op = OP_HELLO, .files = 2};
	struct ucred device;
	socklen_t size = sizeof device;
	struct reply rep;
	int file;

	/* Under Yama, this opens the faster way to copy. */
	if (!getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &device, &size))
		prctl(PR_SET_PTRACER, (unsigned long)device.pid, 0, 0, 0);
	req.fds[0] = openat(AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC);
	req.fds[1] = openat(AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
	int err = req.fds[0] < 0 || req.fds[1] < 0 ? errno : exchange(sock, &req, &rep, &file);
	close(req.fds[0]);
	close(req.fds[1]);
	return err;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }

static void in_child(void)
{
	close(conn);
	conn = -1;
	pthread_mutex_unlock(&lock);
}

static int join_fabric(void)
{
	struct sockaddr_un addr = {.sun_family = AF_UNIX};

	if (!fabric())
		return EIO;
	if (!joined)
		joined = !pthread_atfork(before_fork, in_parent, in_child);
	int dir = openat(AT_FDCWD, fabric(), O_PATH | O_CLOEXEC);
	if (dir < 0)
		return errno == ENOENT ? EIO : errno;
	snprintf(addr.sun_path, sizeof addr.sun_path, "/proc/self/fd/%d/verbs", dir);
	int sock = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	int err = sock < 0 ? errno : connect(sock, (struct sockaddr *)&addr, sizeof addr) ? EIO : 0;
	close(dir);
	if (!err && !(err = say_hello(sock)) && !(err = start_watch(sock)))
		conn = sock;
	else
		close(sock);
	return err;
}

/* Swaps the placeholder that open returned for the file that holds the rings. */
static int open_context(int fd)
{
	struct request req = {.op = OP_OPEN, .target = efasim_opened.node};
	struct reply rep;
	int file, err;

	if ((conn < 0 && (err = join_fabric())) || (err = exchange(conn, &req, &rep, &file)))
		return err;
	err = dup3(file, fd, O_CLOEXEC) < 0 ? errno : 0;
	close(file);
	efasim_opened.fd = -1;
	return err;
}

static int verbs_ioctl(int fd, void *header)
{
	struct request req = {.op = OP_IOCTL, .addr = (uintptr_t)header};
	struct reply rep;
	struct rlimit locked;
	struct stat st;
	int file, err;

	if (fstat(fd, &st) || getrlimit(RLIMIT_MEMLOCK, &locked))
		return errno;
	if (fd == efasim_opened.fd && S_ISCHR(st.st_mode))
		return (err = open_context(fd)) ? err : verbs_ioctl(fd, header);
	if (conn < 0)
		return EIO;
	req.target = st.st_ino;
	req.lock_limit = locked.rlim_cur;
	while (!(err = exchange(conn, &req, &rep, &file)) && rep.needs_file) {
		if (req.files == MAX_FILES)
			return EINVAL;
		req.fds[req.files++] = rep.fd;
	}
	if (file >= 0)
		memcpy((void *)(uintptr_t)rep.store, &file, sizeof file);
	return err;
}

static int flush_gpu(uintptr_t ordinal)
{
	struct request req = {.op = OP_FLUSH_GPU, .target = ordinal};
	struct reply rep;
	int file;

	return conn < 0 ? 0 : exchange(conn, &req, &rep, &file);
}

int ioctl(int fd, unsigned long request, ...)
{
	static int (*next)(int, unsigned long, ...);
	va_list args;
	int cancel;

	va_start(args, request);
	void *arg = va_arg(args, void *);
	va_end(args);
	int flush = fd < 0 && (uint32_t)request == FLUSH_GPU_IOCTL;
	if (((uint32_t)request != VERBS_IOCTL && !flush) || !(joined || fabric())) {
		if (!next)
			next = dlsym(RTLD_NEXT, "ioctl");
		return next(fd, request, arg);
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&lock);
	int err = flush ? flush_gpu((uintptr_t)arg) : verbs_ioctl(fd, arg);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel, NULL);
	if (err)
		errno = err;
	return err ? -1 : 0;
}

/* libibverbs reads sysfs only if it cannot ask the kernel over netlink. */
int socket(int domain, int type, int protocol)
{
	static int (*next)(int, int, int);

	if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
		scanned = 1;
		if (fabric()) {
			errno = EPROTONOSUPPORT;
			return -1;
		}
	}
	if (!next)
		next = dlsym(RTLD_NEXT, "socket");
	return next(domain, type, protocol);
}

int efasim_scanned(void) { return scanned; }

void efasim_detach(void)
{
	pthread_mutex_lock(&lock);
	if (conn >= 0)
		shutdown(conn, SHUT_RDWR);
	conn = -1;
	epoch++;
	pthread_mutex_unlock(&lock);
}
