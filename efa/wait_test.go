package efa_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// asleep counts the goroutines that are parked inside package efa.
func asleep() (count int) {
	stacks := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		state, _, _ := strings.Cut(stack, "\n")
		if (strings.Contains(state, "[IO wait") || strings.Contains(state, "[select") || strings.Contains(state, "[sleep")) && strings.Contains(stack, "verbs/efa.(*") {
			count++
		}
	}
	return count
}

func awaitSleepers(t *testing.T, count int) {
	t.Helper()
	for ctx := efatest.Context(t); asleep() < count; time.Sleep(200 * time.Microsecond) {
		require.NoError(t, ctx.Err(), "%d goroutines did not go to sleep", count)
	}
}

// startSleepers runs wait in count goroutines, and returns once all sleep. The channel gets their errors.
func startSleepers(t *testing.T, count int, wait func() error) <-chan error {
	results := make(chan error, count)
	for range count {
		go func() { results <- wait() }()
	}
	awaitSleepers(t, count)
	return results
}

func waitForOne(ctx context.Context, cq *efa.CQ) func() error {
	return func() error { return second(cq.Wait(ctx, make([]efa.WC, 1))) }
}

// eachSleep is eachPath, and also a device that sends no notifications.
func eachSleep(t *testing.T, test func(*testing.T, rig)) {
	eachPath(t, test)
	t.Run("no notifications", func(t *testing.T) { special(t, quietDevice).eachPath(test) })
}

func TestWaitWakesEachSleeper(t *testing.T) {
	eachSleep(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		ctx := efatest.Context(t)
		for _, count := range []int{1, 3, 1, 1, 2} { // more rounds than the doorbell's count of events has values
			require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, count)...))
			results := startSleepers(t, count, waitForOne(ctx, b.CQ))
			require.NoError(t, a.QP.PostSend(sendsTo(toB, 0, count)...))
			for range count {
				require.NoError(t, <-results)
			}
			a.Complete(count)
		}
		requireEmpty(t, b.CQ)
	})
}

func TestWaitEndsWithItsContextOrItsCQ(t *testing.T) {
	eachSleep(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		ctx, cancel := context.WithCancel(efatest.Context(t))
		results := startSleepers(t, 2, waitForOne(ctx, b.CQ))
		cancel()
		require.Equal(t, []error{context.Canceled, context.Canceled}, []error{<-results, <-results})

		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.Equal(t, context.DeadlineExceeded, waitForOne(brief, b.CQ)())
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)

		results = startSleepers(t, 2, waitForOne(efatest.Context(t), b.CQ))
		require.NoError(t, errors.Join(b.QP.Close(), b.CQ.Close()))
		refused(t, <-results, efa.ErrClosed, "the CQ is closed")
		refused(t, <-results, efa.ErrClosed, "the CQ is closed")
	})
}

// The pauses straddle the moment at which Wait stops spinning and arms the CQ.
func TestWaitMissesNoWakeUp(t *testing.T) {
	eachSleep(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		const rounds = 100
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, rounds)...))
		wait := waitForOne(efatest.Context(t), b.CQ)
		for round := range rounds {
			posted := make(chan error)
			go func() {
				for start := time.Now(); time.Since(start) < time.Duration(round)*time.Microsecond; {
					runtime.Gosched()
				}
				posted <- a.QP.PostSend(efa.Send(0, toB))
			}()
			require.NoError(t, wait())
			require.NoError(t, <-posted)
		}
	})
}

// Closing a QP takes other QPs' completions out of the ring, where a sleeper's interrupt
// may then find nothing.
func TestWaitWakesWhileAnotherQPOfItsCQCloses(t *testing.T) {
	eachSleep(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		for range 3 {
			victim := b.NewQP(efa.QPConfig{})
			require.NoError(t, errors.Join(victim.PostRecv(efa.Recv(1, b.MR.All())), b.QP.PostRecv(efa.Recv(2, b.MR.All()))))
			var closing sync.WaitGroup
			results := startSleepers(t, 1, func() error {
				for wcs := make([]efa.WC, 1); wcs[0].ID != 2; {
					if _, err := b.CQ.Wait(efatest.Context(t), wcs); err != nil {
						return err
					}
				}
				return nil
			})
			var closeErr error
			closing.Go(func() { closeErr = victim.Close() })
			require.NoError(t, a.QP.PostSend(efa.Send(0, toB)))
			require.NoError(t, <-results)
			closing.Wait()
			require.NoError(t, closeErr)
		}
	})
}

func TestWaitAllocatesNothingWithNoDeadline(t *testing.T) {
	eachSleep(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		const rounds = 20 // AllocsPerRun rounds down, which hides the few allocations of a new thread
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, rounds+1)...))
		asked, wcs := make(chan struct{}), make([]efa.WC, 1)
		defer close(asked)
		var err error
		go func() {
			for range asked {
				time.Sleep(200 * time.Microsecond) // past the spin
				if a.QP.PostSend(efa.Send(0, toB)) != nil {
					_ = errors.Join(b.QP.Close(), b.CQ.Close()) // which fails the wait
				}
			}
		}()
		require.Zero(t, testing.AllocsPerRun(rounds, func() {
			asked <- struct{}{}
			err = errors.Join(err, second(b.CQ.Wait(context.Background(), wcs))) // a context that can end costs an AfterFunc
		}))
		require.NoError(t, err)
	})
}

func TestWaitRefusesWhatCouldNeverReturn(t *testing.T) {
	cq := newest(t).node(0, efatest.Config{}).CQ
	refused(t, second(cq.Wait(t.Context(), nil)), syscall.EINVAL, "dst is empty")
	refused(t, cq.Notify(), syscall.EINVAL, "has no Channel")
}

func readable(t *testing.T, fd int, patience time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(patience.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return efatest.Must(n, err)(t) > 0
		}
	}
}

func TestAChannelTellsWhichCQHasACompletion(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		channel := efatest.Own(b.Dev.CreateCompChannel())(t)
		require.Same(t, b.Dev, channel.Context())
		var qps []*efa.QP
		for range 2 {
			cq, err := r.createCQ(b.Dev, efa.CQConfig{Channel: channel})
			if !r.orSkip().supports(err, channels) {
				return
			}
			qps = append(qps, b.NewQP(efa.QPConfig{SendCQ: efatest.Own(cq, err)(t), RecvCQ: cq}))
			require.Same(t, channel, cq.Config().Channel)
			refused(t, second(cq.Wait(t.Context(), make([]efa.WC, 1))), syscall.EINVAL, "use Notify")
		}
		require.False(t, readable(t, channel.FD(), 0))
		arrive := func(qp *efa.QP) {
			toB.QPN = qp.Num()
			require.NoError(t, errors.Join(qp.RecvCQ().Notify(), qp.PostRecv(efa.Recv(1, b.MR.All())), a.QP.PostSend(efa.Send(2, toB))))
			a.Complete(1)
			require.True(t, readable(t, channel.FD(), efatest.Patience))
		}
		for round := range 10 {
			qp := qps[round%2]
			arrive(qp)
			cq := efatest.Must(channel.Next(efatest.Context(t)))(t)
			require.Same(t, qp.RecvCQ(), cq)
			require.Equal(t, 1, efatest.Must(cq.Poll(make([]efa.WC, 2)))(t))
		}

		arrive(qps[0]) // an event that nobody reads must not hold up Close
		refused(t, channel.Close(), syscall.EBUSY, "2 CQs")
		require.NoError(t, errors.Join(qps[0].Close(), qps[0].RecvCQ().Close()))
		refused(t, second(r.createCQ(a.Dev, efa.CQConfig{Channel: channel})), syscall.EINVAL, "another Context")
	})
}

func TestAChannelOnADeviceWithNoNotifications(t *testing.T) {
	r := special(t, quietDevice)
	dev := r.open(0)
	err := second(dev.CreateCQ(efa.CQConfig{Channel: efatest.Own(dev.CreateCompChannel())(t)}))
	if r.has(channels) {
		refused(t, err, errors.ErrUnsupported, "device "+quietDevice+" sends no completion notifications")
	} else {
		r.supports(err, channels)
	}
}

func TestEventWaitsEndWithTheirContextOrTheirObject(t *testing.T) {
	dev := newest(t).open(0)
	channel := efatest.Own(dev.CreateCompChannel())(t)
	for _, c := range []struct {
		wait  func(context.Context) error
		close func() error
		fd    func() int
	}{
		{func(ctx context.Context) error { return second(channel.Next(ctx)) }, channel.Close, channel.FD},
		{func(ctx context.Context) error { return second(dev.NextAsyncEvent(ctx)) }, dev.Close, dev.AsyncFD},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		results := startSleepers(t, 2, func() error { return c.wait(ctx) })
		cancel()
		require.Equal(t, []error{context.Canceled, context.Canceled}, []error{<-results, <-results})

		results = startSleepers(t, 2, func() error { return c.wait(efatest.Context(t)) })
		require.NoError(t, c.close())
		refused(t, <-results, efa.ErrClosed)
		refused(t, <-results, efa.ErrClosed)
		require.Equal(t, -1, c.fd())
	}
}

func TestAsyncEventsNameTheirObject(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		fabric := efatest.Fabric(t)
		n := r.node(0, efatest.Config{})
		require.False(t, readable(t, n.Dev.AsyncFD(), 0))
		for text, want := range map[string]efa.AsyncEvent{
			"local work queue catastrophic error": {Type: efa.EventQPFatal, QP: n.QP},
			"CQ error":                            {Type: efa.EventCQErr, CQ: n.CQ},
			"port error":                          {Type: efa.EventPortErr, Port: 1},
			"local catastrophic error":            {Type: efa.EventDeviceFatal},
		} {
			qpn := efasim.AnyQP
			if want.QP != nil || want.CQ != nil {
				qpn = n.QP.Num()
			}
			require.NoError(t, fabric.RaiseEvent(n.Dev.Name(), qpn, want.Type))
			require.True(t, readable(t, n.Dev.AsyncFD(), efatest.Patience))
			got := efatest.Must(n.Dev.NextAsyncEvent(efatest.Context(t)))(t)
			require.True(t, want == got, "%v", got)
			require.Equal(t, text, got.String())
		}
		// Closing the node would hang on an event that was read and not acknowledged, or on this one.
		require.NoError(t, fabric.RaiseEvent(n.Dev.Name(), n.QP.Num(), efa.EventQPFatal))
	})
}
