//go:build linux && cgo

package cuda_test

import (
	"reflect"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// copyOf is c := *mem, which go vet would flag.
func copyOf(mem *cuda.Memory) *cuda.Memory {
	c := new(cuda.Memory)
	reflect.ValueOf(c).Elem().Set(reflect.ValueOf(mem).Elem())
	return c
}

func TestACopyOfMemoryIsTheSameMemory(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	pd, mem := newPD(t), alloc(t, 0, 100)
	early := copyOf(mem)
	mr := efatest.Must(cuda.Register(pd, mem, efa.AccessLocalWrite))(t)
	require.ErrorIs(t, early.Close(), syscall.EBUSY)
	require.NoError(t, mr.Close())

	require.NoError(t, early.Close())
	next := alloc(t, 0, 100) // it may have the same address
	want := fill(t, next, 1)
	for name, call := range callsOn(pd, mem) {
		require.ErrorIs(t, call(), efa.ErrClosed, name)
	}
	require.NoError(t, mem.Close())
	requireBytes(t, want, contents(t, next))

	efatest.CallEveryMethod(t, new(cuda.Memory))
}
