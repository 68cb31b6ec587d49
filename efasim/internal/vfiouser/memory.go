//go:build linux

package vfiouser

import (
	"errors"
	"math"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// SharedMemory is a memfd that cannot shrink, with its mapping.
type SharedMemory struct {
	FD    int
	Bytes []byte
}

// NewSharedMemory returns zeroed memory, whose pages are allocated when first touched.
func NewSharedMemory(name string, size int) (*SharedMemory, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	m := &SharedMemory{FD: fd}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err == nil {
		m.Bytes, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return m, nil
}

// Close unmaps the memory and closes the file.
func (m *SharedMemory) Close() error { return errors.Join(unix.Munmap(m.Bytes), unix.Close(m.FD)) }

// Memory is the guest's RAM, by guest-physical address. Its zero value has none.
//
// A file stays mapped until the client goes, even if the guest takes it out of
// its address space. So the guest cannot make a slice of it fault.
type Memory struct {
	files  map[uint64][]byte // by inode
	ranges []ramRange
}

type ramRange struct {
	addr  uint64
	bytes []byte
}

// Map puts part of a file at addr. The caller keeps fd. The file must be sealed
// against shrinking, as that of QEMU's memory-backend-memfd is.
func (m *Memory) Map(addr, size uint64, fd int, offset uint64) error {
	file, err := m.mapFile(fd)
	if err != nil {
		return err
	}
	if size == 0 || offset > uint64(len(file)) || size > uint64(len(file))-offset || addr > math.MaxUint64-size {
		return syscall.EINVAL
	}
	m.Unmap(addr, size)
	m.ranges = append(m.ranges, ramRange{addr, file[offset:][:size:size]})
	return nil
}

func (m *Memory) mapFile(fd int) ([]byte, error) {
	var st unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstat(fd, &st) != nil {
		return nil, syscall.EBADF
	}
	if file, ok := m.files[st.Ino]; ok {
		return file, nil
	}
	file, err := unix.Mmap(fd, 0, int(st.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	if m.files == nil {
		m.files = map[uint64][]byte{}
	}
	m.files[st.Ino] = file
	return file, nil
}

// Unmap removes the ranges that start within the given one.
func (m *Memory) Unmap(addr, size uint64) {
	m.ranges = slices.DeleteFunc(m.ranges, func(r ramRange) bool { return r.addr >= addr && r.addr-addr < size })
}

// From returns the RAM from addr to the end of its range, or none if addr is not RAM.
func (m *Memory) From(addr uint64) []byte {
	for _, r := range m.ranges {
		if addr >= r.addr && addr-r.addr < uint64(len(r.bytes)) {
			return r.bytes[addr-r.addr:]
		}
	}
	return nil
}

// Slice returns size bytes at addr, if they lie in one range of RAM.
func (m *Memory) Slice(addr, size uint64) ([]byte, bool) {
	if rest := m.From(addr); size <= uint64(len(rest)) {
		return rest[:size:size], true
	}
	return nil, false
}

func (m *Memory) release() {
	for _, file := range m.files {
		_ = unix.Munmap(file) // it came from Mmap
	}
	*m = Memory{}
}
