package bcast

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctim.Nano() }

// startWriteback sends a range to the disk now. The kernel would leave it all to the sync,
// which also reports any failure.
func startWriteback(file *os.File, s span) {
	_ = unix.SyncFileRange(int(file.Fd()), s.offset, s.length, unix.SYNC_FILE_RANGE_WRITE)
}
