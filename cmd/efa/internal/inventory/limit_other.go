//go:build !linux

package inventory

func lockedMemoryLimit() *uint64 { return nil }
