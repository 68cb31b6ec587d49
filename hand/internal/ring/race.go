//go:build race

package ring

import "sync/atomic"

// The race detector cannot see that the device orders a post before its
// completion. It takes every cgo call for such an edge; this gives the direct
// path the same one, for our counters and for the program's buffers.
var device atomic.Uint32

func publish() { device.Add(1) }
func observe() { device.Load() }
