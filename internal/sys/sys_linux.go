// Package sys makes the few Linux system calls that the library needs besides
// libibverbs', and lets it compile on other systems.
package sys

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Pollable returns a duplicate of fd that Go's poller watches. Reads of fd itself
// no longer block, as the two share their flags.
func Pollable(fd int) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(dup), "efa events"), nil
}

// LockedMemoryLimit returns RLIMIT_MEMLOCK in bytes, or false if there is none.
func LockedMemoryLimit() (uint64, bool) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	return limit.Cur, err == nil && limit.Cur != unix.RLIM_INFINITY
}

const hugePage = 2 << 20

// Map returns size zeroed bytes outside the Go heap, and the function that frees
// them. From 2 MiB on they start on a huge page's boundary, and the kernel is asked
// to back them with transparent huge pages. The last one is whole, since the driver
// picks one page size for all of a region.
func Map(size int) (mem []byte, unmap func() error, err error) {
	slack := 0
	if size >= hugePage {
		slack = hugePage + -size&(hugePage-1)
	}
	whole, err := unix.Mmap(-1, 0, size+slack, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	mem = whole
	if slack > 0 {
		mem = whole[-uintptr(unsafe.Pointer(&whole[0]))%hugePage:]
		_ = unix.Madvise(whole, unix.MADV_HUGEPAGE) // only advice: small pages serve too
	}
	return mem[:size:size], func() error { return unix.Munmap(whole) }, nil
}
