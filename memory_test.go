//go:build linux && cgo && (amd64 || arm64)

package verbs_test

import (
	"runtime"
	"syscall"
	"testing"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	t.Run("RegMRSlice", func(t *testing.T) {
		l, buf := newLoopback(t), make([]byte, size)
		l.receiveAfterTheStackMoves(must(verbs.RegMRSlice(l.pd, buf, access)))
		assert.Equal(t, "hello", string(buf[:5]))
	})
}

func TestASliceLivesExactlyAsLongAsItsRegion(t *testing.T) {
	l := newLoopback(t)
	register := func(access verbs.AccessFlags) (collected func() bool, mr *verbs.MR, err error) {
		buf := make([]byte, 4096)
		first := weak.Make(&buf[0])
		mr, err = verbs.RegMRSlice(l.pd, buf, access)
		return func() bool { runtime.GC(); return first.Value() == nil }, mr, err
	}

	collected, mr, err := register(0)
	require.NoError(t, err)
	assert.False(t, collected())

	mr.Handle += 1 << 20 // the kernel knows no such region
	require.Error(t, verbs.DeregMR(mr))
	mr.Handle -= 1 << 20
	assert.False(t, collected(), "after a failure to deregister")

	require.NoError(t, verbs.DeregMR(mr))
	assert.True(t, collected())

	collected, _, err = register(verbs.AccessRemoteWrite) // which needs AccessLocalWrite
	require.Error(t, err)
	assert.True(t, collected(), "after a failure to register")

	_, err = verbs.RegMRSlice(l.pd, nil, 0)
	assert.ErrorIs(t, err, syscall.EINVAL)
}
