// Preloaded, this turns a bind to every IPv4 address into one to 127.0.0.1.
// fi_pingpong has no flag for the address that it listens on.
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, const struct sockaddr *address, socklen_t size)
{
	struct sockaddr_in narrowed;

	if (size >= sizeof narrowed && address->sa_family == AF_INET) {
		narrowed = *(const struct sockaddr_in *)address;
		if (narrowed.sin_addr.s_addr == htonl(INADDR_ANY))
			narrowed.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
		return syscall(SYS_bind, fd, &narrowed, sizeof narrowed);
	}
	return syscall(SYS_bind, fd, address, size);
}
