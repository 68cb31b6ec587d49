package verbs

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/internal/dl"
)

// FuncPtr is the address of a C function, or 0.
type FuncPtr uintptr

// address returns the function in the slot that the named verb goes through.
func (f FuncPtr) address(verb string) (uintptr, error) {
	if !dl.Supported {
		return 0, dl.ErrPlatform
	}
	if f == 0 {
		return 0, fmt.Errorf("%w: this object has no %s: its provider lacks it, or it was not asked for at creation", errors.ErrUnsupported, verb)
	}
	return uintptr(f), nil
}

// addressSince is address for a slot that a later release appended to its
// struct. In an earlier one, the same bytes hold the provider's private data.
func (f *FuncPtr) addressSince(verb string, since int) (uintptr, error) {
	if err := Load(); err != nil {
		return 0, err
	}
	if r, err := loadedRelease(); err != nil || r.Major < since {
		return 0, errTooOld(verb, since)
	}
	return f.address(verb)
}

// extendedSlot returns the function at an offset in the VerbsContext around
// context. That struct grows at its front, so an older library's begins later
// than ours: the slot is read only if the library's own size covers it.
func extendedSlot(verb string, context *Context, offset uintptr) (uintptr, error) {
	var slot FuncPtr
	if context.ABICompat == verbsABIIsExtended {
		const layout = unsafe.Offsetof(VerbsContext{}.Context)
		size := *(*uint64)(unsafe.Add(unsafe.Pointer(context), -int(layout-unsafe.Offsetof(VerbsContext{}.Sz))))
		if size >= uint64(unsafe.Sizeof(VerbsContext{})-offset) {
			slot = *(*FuncPtr)(unsafe.Add(unsafe.Pointer(context), -int(layout-offset)))
		}
	}
	return slot.address(verb)
}

// errNil refuses a call whose object is missing.
func errNil(verb, argument string) error {
	if !dl.Supported {
		return dl.ErrPlatform
	}
	return fmt.Errorf("%s: %s is nil, or did not come from the library: %w", verb, argument, syscall.EINVAL)
}
