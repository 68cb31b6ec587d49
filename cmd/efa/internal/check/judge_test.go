package check

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/efa"
)

func TestAHealthyClusterPassesOnEveryRank(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 8, 9} {
		c := newCluster(t, ranks, 3)
		report := c.run(t)

		require.True(t, report.Passed, report.Summary)
		require.Equal(t, slices.Repeat([]Verdict{report.Verdict}, ranks), c.verdicts)
		require.Equal(t, fullSpeed, report.MedianBandwidth)
	}
}

func TestAnyTwoBadCardsOfEightRanksAreNamedExactly(t *testing.T) {
	for first := range 8 {
		for second := first + 1; second < 8; second++ {
			c := newCluster(t, 8, 2)
			c.speed = map[cardID]Rate{{first, 1}: 0, {second, 1}: 1. / 3}

			want := []string{fmt.Sprint(first, " efa_1 failed"), fmt.Sprint(second, " efa_1 slow")}
			require.Equal(t, want, suspects(c.run(t)))
			require.Equal(t, "FAIL: 2 suspect cards, among 16 cards on 8 ranks", c.verdicts[7].Summary)
			require.False(t, c.verdicts[7].Passed)
		}
	}
}

func TestItTakesAThirdCardToTellOneFromItsPartner(t *testing.T) {
	for ranks, want := range map[int][]string{2: {"0 efa_0 failed or partner", "1 efa_0 failed or partner"}, 3: {"1 efa_0 failed"}} {
		m := newModel(ranks, 1)
		m.card(1, 0).cut = true
		r := m.run()
		require.Equal(t, want, suspects(r))
		if ranks == 2 {
			require.Contains(t, r.Suspects[0].Reason, "either end may be at fault, and the other is efa_0 of rank 1")
		}
	}
	m := newModel(2, 3)
	m.card(1, 0).cut = true
	m.card(1, 1).speed /= 2
	require.Equal(t, []string{"1 efa_0 failed", "1 efa_1 slow"}, suspects(m.run()))
}

func TestOneHostPairsItsOwnCards(t *testing.T) {
	c := newCluster(t, 1, 5)
	c.speed = map[cardID]Rate{{0, 3}: 0}
	require.Equal(t, []string{"0 efa_3 failed"}, suspects(c.run(t)))
	require.Contains(t, c.report.Summary, "one host only")

	c = newCluster(t, 1, 1)
	c.speed = map[cardID]Rate{{0, 0}: 0}
	require.Equal(t, []string{"0 efa_0 failed"}, suspects(c.run(t)))
}

// failing makes the pairs fail for which the function is true, at the second card's end.
func failing(when func(round int, a, b cardID) bool) func(context.Context, int, assignment, []outcome) {
	return func(_ context.Context, rank int, a assignment, outcomes []outcome) {
		for i, t := range a.Tasks {
			if when(a.Round, t.Partner, cardID{rank, t.Card}) {
				outcomes[i].Error = "the data is corrupt"
			}
		}
	}
}

func TestAFailureThatComesAndGoesIsNeverExcused(t *testing.T) {
	c := newCluster(t, 8, 2)
	c.measured = failing(func(round int, a, _ cardID) bool { return a == cardID{5, 1} && round%2 == 0 })
	require.Equal(t, []string{"5 efa_1 failed"}, suspects(c.run(t)))
	require.Equal(t, "failed in 2 of 5 rounds, with 2 partners", c.report.Suspects[0].Reason)
	require.Regexp(t, `its partner on rank \d saw: the data is corrupt`, c.report.Suspects[0].Error)

	c = newCluster(t, 8, 2)
	c.AllPairs = true
	c.measured = failing(func(_ int, a, b cardID) bool { return a == cardID{2, 0} && b == cardID{3, 0} })
	require.Equal(t, []string{"2 efa_0 failed or partner", "3 efa_0 failed or partner"}, suspects(c.run(t)))
}

func TestRunningOutOfTimeIsNotFailing(t *testing.T) {
	run := func(late func(round, rank int) bool) *Report {
		c := newCluster(t, 8, 1)
		c.measured = func(_ context.Context, rank int, a assignment, outcomes []outcome) {
			if len(a.Tasks) == 0 {
				return
			}
			if late(a.Round, rank) {
				outcomes[0] = outcome{Error: "no time", Unfinished: true}
			} else if late(a.Round, a.Tasks[0].Partner.Rank) {
				outcomes[0] = outcome{Error: "the peer has no time", FromPartner: true}
			}
		}
		return c.run(t)
	}
	once := run(func(round, _ int) bool { return round == 2 })
	require.True(t, once.Passed)
	require.Contains(t, once.Notes[0], "4 of 24 measurements did not finish")
	require.Equal(t, []string{"6 efa_0 slow"}, suspects(run(func(_, rank int) bool { return rank == 6 })))
	require.Equal(t, "INCOMPLETE: 8 untested cards, among 8 cards on 8 ranks", run(func(int, int) bool { return true }).Summary)
}

func TestACardThatWasSlowOnceIsTestedAgain(t *testing.T) {
	m := newModel(8, 2)
	m.card(4, 0).lapse = lapsesAt(0.1, 1)
	r := m.run()
	require.True(t, r.Passed)
	require.Equal(t, 3, r.RetestRounds)
	require.Len(t, r.Notes, 1)
	require.Contains(t, r.Notes[0], "1 of 30 measurements fell short")

	m = newModel(8, 2)
	m.card(4, 0).lapse = lapsesAt(0.5, 0, 1, 2) // as if only under the full load
	require.Equal(t, []string{"4 efa_0 slow or partner"}, suspects(m.run()))

	for again := 3; again < 6; again++ {
		m = newModel(8, 2)
		m.card(4, 0).lapse = lapsesAt(0.1, 1, again)
		r = m.run()
		require.Equal(t, []string{"4 efa_0 slow"}, suspects(r))
		require.Equal(t, fmt.Sprintf("10 Gbit/s, 10%% of the best, in 2 of %d rounds", again+1), r.Suspects[0].Reason)
	}
}

func TestARunThatEndsBeforeItsRetestsDoesNotPass(t *testing.T) {
	m := newModel(4, 1)
	m.card(2, 0).lapse = lapsesAt(0.1, 1)
	p := newPlan(m.Settings, m.members)
	for round := range m.Rounds {
		var results []Measurement
		for _, pair := range p.next() {
			results = append(results, m.measure(round+1, pair))
		}
		p.record(results)
	}
	require.Equal(t, "INCOMPLETE: 2 untested cards, among 4 cards on 4 ranks", p.report(false).Summary)
}

func TestACardThatIsSlowOneWayIsNamedWithItsDirection(t *testing.T) {
	c := newCluster(t, 8, 1)
	c.measured = func(_ context.Context, rank int, _ assignment, outcomes []outcome) {
		if rank == 4 && len(outcomes) > 0 {
			outcomes[0].Sent /= 2
		}
	}
	require.Equal(t, []string{"4 efa_0 slow"}, suspects(c.run(t)))
	require.Equal(t, "50 Gbit/s sending, 50% of the best", c.report.Suspects[0].Reason)
}

func TestThresholdsOfTheUser(t *testing.T) {
	c := newCluster(t, 4, 1)
	c.speed = map[cardID]Rate{{2, 0}: 0.8}
	require.True(t, c.run(t).Passed)

	c = newCluster(t, 4, 1)
	c.speed = map[cardID]Rate{{2, 0}: 0.8}
	c.MinBandwidth = 0.9 * fullSpeed
	require.Equal(t, []string{"2 efa_0 slow"}, suspects(c.run(t)))
	require.Equal(t, "80 Gbit/s, under the 90 Gbit/s asked for", c.report.Suspects[0].Reason)

	c = newCluster(t, 4, 1)
	c.MaxRoundTrip = 29 * time.Microsecond
	require.Len(t, c.run(t).Suspects, 4)
	require.Equal(t, HighLatency, c.report.Suspects[0].Kind)
}

func TestACardWhosePartnersWereAllBadGetsAGoodOne(t *testing.T) {
	c := newCluster(t, 16, 1)
	c.speed = map[cardID]Rate{}
	for round := range c.Rounds {
		for _, p := range roundRobin(16, round, c.Rounds) {
			if p[0] == 1 || p[1] == 1 {
				c.speed[cardID{p[0] + p[1] - 1, 0}] = 0
			}
		}
	}
	require.Equal(t, "FAIL: 3 suspect cards, among 16 cards on 16 ranks", c.run(t).Summary)
	require.Equal(t, OK, c.report.Ranks[1].Cards[0].State)
}

func TestCardsThatAreGoneOrCannotBeOpened(t *testing.T) {
	c := newCluster(t, 8, 4)
	c.offered = func(rank int, o *offer) {
		switch rank {
		case 0:
			*o = offer{Error: "no EFA device"}
		case 2:
			o.Cards = o.Cards[:3]
		case 5:
			o.Cards[1] = cardInfo{Name: "efa_1", Error: "permission denied"}
		}
	}
	require.Equal(t, []string{"0  failed", "2  fewer-cards", "5 efa_1 failed"}, suspects(c.run(t)))
	require.Equal(t, "FAIL: 1 suspect card, 2 suspect ranks, among 27 cards on 8 ranks", c.verdicts[0].Summary)
	require.Equal(t, perf.Write, c.report.Settings.Op)
}

func TestAllCardsUseWhatTheLeastOfThemCan(t *testing.T) {
	for caps, want := range map[efa.Caps]perf.Op{efa.CapRDMARead: perf.Read, 0: perf.Send} {
		c := newCluster(t, 3, 2)
		c.offered = func(rank int, o *offer) {
			if rank == 2 {
				o.Cards[1].Caps = uint32(caps)
			}
		}
		require.Equal(t, want, c.run(t).Settings.Op)
	}
}

func TestRoundsHaveDifferentPartners(t *testing.T) {
	for n := 2; n <= 65; n++ {
		for _, rounds := range []int{min(3, fullRounds(n)), fullRounds(n)} {
			met := map[[2]int]bool{}
			for round := range rounds {
				busy := map[int]bool{}
				for _, p := range roundRobin(n, round, rounds) {
					require.True(t, p[0] < p[1] && p[1] < n && !met[p], "%v of %d", p, n)
					met[p], busy[p[0]], busy[p[1]] = true, true, true
				}
				require.Len(t, busy, n&^1)
			}
			require.Len(t, met, rounds*(n/2))
		}
		require.Equal(t, n*(n-1)/2, fullRounds(n)*(n/2), "all pairs")
	}
}

func TestCountersThatAreMissingOrResetAreLeftOut(t *testing.T) {
	before := map[string]uint64{"tx_pkts": 10, "rx_drops": 5}
	after := map[string]uint64{"tx_pkts": 25, "rx_drops": 0}
	require.Equal(t, Counters{Sent: new(uint64(15))}, countersBetween(before, after))
}

func TestACardThatNeverWorksIsToldFromSlowPartners(t *testing.T) {
	c := newCluster(t, 3, 2)
	c.speed = map[cardID]Rate{{0, 1}: 0.5, {1, 1}: 0, {2, 1}: 0.5}
	require.Equal(t, []string{"0 efa_1 slow", "1 efa_1 failed", "2 efa_1 slow"}, suspects(c.run(t)))
}
