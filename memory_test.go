//go:build linux && cgo && (amd64 || arm64)

package verbs_test

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs"
)

// growStack uses a kibibyte of stack for each level.
//
//go:noinline
func growStack(levels int) byte {
	var frame [1024]byte
	if levels > 0 {
		frame[levels%len(frame)] = growStack(levels - 1)
	}
	return frame[levels/len(frame)]
}

// receiveAfterTheStackMoves has "hello" delivered to mr, and deregisters it.
func (l *loopback) receiveAfterTheStackMoves(mr *verbs.MR) {
	l.postRecv(receiveInto(mr))
	growStack(1000)
	runtime.GC()
	l.send("hello")
	awaitBoth(l.poll)
	check(verbs.DeregMR(mr))
}

func TestALocalBufferReceivesAfterTheStackGrows(t *testing.T) {
	const size, access = 4096, verbs.AccessLocalWrite
	t.Run("RegMR", func(t *testing.T) {
		l, buf := newLoopback(t), make([]byte, size)
		l.receiveAfterTheStackMoves(must(verbs.RegMR(l.pd, uintptr(unsafe.Pointer(&buf[0])), size, access)))
		assert.Equal(t, "hello", string(buf[:5]))
	})
}
