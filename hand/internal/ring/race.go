//go:build race

package ring

import "sync/atomic"

// The race detector cannot see that the device orders a post before its
// completion. It treats every cgo call as a happens-before edge. This gives the direct
// path the same edge, for our counters and for the program's buffers.
var device atomic.Uint32

func publish() { device.Add(1) }
func observe() { device.Load() }
