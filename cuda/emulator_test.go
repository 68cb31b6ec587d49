//go:build linux && cgo

package cuda_test

import (
	"bytes"
	"os"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// These test what the emulator does for a program that uses GPU memory.

// holdGPUWrites leaves it to flushes alone to show data to CUDA, until the test ends.
func holdGPUWrites(t *testing.T) {
	require.NoError(t, efasim.Current().HoldGPUWrites(time.Hour))
	t.Cleanup(func() { require.NoError(t, efasim.Current().HoldGPUWrites(10*time.Millisecond)) })
}

// eachEmulatedRoute runs f on the stand-in by each route that registers memory.
func eachEmulatedRoute(t *testing.T, f func(*testing.T)) {
	eachRoute(t, func(t *testing.T) {
		if onStandIn(t) {
			f(t)
		}
	})
}

func TestAFabricsGPUsHaveADriver(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t, "CUDATEST=none", "EFASIM=off", "CUDA_VISIBLE_DEVICES=7, 2,9,1"))
		return
	}
	host := efatest.Must(efasim.HostNamed("p4d"))(t)
	efatest.OwnFabric(t, host)
	gpus := efatest.Must(cuda.GPUs())(t)
	require.Len(t, gpus, 2)
	assert.Equal(t, path.Base(host.GPUs[7].Path), gpus[0].PCIAddress)
	assert.Equal(t, path.Base(host.GPUs[2].Path), gpus[1].PCIAddress)
	assert.Equal(t, "hello, GPU\n", printedBy(t, Example))

	require.NoError(t, os.Unsetenv("CUDA_VISIBLE_DEVICES"))
	assert.Len(t, efatest.Must(cuda.GPUs())(t), 8)
}

// heldWrite is a write to GPU memory that has completed at its sender.
type heldWrite struct {
	*link
	buf        cuda.Buffer
	mr         *efa.MR
	old, fresh []byte
}

func newHeldWrite(t *testing.T) *heldWrite {
	w := &heldWrite{link: newLink(t), buf: slice(t, alloc(t, 1, 3*pageSize), pageSize+1, 1000), fresh: efatest.Pattern(2, 1000)}
	holdGPUWrites(t)
	w.old = fill(t, w.buf, 1)
	w.mr = register(t, w.dst, w.buf)
	post(t, w.src, []efa.SendWR{efa.Write(1, w.toDst, w.mr.Remote(), w.src.Register(w.fresh).All())})
	return w
}

// readThrough returns what an RDMA read of buf through a node's card gives.
func readThrough(t *testing.T, n *efatest.Node, buf cuda.Buffer) []byte {
	post(t, n, []efa.SendWR{efa.Read(1, n.Resolve(n), register(t, n, buf).Remote(), n.SGE(0, buf.Len()))})
	return n.Buf[:buf.Len()]
}

func TestAWriteNeedsItsCardsFlushAndThenCUDAs(t *testing.T) {
	needsWrite(t)
	eachEmulatedRoute(t, func(t *testing.T) {
		w := newHeldWrite(t)
		otherGPU := alloc(t, 0, 1)
		requireBytes(t, w.old, readThrough(t, w.src, w.buf))
		readThrough(t, w.dst, otherGPU)
		requireBytes(t, w.old, contents(t, w.buf))

		requireBytes(t, w.fresh[10:20], readThrough(t, w.dst, slice(t, w.buf, 10, 10)))
		requireBytes(t, w.fresh, readThrough(t, w.src, w.buf))
		require.NoError(t, cuda.FlushWrites(otherGPU, cuda.FlushOwner))
		requireBytes(t, w.old, unflushed(t, 1, w.buf))

		require.NoError(t, cuda.FlushWrites(w.buf, cuda.FlushOwner))
		requireBytes(t, w.fresh, unflushed(t, 1, w.buf))
	})
}

func TestAHeldWriteLandsInTime(t *testing.T) {
	needsWrite(t)
	if !onStandIn(t) {
		return
	}
	w := newHeldWrite(t)
	require.NoError(t, efasim.Current().HoldGPUWrites(50*time.Millisecond))
	for ctx := efatest.Context(t); !bytes.Equal(w.fresh, unflushed(t, 1, w.buf)); time.Sleep(5 * time.Millisecond) {
		require.NoError(t, ctx.Err())
	}
	assert.ErrorContains(t, efasim.Current().HoldGPUWrites(-1), "from 0 to a year")
}

func TestAHeldWriteLandsBeforeItsMRCloses(t *testing.T) {
	needsWrite(t)
	eachEmulatedRoute(t, func(t *testing.T) {
		w := newHeldWrite(t)
		require.NoError(t, w.mr.Close())
		requireBytes(t, w.fresh, unflushed(t, 1, w.buf))
	})
}

func TestReadsAndReceivesNeedOnlyCUDAsFlush(t *testing.T) {
	eachEmulatedRoute(t, func(t *testing.T) {
		holdGPUWrites(t)
		for _, move := range []func(l *link, to, from *efa.MR){(*link).read, (*link).send} {
			l, buf, fresh := newLink(t), alloc(t, 0, 1000), efatest.Pattern(2, 1000)
			old := fill(t, buf, 1)
			move(l, register(t, l.dst, buf), l.src.Register(fresh))
			requireBytes(t, old, unflushed(t, 0, buf))
			requireBytes(t, fresh, contents(t, buf))
		}
	})
}

func TestDataThatHasArrivedDoesNotUndoALaterCopy(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	holdGPUWrites(t)
	l, buf := newLink(t), alloc(t, 0, 1000)
	l.read(register(t, l.dst, buf), l.src.Register(efatest.Pattern(1, 1000)))
	want := fill(t, buf, 2)
	requireBytes(t, want, contents(t, buf))
}
