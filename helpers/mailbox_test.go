package helpers

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/efatest"
)

// loopback returns a link of one device to itself.
func loopback(t *testing.T) *Link {
	transport := efatest.Own(OpenTransport(TransportConfig{Devices: []string{""}}))(t)
	self := efatest.Must(transport.address("test"))(t)
	link := efatest.Must(transport.link("test", self.session, self))(t)
	_, err := transport.link("test", self.session, self)
	require.ErrorContains(t, err, "an earlier meeting")
	return link
}

// A notice is sent again when its acknowledgement is lost, which the emulator never does.
func TestARepeatedNoticeCountsOnce(t *testing.T) {
	ctx, link := efatest.Context(t), loopback(t)
	for range 3 {
		require.NoError(t, link.send(ctx, notice{Seq: 100, Tag: 1}))
		require.NoError(t, link.Notify(ctx, 2))
		require.NoError(t, link.Wait(ctx, 2))
	}
	require.NoError(t, link.Wait(ctx, 1))
	now, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, link.Wait(now, 1), context.Canceled)
}

func TestStrayMessagesUseUpNoReceives(t *testing.T) {
	ctx, link := efatest.Context(t), loopback(t)
	stray := efatest.NewNode(t, efatest.Config{})
	to := efatest.Own(link.peer.endpoints[0].Peer(stray.PD))(t)
	for i := range 300 {
		require.NoError(t, stray.QP.PostSend(efa.Send(0, to.Dest, stray.SGE(0, []int{0, noticeSize, noticeSize + 1}[i%3]))))
		stray.Next()
	}
	require.NoError(t, link.Notify(ctx, 1))
	require.NoError(t, link.Wait(ctx, 1))
}

func TestAFullMailboxSaysSo(t *testing.T) {
	var m mailbox
	for i := range uint64(maxUnclaimedTags + 1) {
		m.put(i, Tag(1+i))
	}
	require.Len(t, m.unclaimed, maxUnclaimedTags)
	require.Len(t, m.seen, 1)
	require.Nil(t, efatest.Must(m.claim(maxUnclaimedTags))(t))
	_, err := m.claim(maxUnclaimedTags + 1)
	require.ErrorContains(t, err, "later ones were dropped")
}

func TestSeenSetAgreesWithAMap(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	var set seenSet
	model := map[uint64]bool{}
	for range 5000 {
		seq := dice.Uint64N(200) - 100 // both ends of the range
		require.Equal(t, !model[seq], set.add(seq), seq)
		model[seq] = true
	}
	require.Len(t, set, 2)

	for seq := range uint64(2 * maxSeenRuns) {
		require.True(t, set.add(1000+2*seq))
	}
	require.Len(t, set, maxSeenRuns)
	require.False(t, set.add(1000))
}

func TestScheduleListsExactlyWhatArrived(t *testing.T) {
	dice := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		s := newSchedule(1+dice.IntN(100), 1+dice.IntN(9))
		want := make([]bool, s.length)
		for range dice.IntN(12) {
			if s.enlist(1) == 0 {
				break
			}
			lost := map[chunk]bool{}
			for _, c := range s.take(make([]chunk, 5), 0) {
				span := s.span(c)
				require.False(t, want[span.Offset], "a chunk was handed out after it arrived")
				if dice.IntN(3) == 0 {
					lost[c] = true
					continue
				}
				s.finish(1, span.Len)
				copy(want[span.Offset:], slices.Repeat([]bool{true}, span.Len))
			}
			s.leave(maps.Keys(lost))
		}
		got, end := make([]bool, s.length), -1
		for _, r := range s.arrived() {
			require.Greater(t, r.Offset, end)
			copy(got[r.Offset:], slices.Repeat([]bool{true}, r.Len))
			end = r.Offset + r.Len
		}
		require.Equal(t, want, got)
	}
}

// Every other notice takes a silent path, and comes only after its time-out.
func TestLateNoticesCountAfterThousandsOvertakeThem(t *testing.T) {
	const late = 50_000
	var set seenSet
	for seq := range uint64(late) {
		set.add(2*seq + 2)
	}
	for seq := range uint64(100) {
		require.True(t, set.add(2*seq+1))
	}
}
