//go:build linux

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"
)

// registerFile maps a file and calls register on its bytes, unless it has none.
//
// A shared mapping costs no copy. Linux 6.1 and older pin even a read-only region for
// writing, and so refuse that with EFAULT. A private one works there, but the kernel
// copies all of it.
func registerFile(path string, register func([]byte) error) (data []byte, err error) {
	for _, sharing := range []int{syscall.MAP_SHARED, syscall.MAP_PRIVATE} {
		if data, err = mapFile(path, sharing); len(data) == 0 {
			break
		}
		if err = register(data); !errors.Is(err, syscall.EFAULT) {
			break
		}
		_ = syscall.Munmap(data) // it was just mapped
	}
	return data, err
}

// mapFile maps a file read-only, for as long as the process lasts.
func mapFile(path string, sharing int) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a named pipe must not hang it
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%q is not a regular file; pack a folder into one first", path)
	case info.Size() == 0:
		return nil, nil
	}
	data, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, sharing)
	if err != nil {
		return nil, fmt.Errorf("map %q: %w", path, err)
	}
	return data, nil
}

// allocate is make, except that a lack of memory is an error. It asks for huge pages,
// since a device can register only so many pages. The driver picks one size for a whole
// region, so the memory starts on a huge page, and the last one is whole.
func allocate(size int) ([]byte, error) {
	const hugePage = 2 << 20
	data, err := syscall.Mmap(-1, 0, size+2*hugePage, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes, as the whole file must fit in memory: %w", size, err)
	}
	_ = syscall.Madvise(data, syscall.MADV_HUGEPAGE) // small pages serve too
	return data[-uintptr(unsafe.Pointer(&data[0]))%hugePage:][:size], nil
}

// save replaces path at one stroke, so that no reader sees part of a file, and ranks
// may share the path.
func save(path string, data []byte) error {
	partial := path + "." + rand.Text()
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		_, err = file.Write(data)
		if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
			err = os.Rename(partial, path)
		}
	}
	if err != nil {
		_ = os.Remove(partial) // it may never have been made
		return fmt.Errorf("save %q: %w", path, err)
	}
	return nil
}
