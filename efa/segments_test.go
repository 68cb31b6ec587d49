package efa_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// postSegments is PostWrites or PostReads.
type postSegments func(*efa.QP, uint64, efa.Dest, efa.Remote, *efa.MR, []efa.Segment) error

// eachSegmentPost runs test with both calls, on each path of each kind of device that has them.
func eachSegmentPost(t *testing.T, test func(t *testing.T, r rig, post postSegments, writing bool)) {
	for name, c := range map[string]struct {
		post  postSegments
		needs feature
	}{"write": {(*efa.QP).PostWrites, rdmaWrite}, "read": {(*efa.QP).PostReads, rdmaRead}} {
		t.Run(name, func(t *testing.T) {
			eachPath(t, func(t *testing.T, r rig) {
				n := r.node(0, efatest.Config{})
				if r.orSkip().supports(c.post(n.QP, 0, n.Resolve(n), n.MR.Remote(), n.MR, nil), c.needs) {
					test(t, r, c.post, c.needs == rdmaWrite)
				}
			})
		})
	}
}

func TestSegmentsMoveTheirBytesAndNoOthers(t *testing.T) {
	eachSegmentPost(t, func(t *testing.T, r rig, post postSegments, writing bool) {
		const count, slot, base = 1280, 40, 100
		a, b, toB := r.pair(efatest.Config{CQ: efa.CQConfig{Entries: count}, QP: efa.QPConfig{MaxSendWR: count}})
		random := rand.New(rand.NewPCG(5, 5))
		locals, remotes := random.Perm(count), random.Perm(count)
		segments := numbered(0, count, func(i uint64) efa.Segment {
			return efa.Segment{Local: slot * locals[i], Remote: slot * remotes[i], Len: random.IntN(slot + 1)}
		})
		source, target := a, b
		if !writing {
			source = b
			target = a
		}
		copy(source.Buf, efatest.Pattern(3, len(source.Buf)))
		want := make([]byte, len(target.Buf))
		for _, s := range segments {
			if writing {
				copy(want[base+s.Remote:], a.Buf[s.Local:][:s.Len])
			} else {
				copy(want[s.Local:], b.Buf[base+s.Remote:][:s.Len])
			}
		}

		const firstID = 1<<40 - 7
		require.NoError(t, post(a.QP, firstID, toB, b.Remote(base, count*slot), a.MR, segments))
		clear(segments)
		require.Equal(t, idRange(firstID, count), sortedIDs(a.Complete(count)))
		require.True(t, bytes.Equal(want, target.Buf))
	})
}

func TestABadSegmentPostsNothing(t *testing.T) {
	eachSegmentPost(t, func(t *testing.T, r rig, post postSegments, _ bool) {
		a, b, toB := r.pair(efatest.Config{Size: 1000})
		remote, good, depth := b.Remote(0, 500), efa.Segment{Local: 992, Remote: 492, Len: 8}, a.QP.Cap().MaxSendWR
		const local, far = "within the MR's 1000 bytes", "within the Remote's 500 bytes"
		for bad, words := range map[efa.Segment]string{
			{Local: 993, Len: 8}: local, {Local: 1001}: local, {Local: -1, Len: 1}: local, {Len: -1}: local, {Local: 8, Remote: 8, Len: -8}: local,
			{Local: math.MaxInt, Len: 2}: local, {Local: math.MinInt}: local, {Local: 1, Remote: 1, Len: math.MaxInt}: local, {Len: 1<<32 + 1}: local,
			{Remote: 493, Len: 8}: far, {Remote: -1, Len: 1}: far, {Remote: math.MaxInt, Len: 2}: far, {Len: 501}: far,
		} {
			for _, index := range []int{0, 17, depth - 1} {
				segments := numbered(0, depth, func(uint64) efa.Segment { return good })
				segments[index] = bad
				refusedAt(t, post(a.QP, 0, toB, remote, a.MR, segments), index, syscall.EINVAL, words)
			}
		}

		one := []efa.Segment{good}
		closed, foreign := a.Register(make([]byte, 1000)), efatest.Own(efatest.Own(a.Dev.AllocPD())(t).RegMR(make([]byte, 1000), 0))(t)
		require.NoError(t, closed.Close())
		refusedAt(t, post(a.QP, 0, toB, remote, closed, one), 0, efa.ErrClosed, "the MR is closed")
		refusedAt(t, post(a.QP, 0, toB, remote, nil, one), 0, efa.ErrClosed, "is nil")
		refusedAt(t, post(a.QP, 0, toB, remote, foreign, one), 0, syscall.EINVAL, "another PD")
		refusedAt(t, post(a.QP, 0, efa.Dest{}, remote, a.MR, one), 0, syscall.EINVAL, "Dest.AH is nil")
		refusedAt(t, post(a.QP, 0, toB, efa.Remote{Addr: math.MaxUint64 - 9, Len: 500}, a.MR, one), 0, syscall.EINVAL, "end of the address space")
		refusedAt(t, post(a.QP, 0, toB, efa.Remote{Len: math.MaxUint64}, a.MR, []efa.Segment{good, {Remote: -9, Len: 8}}), 1, syscall.EINVAL, "offset -9")
		refused(t, post(a.QP, 0, toB, remote, a.MR, make([]efa.Segment, depth+1)), syscall.EINVAL, "can never fit")
		require.Equal(t, depth, a.QP.SendRoom())

		require.NoError(t, post(a.QP, 7, toB, remote, a.MR, one))
		require.Equal(t, efa.ErrQueueFull, post(a.QP, 0, toB, remote, a.MR, make([]efa.Segment, depth)))
		require.EqualValues(t, 7, a.Complete(1)[0].ID)
		requireEmpty(t, a.CQ)
	})
}

func TestASegmentOverTheDevicesLimitIsRefused(t *testing.T) {
	efatest.Fabric(t) // hardware would pin it all
	a, _, toB := newest(t).pair(efatest.Config{})
	const size = 1<<32 + 8
	mr := efatest.Own(a.PD.RegMR(mapMemory(t, -1, size, syscall.PROT_READ), 0))(t)
	for _, length := range []int{1<<30 + 1, size} {
		refusedAt(t, a.QP.PostReads(0, toB, efa.Remote{Len: size}, mr, []efa.Segment{{}, {Len: length}}), 1, syscall.EINVAL, "limit is 1073741824")
	}
}

func TestSegmentsRaceWithTheirAHsClose(t *testing.T) {
	eachSegmentPost(t, func(t *testing.T, r rig, post postSegments, _ bool) {
		a, b, toB := r.pair(efatest.Config{})
		segments, wcs := []efa.Segment{{Len: 8}, {Local: 8, Remote: 8, Len: 8}}, make([]efa.WC, 16)
		require.NoError(t, post(a.QP, 0, toB, b.MR.Remote(), a.MR, segments)) // the QP now remembers the route
		closed := make(chan error, 1)
		go func() { closed <- toB.AH.Close() }()
		var err error
		for err == nil || errors.Is(err, efa.ErrQueueFull) {
			err = post(a.QP, 0, toB, b.MR.Remote(), a.MR, segments)
			efatest.Must(a.CQ.Poll(wcs))(t)
			runtime.Gosched()
		}
		refusedAt(t, err, 0, efa.ErrClosed, "the AH is closed")
		require.NoError(t, <-closed)
	})
}

func TestSegmentsAndRefilledRequestsAllocateNothing(t *testing.T) {
	eachSegmentPost(t, func(t *testing.T, r rig, _ postSegments, writing bool) {
		a, b, toB := r.pair(efatest.Config{})
		remote, wrs := b.MR.Remote(), make([]efa.SendWR, 1)
		var err error
		require.Zero(t, testing.AllocsPerRun(20, func() {
			sge, sgeErr := a.MR.SGE(8, 8)
			part, sliceErr := remote.Slice(8, 8)
			if segments := []efa.Segment{{Len: 8}, {Local: 16, Remote: 16, Len: 8}}; writing {
				wrs[0].SetWrite(2, toB, part, sge)
				err = errors.Join(err, a.QP.PostWrites(0, toB, remote, a.MR, segments))
			} else {
				wrs[0].SetRead(2, toB, part, sge)
				err = errors.Join(err, a.QP.PostReads(0, toB, remote, a.MR, segments))
			}
			err = errors.Join(err, sgeErr, sliceErr, a.QP.PostSend(wrs...))
		}))
		require.NoError(t, err)
		a.Complete(21 * 3)
	})
}

func TestRefillingARequestEqualsAssigningIt(t *testing.T) {
	to, remote, sge := efa.Dest{AH: new(efa.AH), QPN: 2, QKey: 3}, efa.Remote{Addr: 4, Len: 5, RKey: 6}, efa.SGE{Addr: 7, Length: 8, LKey: 9}
	used := efa.Write(99, efa.Dest{QPN: 99}, efa.Remote{Addr: 99}, sge, sge, sge).WithImm(99)
	used.Flags = efa.SendInline
	used.Hints = efa.HintBurstPPSSensitive
	used.Inline = []byte("old")
	send, write, read := used, used, used
	send.SetSend(1, to, sge)
	write.SetWrite(1, to, remote, sge)
	read.SetRead(1, to, remote, sge)
	require.Equal(t, []efa.SendWR{efa.Send(1, to, sge), efa.Write(1, to, remote, sge), efa.Read(1, to, remote, sge)}, []efa.SendWR{send, write, read})
}
