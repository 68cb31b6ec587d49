//go:build !linux

package sys

// MayLockAnyAmount is false where there are no capabilities.
func MayLockAnyAmount() bool { return false }
