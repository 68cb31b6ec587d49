package helpers_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/broadcast"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func limitCards(t *testing.T, count, bytesPerSecond int) {
	fabric := efatest.Fabric(t)
	for i := range count {
		device := fmt.Sprint("efa_", i)
		require.NoError(t, fabric.LimitBandwidth(device, bytesPerSecond))
		t.Cleanup(func() { require.NoError(t, fabric.LimitBandwidth(device, 0)) })
	}
}

// slowMembers returns ranks whose broadcast takes half a second.
func slowMembers(t *testing.T, size int) []*member {
	const length = 1 << 20
	limitCards(t, size, 2*length)
	return newMembers(t, size, length)
}

// midway calls f once, at the first progress.
func midway(f func()) helpers.BroadcastConfig {
	called := false
	return helpers.BroadcastConfig{Progress: func(int, int) {
		if !called {
			called = true
			f()
		}
	}}
}

func TestARankThatGivesUpMayReuseItsMemory(t *testing.T) {
	ctx, members := efatest.Context(t), slowMembers(t, 4)
	want := members[0].fill(1)
	impatient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	quitter := background(func() error {
		defer members[2].fill(2)
		return members[2].Broadcast(impatient, members[2].group, members[2].regions, midway(giveUp))
	})
	rest := []*member{members[0], members[1], members[3]}
	errs := broadcastAll(ctx, rest, helpers.BroadcastConfig{})
	require.ErrorIs(t, <-quitter, context.Canceled)
	require.NoError(t, errors.Join(errs[1:]...))
	require.Len(t, failedRanks(t, errs[0]), 1)
	requireCopies(t, want, rest...)
	requireCopies(t, efatest.Pattern(2, len(want)), members[2])
}

func TestTheChainGoesRoundACutRank(t *testing.T) {
	ctx, members := efatest.Context(t), slowMembers(t, 4)
	want := members[0].fill(1)
	cut := members[2].start(ctx, midway(func() { cutLinks(t, "efa_2") }))
	rest := []*member{members[0], members[1], members[3]}
	errs := broadcastAll(ctx, rest, helpers.BroadcastConfig{})
	require.Error(t, <-cut)
	require.NoError(t, errors.Join(errs[1:]...))
	require.Len(t, failedRanks(t, errs[0]), 1)
	require.ErrorContains(t, failedRanks(t, errs[0])[2], "no data reaches it")
	requireCopies(t, want, rest...)
}

func TestARootThatGivesUpMayReuseItsMemory(t *testing.T) {
	ctx, members := efatest.Context(t), slowMembers(t, 3)
	want := members[0].fill(1)
	impatient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	root := background(func() error {
		defer members[0].fill(2)
		return members[0].Broadcast(impatient, members[0].group, members[0].regions, midway(giveUp))
	})
	for i, err := range broadcastAll(ctx, members[1:], helpers.BroadcastConfig{}) {
		if err == nil {
			requireCopies(t, want, members[1+i])
		} else {
			require.ErrorContains(t, err, "the root failed: context canceled")
		}
	}
	require.ErrorIs(t, <-root, context.Canceled)
}

func TestATransportKeepsOnlyAFewLinks(t *testing.T) {
	const partners = 12
	if !efatest.OwnFabric(t, efasim.Config{Devices: slices.Repeat(efatest.Profiles("p5"), 1+partners)}) {
		return
	}
	var members []*member
	for rank, g := range openGroups(t, 1+partners) {
		members = append(members, newMember(t, g, []string{fmt.Sprint("efa_", rank)}, 100))
	}
	// Each comes when the last has gone, and so reads from the root.
	root := members[0].start(efatest.Context(t), helpers.BroadcastConfig{})
	for _, m := range members[1:] {
		require.NoError(t, <-m.start(efatest.Context(t), helpers.BroadcastConfig{}))
	}
	require.NoError(t, <-root)
	require.Equal(t, 8, countObjects(t, efasim.KindAH, "efa_0"))
	// The first partners offer links that the root has closed.
	requireBroadcast(t, members, 0, 1)
}

// A stream's bytes pass through a ring. One rank finds one piece spoilt.
func TestASpoiltPieceIsReadAgainAndNotPassedOn(t *testing.T) {
	const piece, size, spoilt = broadcast.MinPiece, 40*broadcast.MinPiece + 1, 20
	want := efatest.Pattern(1, size)
	matches := func(p int, slot []byte) bool { return bytes.Equal(slot, want[p*piece:][:len(slot)]) }
	members := newMembers(t, 3, 8*piece)
	var results []<-chan error
	var failedChecks, drained, commits atomic.Int64
	for rank, m := range members {
		var struck atomic.Bool
		stream := &broadcast.Stream{
			Size:  size,
			Piece: piece,
			Fill: func(_ context.Context, p int, slot []byte) error {
				copy(slot, want[p*piece:])
				return nil
			},
			Check: func(p int, slot []byte) error {
				if rank == 1 && p == spoilt && !struck.Swap(true) {
					slot[0]++
				}
				if matches(p, slot) {
					return nil
				}
				failedChecks.Add(1)
				return errors.New("spoilt")
			},
			Drain: func(_ context.Context, p int, slot []byte) error {
				assert.True(t, matches(p, slot))
				drained.Add(int64(len(slot)))
				return nil
			},
			Commit: func(context.Context) error {
				commits.Add(1)
				return nil
			},
		}
		results = append(results, m.start(broadcast.WithStream(efatest.Context(t), stream), helpers.BroadcastConfig{}))
	}
	for _, result := range results {
		require.NoError(t, <-result)
	}
	require.EqualValues(t, 1, failedChecks.Load())
	require.EqualValues(t, 2*size, drained.Load())
	require.EqualValues(t, 2, commits.Load())
}
