package bcast

import (
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctim.Nano() }

// startWriteback sends a range to the disk now. The kernel would leave it all to the sync,
// which also reports any failure.
func startWriteback(file *os.File, s span) {
	_ = unix.SyncFileRange(int(file.Fd()), s.offset, s.length, unix.SYNC_FILE_RANGE_WRITE)
}

// renameNoReplace renames a file within its folder, unless the new name is taken.
func renameNoReplace(root *os.Root, from, to string) error {
	folder, err := root.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer folder.Close()
	fd := int(folder.Fd())
	return unix.Renameat2(fd, filepath.Base(from), fd, filepath.Base(to), unix.RENAME_NOREPLACE)
}
