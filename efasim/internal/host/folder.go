//go:build linux

package host

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// The sockets in a fabric's folder.
const (
	verbsSocket   = "verbs"
	controlSocket = "control"
)

// claimFolder makes a fabric's folder, private because its sockets lead to
// clients' memory, and locks it for the life of this process.
func claimFolder(path string) (*os.File, error) {
	removeOrphans(filepath.Dir(path))
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return dir, unix.Flock(int(dir.Fd()), unix.LOCK_EX)
}

// removeOrphans removes this user's folders whose device process was killed together
// with its owner, so that neither could clean up.
func removeOrphans(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if ok, _ := filepath.Match(spec.FolderPrefix+"*", entry.Name()); !ok {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		var st unix.Stat_t // of the socket, which is made only after the lock is taken
		if unix.Fstatat(fd, verbsSocket, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFSOCK &&
			int(st.Uid) == os.Getuid() && unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
			os.RemoveAll(path)
		}
		unix.Close(fd)
	}
}

// socketPath names a socket briefly enough for bind, however long TMPDIR is.
func socketPath(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
}
