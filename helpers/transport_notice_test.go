package helpers_test

import (
	"cmp"
	"context"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTheReceiverIsNotToldWhileAChunkIsOut(t *testing.T) {
	const size = 64 << 10
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, size)
		// A try counts only if the stalled device took a chunk before the others were done.
		eventually(t, func() bool {
			clear(r.dst())
			release, nearlyDone := stall(t, "efa_2"), make(chan struct{})
			announce := sync.OnceFunc(func() { close(nearlyDone) })
			result := background(func() error {
				defer announce()
				return r.move(ctx, helpers.TransferConfig{Tag: 7, Progress: func(done, _ int) {
					if done >= size-trickle.MaxInFlight {
						announce()
					}
				}})
			})
			<-nearlyDone
			brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			heldBack := r.far.link.Wait(brief, 7) != nil
			if !heldBack {
				r.requireWhole(t)
			}

			release()
			if heldBack {
				require.NoError(t, r.far.link.Wait(ctx, 7))
				r.requireWhole(t)
			}
			require.NoError(t, <-result)
			return heldBack
		})
	})
}

func TestEachNoticeCountsOnceOverCutLinks(t *testing.T) {
	// They are more than the receives that are posted, and nobody waits for them yet.
	const senders, each = 8, 50
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices, farDevices, 1)
	cutLinks(t, "efa_0", "efa_5", "efa_7")
	var all sync.WaitGroup
	for sender := range senders {
		all.Go(func() {
			for range each {
				assert.NoError(t, r.near.link.Notify(ctx, helpers.Tag(1+sender%2)))
			}
		})
	}
	all.Wait()

	for _, tag := range []helpers.Tag{2, 1} {
		for range senders / 2 * each {
			require.NoError(t, r.far.link.Wait(ctx, tag))
		}
		require.ErrorIs(t, r.far.link.Wait(ended(), tag), context.Canceled)
	}
}

func TestANoticeThatCannotGoFailsATransferThatArrived(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 4096)
	err := r.move(efatest.Context(t), helpers.TransferConfig{Tag: 7, Progress: func(done, total int) {
		if done == total {
			cutLinks(t, nearDevices...)
		}
	}})

	var failure *helpers.TransferError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, []helpers.Range{{Offset: 0, Len: 4096}}, failure.Arrived)
	require.ErrorContains(t, err, "notify tag 7: every path failed")
}

func TestLinksBetweenTheSameHostsKeepTheirNoticesApart(t *testing.T) {
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 1)
	oldNear, oldFar := r.near.link, r.far.link
	connectHosts(t, r.near, r.far)

	require.NoError(t, oldNear.Notify(ctx, 1))
	require.NoError(t, oldFar.Wait(ctx, 1))
	require.NoError(t, oldNear.Notify(ctx, 1))
	require.NoError(t, oldFar.Close())
	require.NoError(t, r.near.link.Notify(ctx, 2))
	require.NoError(t, r.far.link.Wait(ctx, 2))
	require.ErrorIs(t, r.far.link.Wait(ended(), 1), context.Canceled)
	require.NoError(t, r.move(ctx, helpers.TransferConfig{}), "closing one link leaves the other its address handles")
}

func TestWaitOutlastsProbesAndEndsWithTheTransport(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, near, far := efatest.Context(t), openHost(t, trickle, nearDevices[:1]), openHost(t, trickle, farDevices[:1])
	connectHosts(t, near, far)
	fabric := efatest.Pause(t)
	waiting := background(func() error { return far.link.Wait(ctx, 1) })
	probes := 0
	eventually(t, func() bool { probes += fabric.Drain(); return probes >= 2 })

	require.NoError(t, far.Close())
	require.ErrorIs(t, <-waiting, efa.ErrClosed)
	require.ErrorIs(t, near.link.Wait(ctx, 0), syscall.EINVAL)
	require.ErrorIs(t, near.link.Notify(ctx, 0), syscall.EINVAL)
}

func TestNextGoesByFirstArrival(t *testing.T) {
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 1)
	for _, tag := range []helpers.Tag{9, 3, 9, 5, 4} {
		require.NoError(t, cmp.Or(r.near.link.Notify(ctx, tag), r.near.link.Notify(ctx, 100), r.far.link.Wait(ctx, 100)))
	}
	require.NoError(t, r.far.link.Wait(ctx, 5))
	for _, want := range []helpers.Tag{9, 9, 3, 4} {
		require.Equal(t, want, efatest.Must(r.far.link.Next(ctx))(t))
	}
	require.ErrorIs(t, errorOf(r.far.link.Next(ended())), context.Canceled)
}

func TestThousandsOfWaitsShareOneProbe(t *testing.T) {
	t.Parallel()
	count := scaled(3000)
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 1)
	start := time.Now()
	var waits sync.WaitGroup
	for tag := range helpers.Tag(count) {
		waits.Go(func() { assert.NoError(t, r.far.link.Wait(ctx, 1+tag/2)) })
	}
	eventually(t, func() bool { return r.far.totals().Probes > 0 })
	for tag := range helpers.Tag(count) {
		efatest.Must(r.tryStart(ctx, nil, helpers.TransferConfig{Tag: 1 + tag/2}))(t)
	}
	waits.Wait()
	require.LessOrEqual(t, float64(r.far.totals().Probes), 2*time.Since(start).Seconds())
}

// fillMailbox sends different tags until one is refused, and returns how many were sent.
func (r *route) fillMailbox(ctx context.Context, t *testing.T) (sent int, refusal error) {
	transfers := make([]*helpers.Transfer, 1<<16+100)
	for i := range transfers {
		transfers[i] = efatest.Must(r.tryStart(ctx, nil, helpers.TransferConfig{Tag: helpers.Tag(1 + i)}))(t)
	}
	for _, transfer := range transfers {
		if err := transfer.Wait(); err != nil {
			return sent, err
		}
		sent++
	}
	return sent, nil
}

func TestAFullMailboxPushesBackAndRecovers(t *testing.T) {
	needFastCPU(t)
	ctx, r := efatest.Context(t), newRoute(t, false, trickle, nearDevices[:2], farDevices[:2], 1)
	sent, refusal := r.fillMailbox(ctx, t)
	require.ErrorIs(t, refusal, syscall.ENOBUFS)
	require.Equal(t, 1<<16, sent)
	require.ErrorIs(t, r.near.link.Notify(ctx, 1), syscall.ENOBUFS)
	require.NoError(t, r.near.lease(t).Close(), "a full mailbox holds up nothing else")

	require.NoError(t, r.far.link.Wait(ctx, 1))
	require.NoError(t, r.near.link.Notify(ctx, helpers.Tag(sent+1)))
	for tag := range helpers.Tag(sent) {
		require.Equal(t, 2+tag, efatest.Must(r.far.link.Next(ctx))(t))
	}
}

func TestAReceiverThatCannotSendDropsNoNotice(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, r := efatest.Context(t), newRoute(t, false, impatient, nearDevices[:1], farDevices[:1], 1)
	for range 1000 {
		require.NoError(t, efatest.Fabric(t).FailNext(farDevices[0], efasim.AnyQP, efasim.Unresponsive))
	}
	sent, refusal := r.fillMailbox(ctx, t)
	require.ErrorIs(t, refusal, helpers.ErrPeerGone, "a sender that is held back learns that the peer does not answer")
	require.Positive(t, sent)
	for tag := range helpers.Tag(sent) {
		require.Equal(t, 1+tag, efatest.Must(r.far.link.Next(ctx))(t))
	}
}
