package verbs

import (
	"syscall"
	"unsafe"
)

// These convert what a C function left in its result register and in errno into
// Go results.

// reason returns errno, or EIO after a failure that set none.
func reason(errno syscall.Errno) error {
	if errno == 0 {
		return syscall.EIO
	}
	return errno
}

// toStatus reads an int that is 0, an errno of either sign, or -1 with errno set.
func toStatus(ret uintptr, errno syscall.Errno) error {
	switch n := int32(ret); {
	case n == 0:
		return nil
	case n > 0:
		return syscall.Errno(n)
	case n == -1:
		return reason(errno)
	default:
		return syscall.Errno(-n)
	}
}

// toCount reads an int that is a failure only when negative.
func toCount(ret uintptr, errno syscall.Errno) (int, error) {
	if n := int32(ret); n >= 0 {
		return int(n), nil
	}
	return 0, toStatus(ret, errno)
}

// toSize is toCount for an ssize_t.
func toSize(ret uintptr, errno syscall.Errno) (int, error) {
	if n := int(ret); n >= 0 {
		return n, nil
	}
	return 0, toStatus(ret, errno)
}

// toCode reads an int that is 0, or says which step failed with errno set.
func toCode[T ~int32](ret uintptr, errno syscall.Errno) (T, error) {
	if T(ret) == 0 {
		return 0, nil
	}
	return T(ret), reason(errno)
}

// toMemory reads a pointer that is null on failure.
func toMemory(ret uintptr, errno syscall.Errno) (unsafe.Pointer, error) {
	if ret == 0 {
		return nil, reason(errno)
	}
	return *(*unsafe.Pointer)(unsafe.Pointer(&ret)), nil
}

// toObject is toMemory for a typed pointer.
func toObject[T any](ret uintptr, errno syscall.Errno) (*T, error) {
	p, err := toMemory(ret, errno)
	return (*T)(p), err
}

// toView reads a pointer that is null if the object has no such view.
func toView[T any](ret uintptr, _ syscall.Errno) (*T, error) {
	return toObject[T](ret, syscall.EOPNOTSUPP)
}

// toString copies a C string that stays the library's.
func toString(ret uintptr, errno syscall.Errno) (string, error) {
	p, err := toMemory(ret, errno)
	if err != nil {
		return "", err
	}
	n := 0
	for *(*byte)(unsafe.Add(p, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(p), n)), nil
}
