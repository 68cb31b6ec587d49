//go:build !amd64 && !arm64

package ring

import "unsafe"

// Package verbs opens no device on these CPUs, so no ring exists to call these on.

func fence()                                                                      {}
func pushSends(unsafe.Pointer, *uint64, uintptr, uint32, uint32, *uint32, uint32) {}
func ringAfterWrites(*uint32, uint32)                                             {}
func ring(*uint32, uint32)                                                        {}
func countWritten(*entry, uint32, uint32) uint32                                  { return 0 }
