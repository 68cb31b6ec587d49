//go:build !linux

package sys

import (
	"errors"
	"os"
)

// Pollable is not supported here.
func Pollable(int) (*os.File, error) { return nil, errors.ErrUnsupported }

// LockedMemoryLimit reports none.
func LockedMemoryLimit() (uint64, bool) { return 0, false }

// Map is not supported here.
func Map(int) (mem []byte, unmap func() error, err error) { return nil, nil, errors.ErrUnsupported }
