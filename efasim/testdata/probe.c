/* Prints a digit for each way to probe a file: whether it found the device file in argv[1]. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	const char *path = argv[argc - 1];
	struct stat st;
	struct statx stx;
	int files = 0;

	printf("%d", !access(path, R_OK | W_OK));
	printf("%d", !euidaccess(path, R_OK | W_OK));
	printf("%d", !faccessat(AT_FDCWD, path, R_OK, 0));
	printf("%d", !stat(path, &st) && S_ISCHR(st.st_mode));
	printf("%d", !lstat(path, &st) && S_ISCHR(st.st_mode));
	printf("%d", !fstatat(AT_FDCWD, path, &st, AT_SYMLINK_NOFOLLOW) && S_ISCHR(st.st_mode));
	printf("%d", !statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &stx) && S_ISCHR(stx.stx_mode));
	printf("%d", open(path, O_RDWR) >= 0);
	printf("%d", openat(AT_FDCWD, path, O_RDWR | O_NOFOLLOW) >= 0);
	printf("%d", fopen(path, "r") != NULL);
	DIR *dir = opendir("/dev/infiniband");
	for (struct dirent *entry; dir && (entry = readdir(dir));)
		files += !strncmp(entry->d_name, "uverbs", 6);
	printf(" uverbs files: %d\n", files);
	return 0;
}
