//go:build linux && cgo

package efasim_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// These tests are of the ways in which a card is, or may be, less kind than a program expects.

func TestAKeyComesBackAfter16Registrations(t *testing.T) {
	fabric(t)
	a, b, toB := pair(t)
	closed := must(b.tryRegister(b.mem, b.access()))
	stale := region{MR: closed}.at(0)
	require.NoError(t, verbs.DeregMR(closed))
	for range 15 {
		mr := must(b.tryRegister(b.mem, b.access()))
		a.post(read(1, toB, stale, a.sge(0, 8)))
		a.ends(1, efasim.BadRKey)
		require.NoError(t, verbs.DeregMR(mr))
	}
	keep(t, verbs.DeregMR)(b.tryRegister(b.mem, b.access()))
	a.post(read(2, toB, stale, a.sge(0, 8)))
	a.ok(2)
}

func TestAPostedReceiveHoldsItsMR(t *testing.T) {
	a, b, toB := pair(t)
	used, pending := must(b.tryRegister(b.mem, b.access())), must(b.tryRegister(b.mem, b.access()))
	b.recv(1, region{MR: used}.sge(0, 8))
	b.recv(2, b.sge(0, 8), region{MR: pending}.sge(8, 8))
	assert.ErrorIs(t, verbs.DeregMR(used), syscall.EINVAL)

	a.post(send(3, toB, a.sge(0, 8)))
	b.ok(1)
	assert.NoError(t, verbs.DeregMR(used))
	assert.ErrorIs(t, verbs.DeregMR(pending), syscall.EINVAL)
	require.NoError(t, b.destroy())
	assert.NoError(t, verbs.DeregMR(pending))
}

func TestRDMAChecksTheQKey(t *testing.T) {
	if ranWithDefaults(t) {
		return
	}
	a, b, toB := pair(t)
	toB.qkey++
	a.post(read(1, toB, b.at(0), a.sge(0, 8)))
	a.ends(1, efasim.NoSuchQP)
}

func TestRDMACanIgnoreTheQKey(t *testing.T) {
	t.Setenv("EFASIM_RDMA_QKEY", " Ignore")
	if ranInChild(t, efasim.Config{}) {
		return
	}
	a, b, toB := pair(t)
	toB.qkey++
	a.post(send(1, toB))
	a.ends(1, efasim.NoSuchQP)
	a.post(read(2, toB, b.at(0), a.sge(0, 8)))
	a.ok(2)
	if !has(releaseWrite) {
		return
	}
	f := fabric(t)
	require.NoError(t, f.SilenceLink(b.name, time.Nanosecond))
	require.NoError(t, f.KeepLateWrites(b.name))
	a.post(write(3, toB, b.at(0), a.sge(0, 8)))
	a.ends(3, efasim.Unresponsive)
	assert.Equal(t, 1, must(f.LandLateWrites(b.name)))
}

func TestACardCanRefuseASecondAH(t *testing.T) {
	t.Setenv("EFASIM_SECOND_AH", "refuse")
	if ranInChild(t, efasim.Config{}) {
		return
	}
	a, b := newHost(t, devA), newHost(t, devB)
	first := must(a.tryAH(b.gid))
	assert.ErrorIs(t, errOf(a.tryAH(b.gid)), syscall.EINVAL)
	keep(t, verbs.DestroyAH)(newHost(t, devA).tryAH(b.gid))
	require.NoError(t, verbs.DestroyAH(first))
	keep(t, verbs.DestroyAH)(a.tryAH(b.gid))
}
