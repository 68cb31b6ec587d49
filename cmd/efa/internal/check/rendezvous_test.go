package check

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

func TestMissingRanksAreNamedAndTheRestJudged(t *testing.T) {
	grouptest.InVirtualTime(t, func(t testing.TB) {
		c := newCluster(t, 8, 2)
		c.absent = map[int]bool{3: true, 4: true, 6: true}
		c.speed = map[cardID]Rate{{7, 0}: 0}
		c.Wait = 20 * time.Second
		start := time.Now()

		require.Equal(t, []string{"3  missing", "4  missing", "6  missing", "7 efa_0 failed"}, suspects(c.run(t)))
		require.Equal(t, "ranks 3-4, 6", c.late)
		require.Contains(t, c.report.Text(80), "ranks 3-4, 6: did not join within 20s")
		require.Equal(t, c.Wait, time.Since(start))
	})
}

// misbehave has rank 3 of 8 go through a relay, and calls f with each of its answers. Its cards
// fail, and efa_0 of rank 7 is slow.
func misbehave(t testing.TB, timeout time.Duration, f func(*grouptest.Relay, request, *answer)) *cluster {
	c := newCluster(t, 8, 2)
	c.absent = map[int]bool{3: true}
	c.speed = map[cardID]Rate{{3, 0}: 0, {7, 0}: 0.3}
	c.Timeout = timeout
	relay := grouptest.NewRelay(t, c.Rendezvous)
	c.answered = func(rank int, r request, a *answer) {
		if rank == 3 && r.Order != nil {
			f(relay, r, a)
		}
	}
	config := c.configOf(3)
	config.Rendezvous = relay.Addr()
	c.others.Go(func() { _, c.errs[3] = Run(t.Context(), config) })
	c.run(t)
	return c
}

func TestARankThatDiesIsNamedAndNotItsPartner(t *testing.T) {
	c := misbehave(t, efatest.Patience, func(relay *grouptest.Relay, r request, _ *answer) {
		if r.Order.Kind == perf.Finish {
			relay.Cut()
		}
	})
	require.Equal(t, []string{"3  died", "7 efa_0 slow"}, suspects(c.report))
	require.ErrorIs(t, c.errs[3], helpers.ErrRankLeft)
}

func TestARankThatHangsIsNamedAndNotItsPartner(t *testing.T) {
	grouptest.InVirtualTime(t, func(t testing.TB) {
		c := misbehave(t, time.Second, func(*grouptest.Relay, request, *answer) { time.Sleep(3500 * time.Millisecond) })
		require.Equal(t, []string{"3  hung", "7 efa_0 slow"}, suspects(c.report))
		require.ErrorContains(t, c.errs[3], "this rank hung in round 1")
	})
}

func TestImpossibleResultsAreRefused(t *testing.T) {
	for _, spoil := range []func(*perf.Reply){
		func(r *perf.Reply) { r.Flows = nil },
		func(r *perf.Reply) { r.Flows[0].Tally.Messages++ },
		func(r *perf.Reply) { r.Flows[0].Tally.Elapsed = 1 },
		func(r *perf.Reply) { r.Flows[0].Tally = perf.Tally{} },
	} {
		c := misbehave(t, efatest.Patience, func(_ *grouptest.Relay, r request, a *answer) {
			if r.Order.Kind == perf.Collect {
				spoil(&a.Reply)
			}
		})
		require.Equal(t, []string{"3  failed", "7 efa_0 slow"}, suspects(c.report))
	}
}

func TestRankZeroSeesAsManyMessagesHoweverLongARoundIs(t *testing.T) {
	c := newCluster(t, 2, 32)
	c.Duration = time.Hour
	c.Op = perf.Send
	c.Size = 8 << 10
	answers := 0
	c.answered = func(rank int, _ request, _ *answer) {
		if rank == 1 {
			answers++
		}
	}
	require.True(t, c.run(t).Passed)
	const perRound, forSolos = 17, 12
	require.LessOrEqual(t, answers, 3*perRound+forSolos)
}

func TestARankMayTakeLongToFindItsCards(t *testing.T) {
	grouptest.InVirtualTime(t, func(t testing.TB) {
		c := newCluster(t, 2, 1)
		c.Timeout = 2 * time.Second
		c.offered = func(rank int, _ *offer) { time.Sleep(time.Duration(rank) * (c.Timeout + time.Second/2)) }
		require.True(t, c.run(t).Passed)
	})
}

func TestTheRestAreJudgedWhenRankZeroHangsOnItsCards(t *testing.T) {
	grouptest.InVirtualTime(t, func(t testing.TB) {
		c := newCluster(t, 4, 1)
		c.Wait = 3 * time.Second
		c.Timeout = 3 * time.Second
		c.speed = map[cardID]Rate{{2, 0}: 0}
		c.offered = func(rank int, _ *offer) {
			if rank == 0 {
				<-t.Context().Done()
			}
		}
		require.Equal(t, []string{"0  missing", "2 efa_0 failed"}, suspects(c.run(t)))
	})
}

func TestRanksThatDoNotBelongAreToldWhy(t *testing.T) {
	c := newCluster(t, 2, 1)
	c.absent = map[int]bool{1: true}
	refused := func(change func(*Config), want string) {
		config := c.configOf(1)
		change(&config)
		_, err := Run(t.Context(), config)
		assert.ErrorContains(t, err, want)
	}
	c.measured = func(_ context.Context, rank int, a assignment, _ []outcome) {
		if rank == 1 && a.Round == 1 {
			refused(func(*Config) {}, "another process has rank 1")
		}
	}
	c.others.Go(func() {
		refused(func(c *Config) { c.Job = "other" }, "belongs to another job")
		refused(func(c *Config) { c.Ranks = 3 }, "job has 2 ranks")
		c.start(t.Context(), 1)
	})
	require.True(t, c.run(t).Passed)
}

func TestARankThatComesLateIsToldSo(t *testing.T) {
	grouptest.InVirtualTime(t, func(t testing.TB) {
		c := newCluster(t, 2, 1)
		c.absent = map[int]bool{1: true}
		c.Wait = 2 * time.Second
		c.measured = func(context.Context, int, assignment, []outcome) {
			config := c.configOf(1)
			config.Wait = efatest.Patience
			if c.errs[1] == nil {
				_, c.errs[1] = Run(t.Context(), config)
			}
		}
		require.Equal(t, []string{"1  missing"}, suspects(c.run(t)))
		require.ErrorContains(t, c.errs[1], "has begun without this rank")
	})
}

func TestARankMayRestartBeforeTheFirstRound(t *testing.T) {
	c := newCluster(t, 3, 1)
	c.absent = map[int]bool{1: true, 2: true}
	awaitHello := func() {
		assert.NoError(t, c.group.Store.Watch(t.Context(), "from/1/hello", func(e helpers.Event) bool { return e.Kind != helpers.KeySet }))
	}
	c.others.Go(func() {
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			awaitHello()
			stop()
		}()
		_, err := Run(ctx, c.configOf(1))
		assert.ErrorIs(t, err, context.Canceled)
		c.start(t.Context(), 1)
		awaitHello()
		c.start(t.Context(), 2)
	})
	require.True(t, c.run(t).Passed)
}

func TestAnInterruptedRunReportsWhatItHas(t *testing.T) {
	c := newCluster(t, 4, 1)
	ctx, interrupt := context.WithCancel(t.Context())
	c.measured = func(ctx context.Context, rank int, a assignment, _ []outcome) {
		if a.Round == 2 && rank == 0 {
			interrupt()
		}
		if a.Round == 2 {
			<-ctx.Done()
		}
	}
	report := c.runUntil(ctx)

	require.ErrorIs(t, c.errs[0], context.Canceled)
	require.Equal(t, Verdict{Summary: "INCOMPLETE: no suspect, among 4 cards on 4 ranks; the check was interrupted"}, report.Verdict)
	require.Len(t, report.Measurements, 2)
}

func TestARankGivesUpOnRankZero(t *testing.T) {
	c := newCluster(t, 2, 1)
	relay := grouptest.NewRelay(t, c.Rendezvous)
	relay.Freeze()
	config := c.configOf(1)
	config.Rendezvous = relay.Addr()
	config.Wait = 10 * time.Millisecond
	_, err := Run(t.Context(), config)
	require.ErrorContains(t, err, "rank 1 could not reach rank 0")
	require.ErrorContains(t, err, "raise --wait from 10ms")
}
