package inventory

import "golang.org/x/sys/unix"

func lockedMemoryLimit() *uint64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil || limit.Cur == unix.RLIM_INFINITY {
		return nil
	}
	return &limit.Cur
}
